//! Watches trees that other processes run, with one read of the store for all waiters.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::SessionId;
use crate::runtime::retrying_store::{POLL_INTERVAL, RetryingStore};

/// Each watched tree adds this to the interval, so that watching thousands takes a fixed share of the store's time.
const INTERVAL_PER_TREE: Duration = Duration::from_micros(200);

pub(crate) struct RemoteTreeWatcher {
    store: Arc<RetryingStore>,
    /// The number of the last event of each watched tree.
    last_seqs: Mutex<HashMap<SessionId, watch::Sender<Option<u64>>>>,
    has_waiter: Notify,
}

/// One waiter's subscription, which begins with its first wait.
#[derive(Default)]
pub(crate) struct Watch(Option<watch::Receiver<Option<u64>>>);

impl RemoteTreeWatcher {
    pub(crate) fn new(store: Arc<RetryingStore>) -> Self {
        Self { store, last_seqs: Mutex::default(), has_waiter: Notify::new() }
    }

    /// Resolves if the tree may have changed since this last resolved.
    pub(crate) async fn changed(&self, tree: SessionId, watch: &mut Watch) {
        if let Some(last_seq) = &mut watch.0 {
            let _ = last_seq.changed().await;
            return;
        }
        // A change since the waiter's own read may have been broadcast already, so the first wait always resolves.
        // The mark makes that hold for the next wait, if this one is cancelled.
        let last_seq = watch.0.insert(self.last_seqs.lock().entry(tree).or_default().subscribe());
        last_seq.mark_changed();
        self.has_waiter.notify_one();
        self.store.pacer.reset();
        tokio::time::sleep(POLL_INTERVAL).await;
        last_seq.mark_unchanged();
    }

    pub(crate) async fn poll_loop(self: Arc<Self>) {
        loop {
            let trees = self.watched_trees();
            if trees.is_empty() {
                self.has_waiter.notified().await;
                continue;
            }
            match self.store.last_seqs(&trees).await {
                Ok(seqs) => self.broadcast(&trees, seqs),
                Err(error) => self.store.report_read_failure(error),
            }
            let count = u32::try_from(trees.len()).unwrap_or(u32::MAX);
            self.store.pacer.pause(POLL_INTERVAL + INTERVAL_PER_TREE.saturating_mul(count)).await;
        }
    }

    fn watched_trees(&self) -> Vec<SessionId> {
        let mut last_seqs = self.last_seqs.lock();
        last_seqs.retain(|_, sender| sender.receiver_count() > 0);
        last_seqs.keys().copied().collect()
    }

    fn broadcast(&self, trees: &[SessionId], seqs: Vec<Option<u64>>) {
        let last_seqs = self.last_seqs.lock();
        for (tree, seq) in trees.iter().zip(seqs) {
            if let Some(sender) = last_seqs.get(tree) {
                sender.send_if_modified(|known| std::mem::replace(known, seq) != seq);
            }
        }
    }
}
