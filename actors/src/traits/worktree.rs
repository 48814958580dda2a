//! The trait for giving a session a private copy of its files, such as a git worktree.

use async_trait::async_trait;

use crate::{BoxError, Outcome, Settings, Spec, Worktree};

/// Gives sessions their own directories, so that siblings cannot overwrite each other's changes.
///
/// # Contract
///
/// - No call is ever cancelled, so each must enforce its own timeout.
/// - All must be idempotent, because any may be repeated after a crash.
/// - `close` may be called without `open`, and `open` follows `close` when a session is continued.
#[async_trait]
pub trait Worktrees: Send + Sync + 'static {
    /// Creates the session's directory, and returns the settings that point its tools there.
    async fn open(&self, session: &Spec) -> Result<Settings, BoxError>;

    /// Removes the directory if it has no changes. If it has or might have any, it is kept and returned.
    async fn close(&self, session: &Spec) -> Option<Worktree>;

    /// The runtime closes a worktree through this. Override it to learn how the task ended, or to report that the work
    /// is lost: an error fails the session.
    async fn save(&self, session: &Spec, _outcome: &Outcome) -> Result<Option<Worktree>, BoxError> {
        Ok(self.close(session).await)
    }
}
