//! One period of a session in memory, from its load until it unloads or fails.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::machine::UnloadCause;
use crate::runtime::components::Runtime;
use crate::runtime::ownership::trees::Tree;
use crate::store::StoreError;
use crate::{Error, SessionId};

/// The Supervisor holds this too, to clean up after a failure.
pub(crate) struct Activation {
    pub(super) runtime: Arc<Runtime>,
    pub(crate) tree: Arc<Tree>,
    pub(crate) session: SessionId,
    pub(crate) has_committed: AtomicBool,
    /// Why the previous activation ended.
    pub(super) unload_cause: UnloadCause,
    pub(super) calls: TaskTracker,
    pub(super) cancel: CancellationToken,
}

/// Why an activation fails.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SessionError {
    #[error("its view of the store is out of date")]
    Stale,
    #[error("it panicked: {0}")]
    Panicked(String),
    #[error(transparent)]
    Runtime(#[from] Error),
    #[error(transparent)]
    Read(#[from] StoreError),
}

impl Activation {
    pub(crate) fn new(
        runtime: Arc<Runtime>,
        tree: Arc<Tree>,
        session: SessionId,
        unload_cause: UnloadCause,
    ) -> Self {
        Self {
            cancel: tree.lost.child_token(),
            runtime,
            tree,
            session,
            has_committed: AtomicBool::new(false),
            unload_cause,
            calls: TaskTracker::new(),
        }
    }

    /// Cancels its calls, and waits until they have stopped.
    pub(crate) async fn end_calls(&self) {
        self.cancel.cancel();
        self.calls.close();
        self.calls.wait().await;
    }
}
