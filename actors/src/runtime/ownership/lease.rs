//! Stops all work when this node's lease on the store lapses, before its trees can pass to other nodes.

use std::sync::Arc;

use tokio_util::task::TaskTracker;

use super::claims::Claims;
use crate::runtime::retrying_store::{POLL_INTERVAL, RetryingStore};

/// Trees that no other node takes come back through the usual sweep.
pub(crate) async fn lease_loop(store: Arc<RetryingStore>, claims: Arc<Claims>, calls: TaskTracker) {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        if !store.has_lapsed() {
            continue;
        }
        let trees = claims.trees.len();
        tracing::warn!(trees, "the lease could not be renewed, so this node stops its work");
        store.report_lapse();
        claims.disown_all();
        // A claim that was made under the old lease may be acknowledged only now.
        claims.journal.drain().await;
        claims.disown_all();
        while !calls.is_empty() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        // If the store cannot be reached, the lease expires by itself.
        let _ = store.release().await;
        claims.sweep_signal.wake();
    }
}
