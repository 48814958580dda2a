use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;

use crate::catalog::SpawnOptions;
use crate::catalog::{Attachments, NewSession};
use crate::machine::{Mail, TaskConfig};
use crate::runtime::Runtime;
use crate::store::Query;
use crate::{
    Budget, Context, EndReason, Error, Handle, Image, NoteSwap, OnFailure, Row, SessionId, Spec, Status,
    Supervisor, Thinking, Timestamp,
};

/// A session about to be started, by a [`Supervisor`] as a root or by a worker's [`Context`] as its child.
/// Await it for its [`Handle`].
#[derive(Debug)]
#[must_use = "nothing is spawned until this is awaited"]
pub struct Spawn {
    pub(super) origin: Origin,
    pub(super) terms: SpawnOptions,
    /// The first thing that was wrong with what it was given.
    pub(super) fault: Option<Error>,
}

#[derive(Debug)]
pub(super) enum Origin {
    Root(Supervisor),
    Child(Context),
}

impl Origin {
    pub(super) fn runtime(&self) -> &Arc<Runtime> {
        let (Self::Root(supervisor) | Self::Child(Context { supervisor, .. })) = self;
        supervisor.runtime()
    }
}

impl Spawn {
    pub(super) fn new(origin: Origin, agent: String, task: String) -> Self {
        let is_worker = origin.runtime().catalog.workers.contains_key(&agent);
        let fault =
            is_worker.then(|| Error::Invalid(format!("`{agent}` is a worker; start it with `spawn_worker`")));
        Self { origin, terms: SpawnOptions { agent, task, ..SpawnOptions::default() }, fault }
    }

    pub(super) fn of_worker(origin: Origin, worker: String, input: &impl Serialize) -> Self {
        // Through a value, whose keys are sorted, so that equal inputs are equal text and find the same child.
        let input = crate::json::check(input).and_then(|()| serde_json::to_value(input)).map(|mut input| {
            input.sort_all_objects();
            input.to_string()
        });
        let (task, fault) = match input {
            _ if origin.runtime().catalog.agents.contains_key(&worker) => {
                (String::new(), Some(format!("`{worker}` is an agent; start it with `spawn`")))
            }
            Ok(task) => (task, None),
            Err(error) => (String::new(), Some(format!("the input cannot be stored as JSON: {error}"))),
        };
        Self {
            origin,
            terms: SpawnOptions { agent: worker, task, ..SpawnOptions::default() },
            fault: fault.map(Error::Invalid),
        }
    }

    fn with(mut self, change: impl FnOnce(&mut SpawnOptions)) -> Self {
        change(&mut self.terms);
        self
    }

    /// Makes the spawn idempotent: if this agent has a root with this key, or this worker a child, running or
    /// ended, that is the result and nothing new starts.
    pub fn key(self, key: impl Into<String>) -> Self {
        self.with(|terms| (terms.name, terms.stays_open) = (Some(key.into()), false))
    }

    /// Names a session that goes idle after each task, instead of ending. If such a root exists, the task
    /// continues it, on the model and settings that it has except where this spawn gives others. Its label, lane,
    /// worktree, failure policy and shared budget stay, and to ask for fewer tools or a sandbox is refused. A child gets
    /// its further tasks by [`Handle::send`], and closes with its parent.
    pub fn session(self, name: impl Into<String>) -> Self {
        self.with(|terms| (terms.name, terms.stays_open) = (Some(name.into()), true))
    }

    /// Gives a new session a label, by which it can be found.
    pub fn label(self, label: impl Into<String>) -> Self {
        self.with(|terms| terms.label = Some(label.into()))
    }

    /// Uses this model instead of the agent's own.
    pub fn model(self, name: impl Into<String>) -> Self {
        self.with(|terms| terms.model = Some(name.into()))
    }

    /// Uses this level of thinking instead of the agent's own.
    pub fn thinking(self, level: Thinking) -> Self {
        self.with(|terms| terms.thinking = Some(level))
    }

    /// Shows the model an image with the task.
    pub fn image(self, image: Image) -> Self {
        self.with(|terms| terms.attachments.images.push(image))
    }

