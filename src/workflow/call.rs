//! A call of `agent()`, once its aliases and its agent type have been resolved.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::script::one_line;
use crate::{Budget, Spawn, Thinking, ToolRule};

/// A call of `agent()`, once its aliases and its agent type have been resolved.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AgentCall {
    /// The task, after the instructions of its agent type.
    pub prompt: String,
    /// Whatever else bears on its result.
    pub options: AgentOptions,
    /// Its label, which is only for display.
    pub label: Option<String>,
    /// Its phase, which is only for display.
    pub phase: Option<String>,
    /// A digest of its prompt and options, and the number of equal calls before it in its run.
    pub key: String,
}

/// The options of an [`AgentCall`].
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct AgentOptions {
    /// The agent to run, unless it is the one that the script acts for.
    pub agent: Option<String>,
    /// The model, unless it is inherited.
    pub model: Option<String>,
    /// The reasoning effort, unless it is inherited.
    pub thinking: Option<Thinking>,
    /// The JSON Schema that the answer must match.
    pub schema: Option<Value>,
    /// The command that must pass.
    pub check: Option<String>,
    /// Patterns for the only tools that it keeps.
    pub tools: Option<Vec<String>>,
    /// Patterns for the tools that it loses.
    pub denied_tools: Vec<String>,
    /// Whether it works in a worktree of its own.
    pub worktree: bool,
    /// Whether its work then goes through the merge queue.
    pub merge: bool,
    /// What it may spend.
    pub budget: Budget,
    /// How long it may run.
    pub timeout: Option<Duration>,
}

impl AgentCall {
    /// The label, or else the start of the prompt.
    pub fn title(&self) -> String {
        one_line(self.label.as_deref().unwrap_or(&self.prompt)).chars().take(80).collect()
    }

    /// Gives a spawn the call's options, except for its agent.
    pub fn apply(&self, mut spawn: Spawn) -> Spawn {
        let options = self.options.clone();
        if let Some(label) = &self.label {
            spawn = spawn.label(label);
        }
        if let Some(phase) = &self.phase {
            spawn = spawn.phase(phase);
        }
        if let Some(model) = options.model {
            spawn = spawn.model(model);
        }
        if let Some(level) = options.thinking {
            spawn = spawn.thinking(level);
        }
        if let Some(schema) = options.schema {
            spawn = spawn.schema(schema);
        }
        if let Some(check) = options.check {
            spawn = spawn.check(check);
        }
        if let Some(timeout) = options.timeout {
            spawn = spawn.timeout(timeout);
        }
        if options.tools.is_some() || !options.denied_tools.is_empty() {
            let rule = ToolRule::new("the script").deny(options.denied_tools);
            spawn = spawn.rule(match options.tools {
                Some(tools) if tools.is_empty() => rule.deny(["*"]),
                tools => rule.allow(tools.unwrap_or_default()),
            });
        }
        if options.worktree {
            spawn = spawn.worktree();
        }
        if options.merge {
            spawn = spawn.merge();
        }
        spawn.budget(options.budget)
    }
}
