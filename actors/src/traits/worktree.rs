//! The trait for giving a session a private copy of its files, such as a git worktree.

use async_trait::async_trait;

use crate::{BoxError, Settings, Spec, Worktree};

/// Gives sessions their own directories, so that siblings cannot overwrite each other's changes.
///
/// # Contract
///
/// - Neither call is ever cancelled, so each must enforce its own timeout.
/// - Both must be idempotent, because either may be repeated after a crash.
/// - `close` may be called without `open`, and `open` follows `close` when a session is continued.
#[async_trait]
pub trait Worktrees: Send + Sync + 'static {
    /// Creates the session's directory, and returns the settings that point its tools there.
    async fn open(&self, session: &Spec) -> Result<Settings, BoxError>;

    /// Removes the directory if it has no changes. If it has or might have any, it is kept and returned.
    async fn close(&self, session: &Spec) -> Option<Worktree>;
}