    /// Shows the model a file with the task: UTF-8 text, or an image.
    pub fn attachment(mut self, name: &str, content: impl Into<Vec<u8>>) -> Self {
        self.fault = self.fault.or(self.terms.attachments.add(name, content.into()).err());
        self
    }

    /// Adds one of the [`Settings`](crate::Settings).
    pub fn setting(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.with(|terms| drop(terms.settings.insert(name.into(), value.into())))
    }

    /// Gives it this long, from when it first gets a slot. Zero is no limit of its own.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|terms| terms.timeout = Some(timeout))
    }

    /// Leaves it and its descendants only these tools, named as in a [rule](crate::ToolRule). An empty list leaves none.
    pub fn tools(self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|terms| terms.tools = Some(patterns.into_iter().map(Into::into).collect()))
    }

    /// Has it work in this [lane](crate::Builder::lane).
    pub fn lane(self, name: impl Into<String>) -> Self {
        self.with(|terms| terms.lane = Some(name.into()))
    }

    /// Limits what it and its descendants spend, within the limits that hold already.
    pub fn budget(self, budget: Budget) -> Self {
        self.with(|terms| terms.budget = budget)
    }

    /// Has a new tree spend a budget that [was set](Supervisor::set_shared_budget) for several.
    pub fn shared_budget(self, name: impl Into<String>) -> Self {
        self.with(|terms| terms.shared_budget = Some(name.into()))
    }

    /// Accepts only an answer that matches this JSON Schema.
    #[cfg(feature = "schema")]
    pub fn schema(self, schema: serde_json::Value) -> Self {
        self.with(|terms| terms.output_schema = Some(schema))
    }

    /// Accepts only an answer that matches the schema of `T`, for [`Handle::output`] to read.
    #[cfg(feature = "schema")]
    pub fn returning<T: schemars::JsonSchema>(self) -> Self {
        self.schema(crate::schema::of::<T>())
    }

    /// Accepts an answer only if this command then passes. It is run by the tool `exec` of the nearest agent
    /// above the session, or of its own where there is none, and it may run again after a crash.
    pub fn check(self, command: impl Into<String>) -> Self {
        self.with(|terms| terms.check = Some(command.into()))
    }

    /// Gives it a folder of its own, from the builder's [`Worktrees`](crate::Worktrees).
    pub fn worktree(self) -> Self {
        self.with(|terms| terms.worktree = true)
    }

    /// Sets what its failure sets off.
    pub fn on_failure(self, policy: OnFailure) -> Self {
        self.with(|terms| terms.on_failure = policy)
    }

    /// Says that someone will [answer](Handle::answer) its questions. Otherwise it is told at once that nobody does.
    pub fn attended(self) -> Self {
        self.with(|terms| terms.is_attended = true)
    }

    /// Says by which channel the task came, for [rules](crate::ToolRule::for_channel) to go by.
    pub fn channel(self, name: impl Into<String>) -> Self {
        self.with(|terms| terms.channel = Some(name.into()))
    }

    /// Says that the task is not the owner's. It then lacks `cron`, `gateway` and `nodes`, and what
    /// [rules for guests](crate::ToolRule::for_guests) remove.
    pub fn guest(self) -> Self {
        self.with(|terms| terms.is_guest = true)
    }

    /// Refuses the spawn unless its commands, and its descendants', run in a [sandbox](crate::Tool::sandbox).
    pub fn require_sandbox(self) -> Self {
        self.with(|terms| terms.needs_sandbox = true)
    }

    /// Records what set the task off, where that was not a person.
    pub fn trigger(self, trigger: impl Into<String>) -> Self {
        self.with(|terms| terms.trigger = Some(trigger.into()))
    }

    /// Stores a root, or a named root's next task, in one transaction with this change to a [note](Supervisor::notes).
    /// If the note has changed the error is [`Error::Conflict`]. A [key](Self::key) that is found swaps nothing.
    pub fn with_swap(mut self, swap: NoteSwap) -> Self {
        match super::notes::as_stored(swap) {
            Ok(swap) => self.terms.swap = Some(swap),
            Err(fault) => self.fault = self.fault.or(Some(fault)),
        }
        self
    }

    /// Has a child deleted once its parent has finished.
    pub fn disposable(self) -> Self {
        self.with(|terms| terms.is_disposable = true)
    }
}

