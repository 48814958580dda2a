use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::limits::{MAX_IMAGES, check_name, check_text};
use crate::machine::{Mail, Setup};
use crate::store::Query;
use crate::{Error, Handle, Image, SessionId, Settings, Spec, Supervisor, Thinking, Timestamp};

/// A tree about to be started, from [`Supervisor::spawn`]. Await it for its [`Handle`].
#[derive(Debug)]
#[must_use = "nothing is spawned until this is awaited"]
pub struct Spawn {
    supervisor: Supervisor,
    agent: String,
    task: String,
    name: Option<String>,
    stays_open: bool,
    label: Option<String>,
    model: Option<String>,
    thinking: Option<Thinking>,
    images: Vec<Image>,
    settings: Settings,
    timeout: Option<Duration>,
}

impl Spawn {
    pub(super) fn new(supervisor: Supervisor, agent: String, task: String) -> Self {
        let settings = Settings::new();
        Self {
            supervisor,
            agent,
            task,
            name: None,
            stays_open: false,
            label: None,
            model: None,
            thinking: None,
            images: Vec::new(),
            settings,
            timeout: None,
        }
    }

    /// Makes the spawn idempotent: if this agent has a root with this key, running or ended, that
    /// is the result and nothing new starts.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { name: Some(key.into()), stays_open: false, ..self }
    }

    /// Names a session that goes idle after each task, instead of ending. If it exists, the task
    /// continues it, on the model and settings that it has except where this spawn gives others.
    pub fn session(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), stays_open: true, ..self }
    }

    /// Gives a new root a label, by which it can be found.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: Some(label.into()), ..self }
    }

    /// Uses this model instead of the agent's own.
    pub fn model(self, name: impl Into<String>) -> Self {
        Self { model: Some(name.into()), ..self }
    }

    /// Uses this level of thinking instead of the agent's own.
    pub fn thinking(self, level: Thinking) -> Self {
        Self { thinking: Some(level), ..self }
    }

    /// Shows the model an image with the task.
    pub fn image(mut self, image: Image) -> Self {
        self.images.push(image);
        self
    }

    /// Adds one of the [`Settings`].
    pub fn setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.insert(name.into(), value.into());
        self
    }

    /// Gives the root this long, from when it first gets a slot. Zero is no limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    async fn run(mut self) -> Result<Handle, Error> {
        check_text("task", &self.task)?;
        if self.images.len() > MAX_IMAGES {
            return Err(Error::Invalid(format!("a task may have at most {MAX_IMAGES} images")));
        }
        self.label.iter().try_for_each(|label| check_name("label", label))?;
        self.name.iter().try_for_each(|name| check_name("name or key", name))?;
        let secrets = &self.supervisor.runtime().catalog.secrets;
        let texts = self.settings.values_mut().chain(&mut self.label).chain([&mut self.task]);
        texts.for_each(|text| secrets.redact(text));

        let (runtime, id) = (self.supervisor.runtime(), SessionId::random());
        let key = format!("agent:{}:{}", self.agent, self.name.clone().unwrap_or_else(|| id.to_string()));
        // Twice at most: whoever takes the key between the look and the write is found the second time.
        loop {
            if self.name.is_some()
                && let Some(row) = runtime.store.rows(Query::Key(key.clone())).await?.pop()
            {
                return self.rejoin(row.spec).await;
            }
            let spec = self.root(id, key.clone())?;
            let attached = (!self.images.is_empty()).then(|| Mail::Attachments(self.images.clone()));
            if runtime.create(&spec, attached.as_ref()).await? {
                return Ok(Handle::new(self.supervisor, spec));
            }
        }
    }

    fn root(&self, id: SessionId, key: String) -> Result<Spec, Error> {
        let catalog = &self.supervisor.runtime().catalog;
        let agent = catalog.agent(&self.agent)?;
        let own = agent.model.as_ref().map(|model| model.name().to_owned());
        let no_model =
            || Error::Invalid(format!("the agent `{}` has no model, and none was given", self.agent));
        let mut spec = Spec {
            id,
            key,
            tree: id,
            parent: None,
            depth: 0,
            ordinal: 0,
            label: self.label.clone(),
            task: self.task.clone(),
            agent: self.agent.clone(),
            lineage: Vec::new(),
            model: self.model.clone().or(own).ok_or_else(no_model)?,
            thinking: agent.thinking,
            settings: Settings::new(),
            timeout_ms: None,
            stays_open: self.stays_open,
            created_at: Timestamp::now(),
        };
        self.configure(&mut spec)?;
        Ok(spec)
    }

    fn configure(&self, spec: &mut Spec) -> Result<(), Error> {
        if let Some(model) = &self.model {
            spec.model.clone_from(model);
        }
        if let Some(timeout) = self.timeout {
            spec.timeout_ms = Some(crate::time::millis(timeout)).filter(|ms| *ms > 0);
        }
        spec.settings.extend(self.settings.clone());
        spec.thinking = self.thinking.or(spec.thinking);
        spec.model = self.supervisor.runtime().catalog.check(spec)?;
        Ok(())
    }

    async fn rejoin(self, mut spec: Spec) -> Result<Handle, Error> {
        let runtime = self.supervisor.runtime();
        if spec.parent.is_some() || spec.stays_open != self.stays_open {
            return Err(Error::Invalid(format!(
                "{} is taken by another kind of session; choose another name",
                spec.key
            )));
        }
        if self.stays_open {
            self.configure(&mut spec)?;
        }
        runtime.want(spec.id);
        if self.stays_open {
            runtime
                .post(
                    &spec,
                    Mail::Message { text: self.task, images: self.images, setup: Some(Setup::of(&spec)) },
                )
                .await?;
        }
        match runtime.adopt(vec![spec.clone()]).await.pop() {
            Some(Err(
                error @ (Error::Store(_) | Error::UnknownAgent { .. } | Error::UnusableModel { .. }),
            )) if !runtime.row(spec.id).await?.status.is_settled() => Err(error),
            _ => Ok(Handle::new(self.supervisor, spec)),
        }
    }
}

impl IntoFuture for Spawn {
    type Output = Result<Handle, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
