use std::collections::HashSet;
use std::fmt;

use secrecy::SecretString;

use crate::catalog::{Catalog, builtin};
use crate::runtime::{LANES, Options, Runtime};
use crate::store::Store;
use crate::{Agent, Error, Limits, Models, Supervisor};

const DEFAULT_RESTING_SESSIONS: usize = 256;

/// Sets up a [`Supervisor`].
#[must_use = "a builder does nothing until it is started"]
pub struct Builder {
    store: Box<dyn Store>,
    catalog: Catalog,
    options: Options,
}

impl Builder {
    pub(super) fn new(store: Box<dyn Store>) -> Self {
        let lanes = LANES.map(|(name, width)| (name.to_owned(), width)).into();
        let options = Options { lanes, resting_sessions: DEFAULT_RESTING_SESSIONS, restores_all: true };
        Self { store, catalog: Catalog::default(), options }
    }

    /// Adds an agent. Its name has up to 64 lower-case letters, digits, `_` and `-`.
    pub fn agent(mut self, name: impl Into<String>, agent: Agent) -> Self {
        self.catalog.agents.insert(name.into(), agent);
        self
    }

    /// Sets the limits of every tree.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.catalog.limits = limits;
        self
    }

    /// Sets how many sessions work at once in a lane. Roots work in `main` (default 4), and
    /// subagents in `subagent` (default 8).
    pub fn lane(mut self, name: impl Into<String>, width: usize) -> Self {
        self.options.lanes.insert(name.into(), width);
        self
    }

    /// Sets where models are found that no agent has as its own.
    pub fn models(mut self, models: impl Models) -> Self {
        self.catalog.models = Some(Box::new(models));
        self
    }

    /// Keeps this text out of the store and out of events, as the models' own keys are. Text of
    /// fewer than eight bytes is taken for a placeholder, and left alone.
    pub fn secret(self, secret: impl Into<SecretString>) -> Self {
        self.catalog.secrets.learn(&secret.into());
        self
    }

    /// Sets how many queued or waiting sessions stay in memory. The rest are read back from the
    /// store when something happens to them. Default: 256.
    pub fn resting_sessions(mut self, count: usize) -> Self {
        self.options.resting_sessions = count;
        self
    }

    /// Whether to take over every unfinished tree that has no live owner, at the start and from
    /// then on. Default: yes. Without it the supervisor runs only what it spawns or is told to
    /// [`resume`](Supervisor::resume).
    pub fn restore(mut self, restore: bool) -> Self {
        self.options.restores_all = restore;
        self
    }

    /// Starts the actors on the current Tokio runtime, and restores unfinished trees. A tree whose
    /// agent or model this supervisor lacks is left as it is, with a warning.
    pub async fn start(self) -> Result<Supervisor, Error> {
        self.validate().map_err(Error::Invalid)?;
        let models = self.catalog.agents.values().flat_map(Agent::models);
        models.for_each(|model| self.catalog.learn_keys(model.as_ref()));
        let supervisor = Supervisor::new(Runtime::start(self.store, self.catalog, self.options).await?);
        for (tree, error) in supervisor.runtime().sweep().await? {
            match error {
                Error::Store(_) => return Err(error),
                Error::OwnedElsewhere { .. } | Error::TooLate { .. } => {}
                _ => tracing::warn!(%tree, %error, "leaving an unfinished tree"),
            }
        }
        Ok(supervisor)
    }

    fn validate(&self) -> Result<(), String> {
        if let Some((name, _)) = self.options.lanes.iter().find(|(_, width)| **width == 0) {
            return Err(format!("the lane `{name}` must have a width of at least 1"));
        }
        if self.catalog.limits.max_turns == 0 {
            return Err("max_turns must be at least 1".into());
        }
        for (name, agent) in &self.catalog.agents {
            if !is_identifier(name) || name.contains(char::is_uppercase) {
                return Err(format!(
                    "the agent name `{name}` must have 1 to 64 lower-case letters, digits, `_` and `-`"
                ));
            }
            let mut taken = HashSet::from(builtin::NAMES);
            for tool in agent.tools.iter().map(|tool| tool.definition.name.as_str()) {
                if !is_identifier(tool) {
                    return Err(format!(
                        "the tool name `{tool}` must have 1 to 64 letters, digits, `_` and `-`"
                    ));
                }
                if !taken.insert(tool) {
                    return Err(format!("the agent `{name}` has two tools named `{tool}`"));
                }
            }
        }
        Ok(())
    }
}

fn is_identifier(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("agents", &self.catalog.agents).finish_non_exhaustive()
    }
}
