//! What a guard hook returns, including additions to the system prompt.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Settings, Spec, is_default};

/// The result of a guard hook. The default changes nothing, and anything that does not apply at the hook's
/// point is ignored.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
#[doc(alias("HookResult", "HookDecision"))]
pub struct Advice {
    pub(crate) refusal: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) arguments: Option<Value>,
    pub(crate) parts: Vec<PromptPart>,
    pub(crate) context: Vec<String>,
    pub(crate) settings: Settings,
}

impl Advice {
    /// Refuses a call or a spawn, and gives the model the reason. A refused task ends with the error `hook`.
    pub fn refuse(reason: impl Into<String>) -> Self {
        Self { refusal: Some(reason.into()), ..Self::default() }
    }

    /// Switches the session to this model.
    pub fn model(self, name: impl Into<String>) -> Self {
        Self { model: Some(name.into()), ..self }
    }

    /// Replaces the call's arguments. The model's history keeps the ones that it wrote.
    pub fn arguments(self, arguments: Value) -> Self {
        Self { arguments: Some(arguments), ..self }
    }

    /// Adds a section to the system prompt for the duration of the task.
    pub fn part(mut self, part: PromptPart) -> Self {
        self.parts.push(part);
        self
    }

    /// Adds a message after the task. Unlike a part, this keeps the provider's prompt cache valid.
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

/// A section of a system prompt. Its JSON is part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PromptPart {
    /// A name for display.
    pub name: String,
    /// The text that the model sees.
    pub text: String,
    #[serde(default, skip_serializing_if = "is_default")]
    agent: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    tool: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) depth: Option<u32>,
}

impl PromptPart {
    /// Creates a part without any restriction on which sessions see it.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into(), agent: None, tool: None, depth: None }
    }

    /// Restricts it to the sessions of this agent.
    pub fn for_agent(self, name: impl Into<String>) -> Self {
        Self { agent: Some(name.into()), ..self }
    }

    /// Restricts it to the sessions that have this tool.
    pub fn with_tool(self, name: impl Into<String>) -> Self {
        Self { tool: Some(name.into()), ..self }
    }

    /// Restricts it to root sessions.
    pub fn for_roots(self) -> Self {
        Self { depth: Some(0), ..self }
    }

    pub(crate) fn is_for(&self, session: &Spec, has_tool: impl Fn(&str) -> bool) -> bool {
        self.agent.as_ref().is_none_or(|agent| *agent == session.agent)
            && self.depth.is_none_or(|depth| depth == session.depth)
            && self.tool.as_deref().is_none_or(has_tool)
    }
}
