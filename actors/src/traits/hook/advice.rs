use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Settings, Spec, is_default};

/// What a guard wants. The default is to go on as things are. What does not apply at its point is ignored.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Advice {
    pub(crate) refusal: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) arguments: Option<Value>,
    pub(crate) parts: Vec<PromptPart>,
    pub(crate) context: Vec<String>,
    pub(crate) settings: Settings,
}

impl Advice {
    /// Refuses the call or the spawn, which the model is told; or the task, which ends with the error `hook`.
    pub fn refuse(reason: impl Into<String>) -> Self {
        Self { refusal: Some(reason.into()), ..Self::default() }
    }

    /// Has the session use this model.
    pub fn model(self, name: impl Into<String>) -> Self {
        Self { model: Some(name.into()), ..self }
    }

    /// Has the call run with these. The model's history keeps what it wrote.
    pub fn arguments(self, arguments: Value) -> Self {
        Self { arguments: Some(arguments), ..self }
    }

    /// Adds to the system prompt, for the length of the task.
    pub fn part(mut self, part: PromptPart) -> Self {
        self.parts.push(part);
        self
    }

    /// Adds a message after the task. Unlike a part, it leaves the provider's cache of the prompt valid.
    pub fn context(mut self, text: impl Into<String>) -> Self {
        self.context.push(text.into());
        self
    }

    /// Sets one of the session's [`Settings`], which its children inherit.
    pub fn setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.insert(name.into(), value.into());
        self
    }
}

/// A passage of a system prompt. Its JSON is part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PromptPart {
    /// What it is, for people.
    pub name: String,
    /// What the model reads.
    pub text: String,
    #[serde(default, skip_serializing_if = "is_default")]
    agent: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    tool: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) depth: Option<u32>,
}

impl PromptPart {
    /// A part for every session that it reaches.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into(), agent: None, tool: None, depth: None }
    }

    /// Has only the sessions of this agent read it.
    pub fn for_agent(self, name: impl Into<String>) -> Self {
        Self { agent: Some(name.into()), ..self }
    }

    /// Has only the sessions that have this tool read it.
    pub fn with_tool(self, name: impl Into<String>) -> Self {
        Self { tool: Some(name.into()), ..self }
    }

    /// Keeps it from subagents.
    pub fn for_roots(self) -> Self {
        Self { depth: Some(0), ..self }
    }

    pub(crate) fn is_for(&self, session: &Spec, has_tool: impl Fn(&str) -> bool) -> bool {
        self.agent.as_ref().is_none_or(|agent| *agent == session.agent)
            && self.depth.is_none_or(|depth| depth == session.depth)
            && self.tool.as_deref().is_none_or(has_tool)
    }
}
