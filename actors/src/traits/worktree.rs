//! The contract between the kernel and whatever gives a session a copy of its files.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BoxError, Settings, Spec};

/// Gives sessions folders of their own, so that siblings cannot trample each other's changes.
///
/// # Contract
///
/// Neither call is ever cancelled, so each must time out by itself. Either may be made again after a
/// crash, `close` may come without `open`, and `open` follows `close` when a session is continued.
#[async_trait]
pub trait Worktrees: Send + Sync + 'static {
    /// Makes the session's folder, and gives the settings by which its tools will find it.
    async fn open(&self, session: &Spec) -> Result<Settings, BoxError>;

    /// Removes the folder if it holds no changes. Otherwise, or in any doubt, it stays and is named.
    async fn close(&self, session: &Spec) -> Option<Worktree>;
}

/// Where a session left its changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Worktree {
    /// The path of its folder.
    pub folder: String,
    /// Its branch.
    pub branch: String,
    /// Whether some changes are only in the folder.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub has_uncommitted: bool,
}

impl Worktree {
    /// For implementers of [`Worktrees`].
    pub fn new(folder: impl Into<String>, branch: impl Into<String>) -> Self {
        Self { folder: folder.into(), branch: branch.into(), has_uncommitted: false }
    }
}
