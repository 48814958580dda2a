//! The error type of the public API.

use crate::limits::{MAX_TEXT_BYTES, MAX_UNREAD};
use crate::store::StoreError;
use crate::{Outcome, SessionId};

/// A chain of causes may be a circle.
const MAX_CAUSES: usize = 8;

/// Any error. A string converts with `.into()`.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why the supervisor refused or failed a request. A session that fails is not an error of this kind: see
/// [`Outcome`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    /// No agent of that name was given to the builder.
    #[error("there is no agent or worker named `{name}`; the agents are: {}", known.join(", "))]
    #[non_exhaustive]
    UnknownAgent { name: String, known: Vec<String> },
    /// The model is unknown, or lacks something such as a key.
    #[error("cannot use the model `{name}`: {cause}")]
    #[non_exhaustive]
    UnusableModel { name: String, cause: String },
    /// No session matches the target.
    #[error("no session has the key, id or label `{target}`")]
    #[non_exhaustive]
    UnknownTarget { target: String },
    /// Several sessions match the target.
    #[error("`{target}` names {count} sessions; use an id. The newest come first: {}", examples.join(", "))]
    #[non_exhaustive]
    AmbiguousTarget { target: String, count: usize, examples: Vec<String> },
    /// The session has ended or is ending. Nothing was stored.
    #[error("too late: {key} has ended or is ending")]
    #[non_exhaustive]
    TooLate { key: String },
    /// The operation needs a session that has ended.
    #[error("{key} has not ended")]
    #[non_exhaustive]
    Unfinished { key: String },
    /// A task, message, output, checkpoint or note is over [`MAX_TEXT_BYTES`].
    #[error("the {what} is over the limit of {MAX_TEXT_BYTES} bytes; put it in a file for the agent to read")]
    #[non_exhaustive]
    TooLarge { what: &'static str },
    /// The session already has [`MAX_UNREAD`] unread messages, steers or signals. This is the inbox's backpressure.
    #[error(
        "the inbox of {key} is at its limit of {MAX_UNREAD} unread; send this again once it has read some"
    )]
    #[non_exhaustive]
    InboxFull { key: String },
    /// Another live supervisor owns the tree.
    #[error("{key} is being run by another process")]
    #[non_exhaustive]
    OwnedElsewhere { key: String },
    /// The note of a [swap](crate::NoteSwap) had changed. Nothing was stored.
    #[error("the note has changed since it was read")]
    Conflict,
    /// A limit or a policy forbids the request. The message names it.
    #[error("{0}")]
    Forbidden(String),
    /// The session's output was asked for, and it ended without one.
    #[error("session {} ended as {outcome}", session.short())]
    #[non_exhaustive]
    Incomplete { session: SessionId, outcome: Box<Outcome> },
    /// The work of a [step](crate::Context::step) returned an error.
    #[error("the step `{name}` failed: {message}")]
    #[non_exhaustive]
    StepFailed { name: String, message: String },
    /// A step that must run only [once](crate::Context::once) was interrupted, and may or may not have done its work.
    #[error(
        "the step `{name}` was interrupted, and its outcome is unknown; its idempotency key is {idempotency_key}"
    )]
    #[non_exhaustive]
    OutcomeUnknown { name: String, idempotency_key: String },
    /// An argument is invalid.
    #[error("{0}")]
    Invalid(String),
    /// A worker's code cannot read what an earlier run stored. A function that returns this error does not fail: its
    /// session [waits](crate::WaitReason::Deploy) for code that can.
    #[error("{0}")]
    Incompatible(#[source] Incompatibility),
    /// The store failed. After a failed write the supervisor stops, and acknowledges nothing more.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The supervisor has shut down. Its trees continue when another one starts on the same store.
    #[error("the supervisor has shut down")]
    ShutDown,
    /// Part of the supervisor panicked. The request may or may not have been stored.
    #[error("the supervisor failed inside: {0}")]
    Internal(String),
}

/// The cause of an [`Error::Incompatible`]. As that error's source, it is found however the error was wrapped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Incompatibility(String);

impl Error {
    /// Makes an [`Error::Incompatible`], for a worker's function that meets a run which it cannot continue.
    pub fn incompatible(cause: impl Into<String>) -> Self {
        Self::Incompatible(Incompatibility(cause.into()))
    }
}

/// Whether the error is, or was caused by, an [`Error::Incompatible`].
pub(crate) fn is_incompatible(error: &BoxError) -> bool {
    std::iter::successors(error.source(), |cause| cause.source())
        .take(MAX_CAUSES)
        .any(|cause| cause.is::<Incompatibility>())
}

/// Formats an error followed by any of its causes that its own text does not include.
pub(crate) fn with_causes(error: &BoxError) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).take(MAX_CAUSES) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
