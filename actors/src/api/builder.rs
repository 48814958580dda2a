use std::collections::HashSet;
use std::fmt;

use crate::SecretString;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::catalog::builtin::Builtin;
use crate::catalog::{Catalog, LANES};
use crate::runtime::{Options, Runtime};
use crate::store::Store;
use crate::traits::worker::Worker;
use crate::{Agent, BoxError, Context, Error, Event, Hook, Limits, Models, Spec, Supervisor, Worktrees};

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
        let mut catalog = Catalog::default();
        catalog.lanes = LANES.map(|(name, width)| (name.to_owned(), width)).into();
        Self {
            store,
            catalog,
            options: Options {
                resting_sessions: DEFAULT_RESTING_SESSIONS,
                restores_all: true,
                is_node: false,
                listeners: Vec::new(),
                fitness: None,
            },
        }
    }

    /// Adds an agent. Its name has up to 64 lower-case letters, digits, `_` and `-`.
    pub fn agent(mut self, name: impl Into<String>, agent: Agent) -> Self {
        self.catalog.agents.insert(name.into(), agent);
        self
    }

    /// Adds a worker: a kind of session whose body is this function. It is named as an agent is, and its input
    /// and output are stored as JSON. [`Context`] says what it can do, and what it must allow for.
    pub fn worker<I, O, F>(
        mut self,
        name: impl Into<String>,
        function: impl Fn(Context, I) -> F + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned,
        O: Serialize,
        F: Future<Output = Result<O, BoxError>> + Send + 'static,
    {
        self.catalog.workers.insert(name.into(), Worker::new(function));
        self
    }

    /// Adds a hook, for every session.
    pub fn hook(mut self, hook: impl Hook) -> Self {
        self.catalog.hooks.add(hook);
        self
    }

    /// Calls this with each stored event of the trees that it runs, in order, as soon as the event is stored.
    /// Every session waits meanwhile, so it must be quick, and must not block or panic.
    pub fn on_event(mut self, listener: impl Fn(&Spec, &Event) + Send + Sync + 'static) -> Self {
        self.options.listeners.push(Box::new(listener));
        self
    }

    /// Lets a spawn ask for a [worktree](crate::Spawn::worktree).
    pub fn worktrees(mut self, worktrees: impl Worktrees) -> Self {
        self.catalog.worktrees = Some(Box::new(worktrees));
        self
    }

    /// Sets the limits of every tree.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.catalog.limits = limits;
        self
    }

    /// Sets how many sessions work at once in a lane. Roots work in `main` (default 4), and
    /// subagents in `subagent` (default 8), unless their [agent](Agent::lane) or their [spawn](crate::Spawn::lane)
    /// names another. Scheduled jobs have `cron` (default 1).
    pub fn lane(mut self, name: impl Into<String>, width: usize) -> Self {
        self.catalog.lanes.insert(name.into(), width);
        self
    }

    /// Sets where models are found that no agent has as its own.
    pub fn models(mut self, models: impl Models) -> Self {
        self.catalog.models = Some(Box::new(models));
        self
    }

    /// Keeps this text out of the store and out of events, as the models' own keys are. Text of
    /// fewer than eight bytes, or such as `password`, is taken for a placeholder, and left alone.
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

    /// Makes it one of several that share the store's work. It starts a new root only if its lane has room, and
    /// otherwise leaves it for the first node that has. It takes unfinished trees over likewise, but none waits long.
    pub fn node(mut self, is_node: bool) -> Self {
        self.options.is_node = is_node;
        self
    }

    /// Has it take over only the trees whose root passes this, which must be quick. An error says why not, and the tree
    /// stays for another supervisor. A tree that has been killed is always seen out.
    pub fn take_over_if(
        mut self,
        check: impl Fn(&Spec) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.options.fitness = Some(Box::new(check));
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
        if let Some((name, _)) = self.catalog.lanes.iter().find(|(_, width)| **width == 0) {
            return Err(format!("the lane `{name}` must have a width of at least 1"));
        }
        if self.catalog.limits.max_turns == 0 {
            return Err("max_turns must be at least 1".into());
        }
        let Catalog { agents, workers, lanes, .. } = &self.catalog;
        if let Some(name) = agents
            .keys()
            .chain(workers.keys())
            .find(|name| !is_identifier(name) || name.contains(char::is_uppercase))
        {
            return Err(format!(
                "the name `{name}` must have 1 to 64 lower-case letters, digits, `_` and `-`"
            ));
        }
        for (name, agent) in agents {
            if workers.contains_key(name) {
                return Err(format!("`{name}` is the name of both an agent and a worker"));
            }
            if let Some(lane) = agent.lane.as_ref().filter(|lane| !lanes.contains_key(*lane)) {
                return Err(format!(
                    "the agent `{name}` is in the lane `{lane}`, which has not been given a width"
                ));
            }
            let is_unknown = |other: &&String| {
                *other != "*" && !agents.contains_key(*other) && !workers.contains_key(*other)
            };
            if let Some(other) = agent.spawns.iter().flatten().find(is_unknown) {
                return Err(format!("the agent `{name}` may spawn `{other}`, but there is no such agent"));
            }
            let tools: Vec<_> = agents.values().flat_map(Agent::tool_names).collect();
            if let Some((rule, entry)) =
                agent.rules.iter().find_map(|rule| Some((rule.name(), rule.unmatched(&tools)?)))
            {
                return Err(format!("`{entry}` matches no tool, in {rule} for the agent `{name}`"));
            }
            let mut taken = HashSet::from(Builtin::ALL.map(Builtin::name));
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
