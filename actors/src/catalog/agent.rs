use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::catalog::builtin::Builtin;
use crate::{Model, OutsideAgent, Thinking, Tool, ToolDefinition, ToolRule};

const OWN_RULE: &str = "the agent's rule";

/// A kind of session: its model, prompt and tools.
///
/// Besides the tools given here it has the kernel's own, such as `sessions_spawn` and `ask`, unless
/// they are denied to it or to its depth. [`Agent::default`] has no model of its own: as a child it takes
/// its parent's, and as a root it needs [`Spawn::model`](crate::Spawn::model).
#[derive(Clone, Default)]
pub struct Agent {
    pub(crate) model: Option<Arc<dyn Model>>,
    pub(crate) outside: Option<Arc<dyn OutsideAgent>>,
    pub(crate) fallbacks: Vec<String>,
    /// The fallbacks that were given as models, and not by name.
    pub(crate) spare_models: Vec<Arc<dyn Model>>,
    pub(crate) thinking: Option<Thinking>,
    pub(crate) preferred_key: Option<String>,
    pub(crate) compaction: CompactionSettings,
    pub(crate) prompt: String,
    pub(crate) tools: Vec<Arc<RegisteredTool>>,
    pub(crate) rules: Vec<ToolRule>,
    pub(crate) description: String,
    pub(crate) lane: Option<String>,
    pub(crate) subagent_model: Option<String>,
    pub(crate) spawns: Option<Vec<String>>,
    pub(crate) visibility: Visibility,
    /// Its model, where that was given by name.
    model_name: Option<String>,
}

/// The sessions that an agent's tools can list, read and send to. A child sees no more than its ancestors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Visibility {
    /// Only itself.
    #[serde(rename = "self")]
    Own,
    /// Those of its tree.
    #[default]
    Tree,
    /// Also those of its agent in other trees.
    Agent,
    /// Every session in the store.
    All,
}

#[derive(Clone)]
pub(crate) struct CompactionSettings {
    pub(crate) model: Option<String>,
    pub(crate) timeout: Duration,
}

impl Default for CompactionSettings {
    fn default() -> Self {
        Self { model: None, timeout: Duration::from_secs(15 * 60) }
    }
}

/// A tool with its settings, read once so that deciding never calls an embedder's code for them.
pub(crate) struct RegisteredTool {
    pub(crate) definition: ToolDefinition,
    pub(crate) replay_safe: bool,
    pub(crate) grace: Duration,
    pub(crate) sandbox: Option<String>,
    pub(crate) tool: Box<dyn Tool>,
}

impl Agent {
    /// An agent on this model, with no prompt and no tools of its own.
    pub fn new(model: impl Model) -> Self {
        Self { model: Some(Arc::new(model)), ..Self::default() }
    }

    /// An agent that another program runs, with tools and keys of its own. An `exec` that it is given runs only its checks. A model may spawn it only
    /// if its agent's [`spawns`](Self::spawns) names it.
    pub fn outside(outside: impl OutsideAgent) -> Self {
        Self { outside: Some(Arc::new(outside)), ..Self::default() }
    }

    /// Sets its model by name: another agent's, or one that the builder's
    /// [`models`](crate::Builder::models) finds.
    pub fn model_named(self, name: impl Into<String>) -> Self {
        Self { model_name: Some(name.into()), ..self }
    }

    pub(crate) fn own_model(&self) -> Option<&str> {
        self.model_name.as_deref().or(self.model.as_ref().map(|model| model.name()))
    }

    /// Sets the model of its children, where neither the spawn nor another agent gives one.
    pub fn subagent_model(self, name: impl Into<String>) -> Self {
        Self { subagent_model: Some(name.into()), ..self }
    }

    /// Says what it is good for, to agents that may spawn it.
    pub fn description(self, description: impl Into<String>) -> Self {
        Self { description: description.into(), ..self }
    }

    /// Lets it spawn only these agents and workers, where `*` is every agent. By default it may spawn
    /// every agent, and no worker or [outside](Self::outside) agent.
    pub fn spawns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { spawns: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Has its sessions work in this [lane](crate::Builder::lane), at any depth.
    pub fn lane(self, name: impl Into<String>) -> Self {
        Self { lane: Some(name.into()), ..self }
    }

    /// Sets which sessions it sees.
    pub fn visibility(self, visibility: Visibility) -> Self {
        Self { visibility, ..self }
    }

    /// Adds a model to go on with when those before it fail. The session returns to an earlier one
    /// when that recovers.
    pub fn fallback(mut self, model: impl Model) -> Self {
        self.fallbacks.push(model.name().into());
        self.spare_models.push(Arc::new(model));
        self
    }

    /// Adds a fallback by name: another agent's model, or one that the builder's
    /// [`models`](crate::Builder::models) finds.
    pub fn fallback_named(mut self, name: impl Into<String>) -> Self {
        self.fallbacks.push(name.into());
        self
    }

    /// Sets how hard it thinks. A child that has no level of its own takes its parent's.
    pub fn thinking(self, level: Thinking) -> Self {
        Self { thinking: Some(level), ..self }
    }

    /// Has its sessions start on the key of this name, where their provider has one and it is healthy.
    pub fn prefer_key(self, name: impl Into<String>) -> Self {
        Self { preferred_key: Some(name.into()), ..self }
    }

    /// Has this model write the summaries when a history is compacted, before its own are tried.
    pub fn compaction_model(mut self, name: impl Into<String>) -> Self {
        self.compaction.model = Some(name.into());
        self
    }

    /// Sets how long a summary may take, after which the history is cut without one. Default: 15 minutes.
    pub fn compaction_timeout(mut self, timeout: Duration) -> Self {
        self.compaction.timeout = timeout;
        self
    }

    pub(crate) fn own_tool(&self, name: &str) -> Option<&Arc<RegisteredTool>> {
        self.tools.iter().find(|own| own.definition.name == name)
    }

    /// Its own tools, and then the kernel's.
    pub(crate) fn tool_names(&self) -> impl Iterator<Item = &str> {
        let builtins = Builtin::ALL.map(|builtin| -> &str { builtin.name() });
        self.tools.iter().map(|tool| tool.definition.name.as_str()).chain(builtins)
    }

    pub(crate) fn models(&self) -> impl Iterator<Item = &Arc<dyn Model>> {
        self.model.iter().chain(&self.spare_models)
    }

    /// Sets the system prompt.
    pub fn prompt(self, prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), ..self }
    }

    /// Adds a tool.
    pub fn tool(mut self, tool: impl Tool) -> Self {
        let (definition, replay_safe, grace) = (tool.definition(), tool.replay_safe(), tool.grace());
        let sandbox = tool.sandbox();
        self.tools.push(Arc::new(RegisteredTool {
            definition,
            replay_safe,
            grace,
            sandbox,
            tool: Box::new(tool),
        }));
        self
    }

    /// Adds a rule. Each only narrows what the others leave.
    pub fn rule(mut self, rule: ToolRule) -> Self {
        self.rules.push(rule);
        self
    }

    /// Adds a [rule](ToolRule) that keeps only these tools. An empty list keeps all.
    pub fn allow(self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.rule(ToolRule::new(OWN_RULE).allow(patterns))
    }

    /// Adds a [rule](ToolRule) that removes these tools.
    pub fn deny(self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.rule(ToolRule::new(OWN_RULE).deny(patterns))
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent")
            .field("model", &self.own_model())
            .field("rules", &self.rules)
            .finish_non_exhaustive()
    }
}
