//! Why an agent runs, in place of an earlier result being reused.

use serde::{Deserialize, Serialize};

/// Why an agent runs. Its `Display` is a message for the user, and its JSON is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Reason {
    #[error("no earlier run has a result for this prompt")]
    New,
    #[error("a fresh run reuses nothing")]
    Fresh,
    #[error("it has not finished")]
    Unfinished,
    #[error("it failed")]
    Failed,
    #[error("its session has been deleted or continued")]
    SessionChanged,
    #[error("it cannot be started as it is written")]
    Refused,
    #[error("it is given results that may change")]
    ResultsMayChange,

    #[error("{path} changed")]
    FileChanged { path: String },
    #[error("{}", input_changed(.tool, .input))]
    InputChanged { tool: String, input: String },
    #[error("the option `{name}` changed")]
    OptionChanged { name: String },
    #[error("its model changed from {from} to {to}")]
    ModelChanged { from: String, to: String },
    #[error("its model's options or thinking level changed")]
    ModelOptionsChanged,
    #[error("its agent's prompt changed")]
    AgentPromptChanged,
    #[error("`{name}` changed in its system prompt")]
    PromptPartChanged { name: String },
    #[error("what the hooks give it changed")]
    HooksChanged,
    #[error("its tools changed")]
    ToolsChanged,
    #[error("its workspace or another setting changed")]
    SettingsChanged,
    #[error("the agents that it may spawn changed")]
    SubagentsChanged,

    /// The tool runs commands, writes, or asks the outside world, or else the call broke off before it recorded an input.
    #[error("it called `{tool}`, and that call has no record of inputs")]
    Called { tool: String },
    #[error("its check is a command")]
    Checked,
    #[error("it worked in a worktree")]
    Worktree,
    #[error("`{agent}` is an outside agent or a worker")]
    OutsideAgent { agent: String },
    #[error("it asked for an answer or an approval")]
    Asked,
    #[error("it was steered or sent a message")]
    Steered,
    #[error("it was answered by {model}, in place of its own model")]
    Fallback { model: String },
    #[error("one of its subagents failed, was deleted, or was briefed by a hook")]
    Subagent,
    #[error("it has too many inputs to record")]
    TooManyInputs,
}

/// A search is named by its arguments, and a file by its path.
fn input_changed(tool: &str, input: &str) -> String {
    if input.starts_with('{') {
        format!("the result of {tool} {input} changed")
    } else {
        format!("{input} changed")
    }
}
