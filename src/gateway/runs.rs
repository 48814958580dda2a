//! Taking on work: every task comes in here, by whichever route.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Gateway;
use super::engine::Engine;
use super::refusal::Refusal;
use super::routes::Call;
use super::tasks::Tasks;
use crate::config::MAIN_AGENT;
use crate::report::SessionRow;

use crate::{Budget, Error, Handle, Money, Row, Spawn};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRun {
    task: String,
    /// The same key gives the same run, and starts nothing.
    key: Option<String>,
    /// `main`, unless given.
    agent: Option<String>,
    /// The name of a session to start or continue, which stays open afterwards.
    session: Option<String>,
    /// `provider/model`, in place of the agent's.
    model: Option<String>,
    label: Option<String>,
    /// For the whole tree.
    max_tokens: Option<NonZeroU64>,
    /// For the whole tree.
    max_cost: Option<Money>,
}

pub(super) async fn create(call: Call<NewRun>) -> Result<Json<SessionRow>, Refusal> {
    let NewRun { task, key, agent, session, model, label, max_tokens, max_cost } = call.input;
    let budget = max_tokens.into_iter().map(Into::into).fold(Budget::default(), Budget::max_tokens);
    let budget = max_cost.into_iter().fold(budget, Budget::max_cost);
    let agent = agent.map_or(MAIN_AGENT.into(), |name| name.trim().to_lowercase());
    let new = NewTask {
        agent: &agent,
        task: &task,
        key: key.as_deref(),
        session: session.as_deref(),
        is_alone: false,
    };
    let refine = |spawn: Spawn| {
        let spawn = model.iter().fold(spawn.channel("api").attended().budget(budget), Spawn::model);
        label.iter().fold(spawn, Spawn::label)
    };
    let (root, _) = call.gateway.take_on(new, refine).await?;
    Ok(Json(SessionRow::read(&root).await?))
}

#[derive(Clone, Copy)]
pub(super) struct NewTask<'a> {
    pub(super) agent: &'a str,
    pub(super) task: &'a str,
    pub(super) key: Option<&'a str>,
    pub(super) session: Option<&'a str>,
    /// Whether it needs an answer of its own, and so may not join a task under way.
    pub(super) is_alone: bool,
}

impl NewTask<'_> {
    /// Keys and the names of sessions are one namespace.
    fn check_kind(&self, earlier: &Row) -> Result<(), Refusal> {
        match (earlier.spec.stays_open, self.session) {
            (true, None) => Err(Refusal::conflict("this key is the name of a session; choose another")),
            (false, Some(_)) => {
                Err(Refusal::conflict("this session's name is the key of a run; choose another"))
            }
            _ => Ok(()),
        }
    }
}

/// A place among `max_unfinished`, until the task's tree has one.
pub(super) struct Admission<'a>(&'a AtomicUsize);

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Gateway {
    pub(super) fn check_open(&self) -> Result<(), Refusal> {
        if self.is_draining() { Err(Refusal::unavailable("the gateway is shutting down")) } else { Ok(()) }
    }

    pub(super) async fn admit(&self) -> Result<Admission<'_>, Refusal> {
        self.check_open()?;
        let (engine, ahead) = (self.engine(), self.admitting.fetch_add(1, Ordering::Relaxed));
        let (admission, most) = (Admission(&self.admitting), engine.offer.limits.max_unfinished);
        let room = most.saturating_sub(self.local_trees() + ahead);
        let unclaimed = match engine.instance.database() {
            Some(database) if room > 0 => database.backlog(room).await.unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot count the trees that wait for a node");
                0
            }),
            _ => 0,
        };
        let full =
            || Refusal::overloaded(format!("there are max_unfinished ({most}) unfinished runs already"));
        (unclaimed < room).then_some(admission).ok_or_else(full)
    }

    /// Gives the root, and the number of its last event before this task.
    /// A known key is answered however full the gateway is.
    pub(super) async fn take_on(
        &self,
        new: NewTask<'_>,
        refine: impl Fn(Spawn) -> Spawn,
    ) -> Result<(Handle, u64), Refusal> {
        let NewTask { agent, task, key, session, is_alone } = new;
        loop {
            let engine = self.engine();
            let supervisor = &engine.supervisor;
            // Before the row, so that a task which the row does not show yet fails the swap.
            let tasks = match session.filter(|_| key.is_some() || is_alone) {
                Some(name) => Some(Tasks::of(supervisor, agent, name).await?),
                None => None,
            };
            let earlier = match session.or(key) {
                Some(name) => supervisor.named(agent, name).await?,
                None => None,
            };
            earlier.iter().try_for_each(|row| new.check_kind(row))?;
            let known = match &tasks {
                Some(tasks) => key.and_then(|key| tasks.value.find(key)),
                None => (session.is_none() && earlier.is_some()).then_some((None, 0)),
            };
            if let Some((id, before)) = known {
                let gone = || Refusal::conflict("the run with this key was reset or deleted");
                return match supervisor.row(id.or(earlier.map(|row| row.spec.id)).ok_or_else(gone)?).await {
                    Err(Error::UnknownTarget { .. }) => Err(gone()),
                    row => Ok((supervisor.handle(row?), before)),
                };
            }
            if is_alone && earlier.as_ref().is_some_and(|row| !row.status.is_settled()) {
                return Err(Refusal::conflict("the session is busy with another request"));
            }

            let spawn = refine(engine.spawn(agent, task, earlier.as_ref()));
            let mut spawn = match session {
                Some(name) => spawn.session(name),
                None => key.into_iter().fold(spawn, Spawn::key),
            };
            if let Some(mut tasks) = tasks {
                tasks.value.add(key, earlier.as_ref());
                spawn = spawn.with_swap(tasks.swap()?);
            }
            let _admission = self.admit().await?;
            let root = match spawn.await {
                Err(Error::Conflict) => continue,
                Err(Error::ShutDown) if self.has_replaced(&engine) => continue,
                Err(error @ Error::TooLate { .. }) if session.is_some() => {
                    let ways = "`retry` continues it, and the command /new frees its name";
                    return Err(Refusal::conflict(format!("{error}; {ways}")));
                }
                root => root?,
            };
            self.board.touch(root.id());
            if let (Some(name), Some(_), None) = (session, key, &earlier)
                && let Err(error) = Tasks::tie(supervisor, agent, name, root.id()).await
            {
                // The task is stored, and its key still finds the session by name.
                tracing::warn!(%error, "cannot tie a key to its session");
            }
            return Ok((root, earlier.map_or(0, |row| row.seq)));
        }
    }

    pub(super) fn has_replaced(&self, engine: &Engine) -> bool {
        !std::ptr::eq(engine, &*self.engine())
    }
}

impl Engine {
    /// A session that is continued keeps its workspace and its model.
    pub(super) fn spawn(&self, agent: &str, task: &str, earlier: Option<&Row>) -> Spawn {
        self.instance.spawn_served(agent, task, earlier)
    }
}
