//! Which unowned trees this supervisor should take over, and when to look for them.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use dashmap::DashSet;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::trees::Trees;
use crate::SessionId;

/// The trees that this supervisor runs whenever they are unfinished and have no live owner.
pub(crate) struct TrackedTrees {
    /// Every tree in the store counts as tracked, and `ids` stays empty.
    pub(crate) tracks_all: bool,
    ids: DashSet<SessionId>,
    /// Those that may be unowned, so that a sweep costs nothing for the trees that this supervisor runs.
    to_check: Mutex<HashSet<SessionId>>,
    trees: Arc<Trees>,
}

impl TrackedTrees {
    pub(crate) fn new(tracks_all: bool, trees: Arc<Trees>) -> Self {
        Self { tracks_all, ids: DashSet::new(), to_check: Mutex::default(), trees }
    }

    pub(super) fn track(&self, tree: SessionId) {
        if !self.tracks_all {
            self.ids.insert(tree);
            self.to_check.lock().insert(tree);
        }
    }

    pub(crate) fn untrack(&self, tree: SessionId) {
        self.ids.remove(&tree);
    }

    pub(crate) fn contains(&self, tree: SessionId) -> bool {
        self.tracks_all || self.ids.contains(&tree)
    }

    /// The tracked trees that this supervisor does not own, or `None` if it tracks all.
    pub(super) fn unowned(&self) -> Option<Vec<SessionId>> {
        let disowned = self.trees.take_disowned();
        if self.tracks_all {
            return None;
        }
        let mut to_check = self.to_check.lock();
        to_check.extend(disowned);
        to_check.retain(|id| self.ids.contains(id) && !self.trees.owns(*id));
        Some(to_check.iter().copied().collect())
    }
}

/// Wakes the loop that looks for trees to take over before its interval is up.
#[derive(Default)]
pub(crate) struct SweepSignal {
    wake: Notify,
    /// Whether trees are known to wait in the store for a node with capacity.
    has_backlog: AtomicBool,
}

impl SweepSignal {
    pub(crate) fn wake(&self) {
        self.wake.notify_one();
    }

    pub(crate) fn wake_if_backlog(&self) {
        if self.has_backlog.load(Ordering::Relaxed) {
            self.wake();
        }
    }

    pub(super) fn set_backlog(&self, has_backlog: bool) {
        self.has_backlog.store(has_backlog, Ordering::Relaxed);
    }

    /// Waits for a wake-up, or until the pause is over.
    pub(super) async fn wait(&self, pause: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            () = self.wake.notified() => {}
            () = pause => {}
        }
    }
}