impl IntoFuture for Spawn {
    type Output = Result<Handle, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            self.fault.map_or(Ok(()), Err)?;
            match self.origin {
                Origin::Root(supervisor) => start_root(supervisor, self.terms).await,
                Origin::Child(cx) => start_child(cx, self.terms).await,
            }
        })
    }
}

async fn start_child(cx: Context, terms: SpawnOptions) -> Result<Handle, Error> {
    let id = cx.spec.id.child(&match &terms.name {
        Some(key) => format!("key {key}"),
        None => serde_json::json!([terms.agent, terms.label, terms.model, terms.task]).to_string(),
    });
    let name = terms.name.clone();
    let birth = cx.supervisor.runtime().catalog.resolve(terms, id, Some(&cx.spec), Timestamp::now())?;
    cx.supervisor.runtime().vet_birth(&cx.spec, &birth.spec).await?;
    let task = birth.spec.stays_open.then(|| birth.spec.task.clone());
    let spec = cx.desk.spawn(birth).await?;
    match name {
        None => cx.refuse_repeat(&spec)?,
        Some(name) if task.is_some_and(|task| task != spec.task) => {
            return Err(Error::Invalid(format!(
                "the session `{name}` exists; give it its next task with `send`"
            )));
        }
        Some(_) => {}
    }
    let mut handle = Handle::new(cx.supervisor, spec);
    handle.desk = Some(cx.desk);
    Ok(handle)
}

async fn start_root(supervisor: Supervisor, mut terms: SpawnOptions) -> Result<Handle, Error> {
    let runtime = supervisor.runtime();
    runtime.catalog.validate_options(&mut terms, None)?;
    if let Some(name) = &terms.shared_budget
        && runtime.shared_budget(name).await?.is_none()
    {
        return Err(Error::Invalid(format!("no shared budget named `{name}` has been set")));
    }
    // Whoever takes the key between the look and the write is found the second time.
    loop {
        if let Some(name) = &terms.name
            && let Some(row) = runtime.store.rows(Query::Key(Spec::key_of(&terms.agent, name))).await?.pop()
        {
            let reason = row.progress.outcome.as_ref().map(|outcome| outcome.end_reason);
            if row.status != Status::Ended
                || reason != Some(EndReason::SessionReset)
                || row.spec.parent.is_some()
            {
                return rejoin(supervisor, row, terms).await;
            }
            // Its reset was cut short.
            supervisor.handle(row).free_key().await?;
        }
        let NewSession { spec, attachments } =
            runtime.catalog.resolve(terms.clone(), SessionId::random(), None, Timestamp::now())?;
        let attached = (attachments != Attachments::default()).then_some(Mail::Attachments(attachments));
        if runtime.create(&spec, attached.as_ref(), terms.swap.clone()).await? {
            return Ok(Handle::new(supervisor, spec));
        }
    }
}

async fn rejoin(
    supervisor: Supervisor,
    Row { mut spec, status, .. }: Row,
    terms: SpawnOptions,
) -> Result<Handle, Error> {
    let runtime = supervisor.runtime();
    if spec.parent.is_some() || spec.stays_open != terms.stays_open {
        return Err(Error::Invalid(format!(
            "{} is taken by another kind of session; choose another name",
            spec.key
        )));
    }
    if spec.stays_open {
        runtime.catalog.check_not_narrowed(&spec, &terms)?;
        (spec.channel, spec.is_guest, spec.trigger) =
            (terms.channel.clone(), terms.is_guest, terms.trigger.clone());
        runtime.catalog.apply_overrides(&mut spec, &terms)?;
        let (text, images) = (terms.task + &terms.attachments.text, terms.attachments.images);
        runtime
            .post_with(&spec, Mail::Message { text, images, config: Some(TaskConfig::of(&spec)) }, terms.swap)
            .await?;
    }
    if spec.stays_open || !status.is_settled() {
        runtime.drive(spec.id).await?;
    }
    Ok(Handle::new(supervisor, spec))
}
