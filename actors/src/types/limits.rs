//! What a tree may do, and the fixed bounds on the size of input.

use std::time::Duration;

use crate::{Budget, Error, Money};

/// The most bytes in a task, a message or a steer, and in a worker's output or checkpoint.
pub const MAX_TEXT_BYTES: usize = 4 << 20;
/// The most characters in a label or a session's name.
pub const MAX_NAME_CHARS: usize = 200;
/// The most unread messages in one inbox, and likewise steers. Kills and announcements always fit.
pub const MAX_UNREAD: usize = 1_000;
/// The most bytes of text and tool arguments in one reply of a model.
pub const MAX_REPLY_BYTES: usize = 8 << 20;
/// The most tool calls in one reply.
pub const MAX_CALLS_PER_REPLY: usize = 10_000;
/// The most bytes kept of one tool result. The model is told how much was cut.
pub const MAX_RESULT_BYTES: usize = 1 << 20;
/// The most bytes in one image.
pub const MAX_IMAGE_BYTES: usize = 5 << 20;
/// The most bytes in a page that a tool presents.
pub const MAX_PAGE_BYTES: usize = 8 << 20;
/// The most images with one task, or one tool result.
pub const MAX_IMAGES: usize = 20;
/// The most bytes in a schema, as JSON, and in a check's command.
pub const MAX_SCHEMA_BYTES: usize = 100_000;
/// The most levels of arrays and objects in a schema.
pub const MAX_SCHEMA_DEPTH: usize = 100;
/// The most subschemas in a schema, with each reference counted as a copy of what it refers to.
pub const MAX_SCHEMA_EXPANSION: usize = 100_000;
/// The most files that a model may attach to a spawn.
pub(crate) const MAX_ATTACHMENTS: usize = 50;

pub(crate) fn check_text(what: &'static str, text: &str) -> Result<(), Error> {
    if text.len() > MAX_TEXT_BYTES {
        Err(Error::TooLarge { what })
    } else if text.trim().is_empty() {
        Err(Error::Invalid(format!("the {what} is empty")))
    } else {
        Ok(())
    }
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    if name.trim().is_empty() || name.chars().count() > MAX_NAME_CHARS || name.contains(char::is_control) {
        return Err(Error::Invalid(format!("a {what} must be one line of 1 to {MAX_NAME_CHARS} characters")));
    }
    Ok(())
}

pub(crate) fn too_many_agents(is_of_tree: bool, most: u32) -> Error {
    let whose = if is_of_tree { "tree" } else { "subtree" };
    Error::Forbidden(format!("This {whose} has started max_agents ({most}) subagents."))
}

/// Whether this result of a spawn says that there were agents to start, and none is left.
#[doc(hidden)]
pub fn tells_of_last_agent(result: &str) -> bool {
    result.split_once("tree has started max_agents (").is_some_and(|(_, most)| !most.starts_with('0'))
}

/// The limits that hold for every tree of a supervisor. A refusal names the limit that caused it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    pub(crate) max_spawn_depth: u32,
    pub(crate) max_children: u32,
    pub(crate) max_agents: u32,
    pub(crate) max_turns: u32,
    /// Its tokens and its money.
    pub(crate) budget: Budget,
    pub(crate) run_timeout: Option<Duration>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_spawn_depth: 1,
            max_children: Self::DEFAULT_MAX_CHILDREN,
            max_agents: 200,
            max_turns: 200,
            budget: Budget::default(),
            run_timeout: None,
        }
    }
}

impl Limits {
    /// The default of [`max_children`](Self::max_children).
    pub const DEFAULT_MAX_CHILDREN: u32 = 5;

    pub(crate) fn too_many_children(&self) -> Error {
        Error::Forbidden(format!(
            "There are max_children ({}) live subagents already. Wait for one to end.",
            self.max_children
        ))
    }

    /// The depth at which a session is a leaf and cannot spawn. A root has depth 0. Default: 1.
    pub fn max_spawn_depth(self, max_spawn_depth: u32) -> Self {
        Self { max_spawn_depth, ..self }
    }

    /// The live children of one session. Default: 5.
    pub fn max_children(self, max_children: u32) -> Self {
        Self { max_children, ..self }
    }

    /// The subagents ever started in one tree. Default: 200.
    pub fn max_agents(self, max_agents: u32) -> Self {
        Self { max_agents, ..self }
    }

    /// The model calls for one task of one session. A call that a steer aborts counts; one that is
    /// repeated after a provider's error or a crash counts once. Default: 200.
    pub fn max_turns(self, max_turns: u32) -> Self {
        Self { max_turns, ..self }
    }

    /// The input and output tokens of one tree. Default: no limit.
    pub fn max_tokens(self, max_tokens: u64) -> Self {
        Self { budget: self.budget.max_tokens(max_tokens), ..self }
    }

    /// The money of one tree. A model with no price cannot run under it. Default: no limit.
    pub fn max_cost(self, max_cost: impl Into<Money>) -> Self {
        Self { budget: self.budget.max_cost(max_cost), ..self }
    }

    /// The time that each subagent has, from when it first gets a slot. Zero, the default, is none.
    pub fn run_timeout(self, timeout: Duration) -> Self {
        Self { run_timeout: Some(timeout).filter(|timeout| !timeout.is_zero()), ..self }
    }
}
