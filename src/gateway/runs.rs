//! Taking on work: every task comes in here, by whichever route.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Json;
use broodline::tools::Workspace;
use broodline::{Budget, Error, Handle, Money, Row, Spawn};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Gateway;
use super::engine::Engine;
use super::note::{Note, Recent};
use super::refusal::Refusal;
use super::routes::Call;
use crate::config::AGENT;
use crate::report::SessionRow;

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
    let agent = agent.map_or(AGENT.into(), |name| name.trim().to_lowercase());
    let order = Order { agent: &agent, task: &task, key: key.as_deref(), session: session.as_deref() };
    let refine = |spawn: Spawn| {
        let spawn = model.iter().fold(spawn.channel("api").attended().budget(budget), Spawn::model);
        label.iter().fold(spawn, Spawn::label)
    };
    let (root, _) = call.gateway.take_on(order, refine).await?;
    Ok(Json(SessionRow::read(&root).await?))
}

#[derive(Clone, Copy)]
pub(super) struct Order<'a> {
    pub(super) agent: &'a str,
    pub(super) task: &'a str,
    pub(super) key: Option<&'a str>,
    pub(super) session: Option<&'a str>,
}

/// A place among `max_queued`, until the task's tree has one.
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

    pub(super) fn admit(&self) -> Result<Admission<'_>, Refusal> {
        self.check_open()?;
        let (engine, ahead) = (self.engine(), self.admitting.fetch_add(1, Ordering::Relaxed));
        let (admission, most) = (Admission(&self.admitting), engine.offer.limits.max_queued);
        match engine.supervisor.local_trees() + ahead < most {
            true => Ok(admission),
            false => {
                Err(Refusal::overloaded(format!("there are max_queued ({most}) unfinished runs already")))
            }
        }
    }

    /// Gives the root, and the number of its last event before this task, unless the key was known.
    /// A known key is answered however full the gateway is.
    pub(super) async fn take_on(
        &self,
        order: Order<'_>,
        refine: impl Fn(Spawn) -> Spawn,
    ) -> Result<(Handle, Option<u64>), Refusal> {
        loop {
            let engine = self.engine();
            let earlier = match order.session.or(order.key) {
                Some(name) => engine.supervisor.named(order.agent, name).await?,
                None => None,
            };
            let mut spawn = refine(engine.spawn(order.agent, order.task, earlier.as_ref()));
            let is_repeat;
            (spawn, is_repeat) = match (order.session, order.key) {
                (Some(session), Some(key)) => {
                    let name = format!("keys {} {}", order.agent, serde_json::Value::from(session));
                    let mut keys = Note::<Recent>::read(&engine.supervisor, name).await?;
                    let is_repeat = !keys.value.insert(key);
                    (spawn.session(session).with_swap(keys.swap()?), is_repeat)
                }
                (Some(session), None) => (spawn.session(session), false),
                (None, Some(key)) => {
                    (spawn.key(key), earlier.as_ref().is_some_and(|row| !row.spec.stays_open))
                }
                (None, None) => (spawn, false),
            };
            let before = earlier.as_ref().map_or(0, |row| row.seq);
            if is_repeat {
                // The session is stored with the key, so it is there by now unless it was reset.
                let found = engine
                    .supervisor
                    .named(order.agent, order.session.or(order.key).unwrap_or_default())
                    .await?;
                let found =
                    found.ok_or_else(|| Refusal::conflict("the run with this key was reset or deleted"))?;
                return Ok((engine.supervisor.handle(found), None));
            }
            let _admission = self.admit()?;
            match spawn.await {
                Err(Error::Conflict) => {}
                Err(Error::ShutDown) if self.has_replaced(&engine) => {}
                root => {
                    let root = root?;
                    self.board.touch(root.id());
                    return Ok((root, Some(before)));
                }
            }
        }
    }

    pub(super) fn has_replaced(&self, engine: &Engine) -> bool {
        !std::ptr::eq(engine, &*self.engine())
    }
}

impl Engine {
    /// A session that is continued keeps its workspace and its model.
    pub(super) fn spawn(&self, agent: &str, task: &str, earlier: Option<&Row>) -> Spawn {
        let is_new = earlier.is_none();
        let settings = self.offer.settings.iter().filter(|(name, _)| is_new || *name != Workspace::SETTING);
        let spawn = settings
            .fold(self.supervisor.spawn(agent, task), |spawn, (name, value)| spawn.setting(name, value));
        self.offer.agents.get(agent).into_iter().flatten().filter(|_| is_new).fold(spawn, Spawn::model)
    }
}
