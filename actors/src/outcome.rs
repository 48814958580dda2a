use std::fmt;

use serde::{Deserialize, Serialize};

/// How a session's task ended. The runtime assigns it, never the model's wording.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// Why it ended.
    pub end_reason: EndReason,
    /// What went wrong, when the reason is [`EndReason::Error`].
    pub error: Option<Failure>,
    /// The answer. Unless the task is complete, this is only the last thing that the model said.
    pub result: Option<String>,
}

impl Outcome {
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EndReason {
    /// It answered.
    Complete,
    /// It failed; see [`Outcome::error`].
    Error,
    /// It was killed, or an ancestor was killed or failed.
    Killed,
}

/// What ended a session in error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The kind, for programs.
    pub kind: FailureKind,
    /// The cause, for people and for the parent's model.
    pub message: String,
}

/// The kinds of [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// Its deadline passed.
    Timeout,
    /// Its next model call did not fit in the tree's `max_tokens`.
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
}

/// Prints these enums by the names under which they are stored.
macro_rules! display_as_stored {
    ($($name:ty),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )*};
}
pub(crate) use display_as_stored;

display_as_stored!(EndReason, FailureKind);
