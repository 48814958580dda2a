use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::display_as_stored;
use crate::{Worktree, is_default};

/// How a session's task ended. The runtime assigns it, never the model's wording.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Outcome {
    /// Why it ended.
    pub end_reason: EndReason,
    /// What went wrong, when the reason is [`EndReason::Error`].
    pub error: Option<Failure>,
    /// The answer. Unless the task is complete it is partial: the last thing that the model said, and
    /// what its children had reported.
    pub result: Option<String>,
    /// Whether the result matched the session's schema and passed its check, where it has either.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checked: bool,
    /// Its worktree, if it had one and left changes there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worktree: Option<Box<Worktree>>,
}

impl Outcome {
    pub(crate) fn new(end_reason: EndReason, error: Option<Failure>, result: Option<String>) -> Self {
        Self { end_reason, error, result, checked: false, worktree: None }
    }

    /// Whether the model gave a whole answer, after all its children had ended.
    pub fn is_complete(&self) -> bool {
        self.end_reason == EndReason::Complete
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.error {
            Some(error) => write!(f, "error ({}): {}", error.kind, error.message),
            None => self.end_reason.fmt(f),
        }
    }
}

/// Why a session ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EndReason {
    /// It answered.
    Complete,
    /// It failed; see [`Outcome::error`].
    Error,
    /// It was killed, or an ancestor was killed or failed.
    Killed,
    /// It or an ancestor was reset.
    SessionReset,
    /// It or an ancestor was deleted.
    SessionDelete,
}

impl EndReason {
    /// How the live children of a session end that ends so.
    pub(crate) fn for_children(self) -> Self {
        match self {
            Self::SessionReset | Self::SessionDelete => self,
            Self::Complete | Self::Error | Self::Killed => Self::Killed,
        }
    }
}

/// What ended a session in error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Failure {
    /// The kind, for programs.
    pub kind: FailureKind,
    /// The cause, for people and for the parent's model.
    pub message: String,
}

/// How the message of a failure names a shared budget. Stored failures are known by it.
pub(crate) const SHARED: &str = "the shared";

impl Failure {
    /// Whether it was a shared budget that ran out, and not one of its own tree.
    #[doc(hidden)]
    pub fn is_of_shared_budget(&self) -> bool {
        self.kind == FailureKind::Budget && self.message.contains(SHARED)
    }
}

/// The kinds of [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// Its deadline passed.
    Timeout,
    /// Its next model call did not fit one of its budgets.
    Budget,
    /// It needed more than `max_turns` model calls.
    TurnLimit,
    /// The model kept repeating calls that told it nothing new.
    Loop,
    /// The model's replies stayed empty or cut off.
    NoAnswer,
    /// The provider failed, and retries and other keys did not help.
    Provider,
    /// A panic or the death of the process cut it short again and again.
    CrashLoop,
    /// Its answers did not match its schema, or did not pass its check.
    CheckFailed,
    /// A child failed that was spawned to [fail fast](crate::OnFailure::FailFast).
    ChildFailed,
    /// A worker's function returned an error.
    Worker,
    /// Its worktree could not be made.
    Worktree,
    /// A guard refused its task, or failed.
    Hook,
    /// What the store holds of it is damaged.
    Unreadable,
}

display_as_stored!(EndReason, FailureKind);
