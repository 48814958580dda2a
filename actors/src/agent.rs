use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::policy::Policy;
use crate::{Model, Tool, ToolDefinition};

/// A kind of session: its model, prompt and tools.
///
/// Besides the tools given here it has `sessions_spawn`, `sessions_yield` and `subagents`, unless
/// they are denied or it is a leaf. [`Agent::default`] has no model of its own: as a child it takes
/// its parent's, and as a root it needs [`Spawn::model`](crate::Spawn::model).
#[derive(Clone, Default)]
pub struct Agent {
    pub(crate) model: Option<Arc<dyn Model>>,
    pub(crate) prompt: String,
    pub(crate) tools: Vec<Arc<Installed>>,
    pub(crate) policy: Policy,
}

/// A tool with its settings, read once so that deciding never calls an embedder's code for them.
pub(crate) struct Installed {
    pub(crate) definition: ToolDefinition,
    pub(crate) replay_safe: bool,
    pub(crate) grace: Duration,
    pub(crate) tool: Box<dyn Tool>,
}

impl Agent {
    /// An agent on this model, with no prompt and no tools of its own.
    pub fn new(model: impl Model) -> Self {
        Self { model: Some(Arc::new(model)), ..Self::default() }
    }

    /// Sets the system prompt.
    pub fn prompt(self, prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), ..self }
    }

    /// Adds a tool.
    pub fn tool(mut self, tool: impl Tool) -> Self {
        let (definition, replay_safe, grace) = (tool.definition(), tool.replay_safe(), tool.grace());
        self.tools.push(Arc::new(Installed { definition, replay_safe, grace, tool: Box::new(tool) }));
        self
    }

    /// Keeps only the tools that match one of these names, in which `*` matches anything and
    /// letter case does not count. An empty list keeps all.
    pub fn allow(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.policy.allow.extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Removes the tools that match one of these names. Deny wins over allow.
    pub fn deny(mut self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.policy.deny.extend(patterns.into_iter().map(Into::into));
        self
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let model = self.model.as_ref().map(|model| model.name());
        f.debug_struct("Agent").field("model", &model).field("policy", &self.policy).finish_non_exhaustive()
    }
}
