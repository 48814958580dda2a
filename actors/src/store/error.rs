//! How a store reports its own failure, as opposed to refusing a write.

use crate::SessionId;

/// A failure of the store itself. The variant says what the supervisor should do, and the text is for the operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// A transient failure, which is retried a few times. A write may or may not have been applied.
    #[error("{0}")]
    Unavailable(String),
    /// A transient failure that is worth waiting out. The supervisor pauses, and retries until it succeeds or shuts
    /// down.
    #[error("{0}")]
    Offline(String),
    /// A permanent failure, such as a full disk or a damaged file.
    #[error("{0}")]
    Failed(String),
    /// One row, log, inbox or note cannot be read. The rest of the store is sound, and the supervisor continues.
    #[error("{0}")]
    Unreadable(String),
}

impl StoreError {
    /// The error for stored JSON that cannot be parsed. `what` names it, as in "the note `x`".
    pub fn unreadable(what: &str, cause: &serde_json::Error) -> Self {
        Self::Unreadable(format!(
            "{what} is damaged and cannot be read ({cause}); delete it, or restore the store from a backup"
        ))
    }

    pub(crate) fn read_note<T: serde::de::DeserializeOwned>(name: &str, body: &str) -> Result<T, Self> {
        serde_json::from_str(body).map_err(|cause| Self::unreadable(&format!("the {name}"), &cause))
    }

    pub(crate) fn damaged(what: &str, session: SessionId, cause: &serde_json::Error) -> Self {
        Self::unreadable(&format!("the {what} of session {session}"), cause)
    }
}
