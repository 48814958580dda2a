//! The trees that this supervisor owns, and the state that the sessions of each one share.

use std::collections::HashMap;
use std::sync::Arc;

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::timers::{Timer, Timers};
use crate::runtime::budget::ledger::Ledger;
use crate::runtime::events::bus::{EventBus, TreeEvents};
use crate::runtime::events::spans::Spans;
use crate::runtime::lifecycle::Lifecycle;
use crate::store::Ownership;
use crate::traits::tool::Leases;
use crate::{Budget, Limits, SessionId, Timestamp};

/// A tree has one owner at a time, so its counts can live in memory. A claim reads them back from the store.
pub(crate) struct Tree {
    pub(crate) id: SessionId,
    pub(crate) fence: u64,
    /// This is cancelled when the supervisor halts or stops owning the tree. Every call's token descends from it.
    pub(crate) lost: CancellationToken,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) events: Arc<TreeEvents>,
    pub(crate) leases: Leases,
    pub(crate) spans: Spans,
    /// Timers are kept here, so that a deadline fires for a session that has been evicted.
    timers: Mutex<HashMap<SessionId, Timer>>,
    all_timers: Arc<Timers>,
}

impl Tree {
    /// Replaces the session's timer, or with `None` clears it.
    pub(crate) fn set_timer(&self, session: SessionId, at: Option<Timestamp>) {
        let mut timers = self.timers.lock();
        timers.remove(&session);
        timers.extend(at.map(|at| (session, self.all_timers.set(at, self.id, session))));
    }
}

pub(crate) struct Trees {
    owned: DashMap<SessionId, Arc<Tree>>,
    /// The trees that have left `owned` since the last sweep.
    disowned: Mutex<Vec<SessionId>>,
    pub(crate) timers: Arc<Timers>,
    /// The limits on every tree, besides its root's own budget.
    limits: Budget,
    halted: CancellationToken,
    events: Arc<EventBus>,
    calls: TaskTracker,
}

impl Trees {
    pub(crate) fn new(
        limits: &Limits,
        lifecycle: &Lifecycle,
        events: Arc<EventBus>,
        calls: TaskTracker,
    ) -> Self {
        let limits = limits.budget.max_agents(limits.max_agents);
        Self {
            owned: DashMap::new(),
            disowned: Mutex::default(),
            timers: Arc::default(),
            limits,
            halted: lifecycle.halt_token(),
            events,
            calls,
        }
    }

    pub(crate) fn get(&self, id: SessionId) -> Option<Arc<Tree>> {
        self.owned.get(&id).map(|tree| Arc::clone(&tree))
    }

    pub(crate) fn owns(&self, id: SessionId) -> bool {
        self.owned.contains_key(&id)
    }

    /// The number of the last event published for the tree, if it is owned.
    pub(crate) fn published_seq(&self, id: SessionId) -> Option<u64> {
        self.owned.get(&id).map(|tree| tree.events.seq())
    }

    pub(crate) fn len(&self) -> usize {
        self.owned.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.owned.is_empty()
    }

    pub(super) fn all(&self) -> Vec<Arc<Tree>> {
        self.owned.iter().map(|tree| Arc::clone(&tree)).collect()
    }

    /// Call this only from a Journal callback, so that ownership changes in commit order.
    pub(super) fn insert(&self, id: SessionId, ownership: Ownership, budget: Budget) {
        if self.owned.get(&id).is_some_and(|tree| tree.fence == ownership.fence) {
            return;
        }
        let lost = self.halted.child_token();
        let tree = Tree {
            id,
            fence: ownership.fence,
            ledger: Arc::new(Ledger::new(id, self.limits, budget, ownership.spent)),
            events: Arc::new(TreeEvents::new(Arc::clone(&self.events), id, ownership.seq)),
            leases: Leases::new(lost.clone(), self.calls.clone()),
            lost,
            spans: Spans::default(),
            timers: Mutex::default(),
            all_timers: Arc::clone(&self.timers),
        };
        if let Some(stale) = self.owned.insert(id, Arc::new(tree)) {
            stale.lost.cancel();
        }
    }

    /// Cancels the tree's work. Returns `false` if it is already gone, or has been claimed again since.
    pub(super) fn remove(&self, tree: &Tree) -> bool {
        tree.lost.cancel();
        let was_owned = self.owned.remove_if(&tree.id, |_, current| current.fence == tree.fence).is_some();
        self.disowned.lock().push(tree.id);
        was_owned
    }

    pub(super) fn take_disowned(&self) -> Vec<SessionId> {
        std::mem::take(&mut self.disowned.lock())
    }

    pub(crate) fn clear(&self) {
        let mut ids = Vec::new();
        self.owned.retain(|id, tree| {
            tree.lost.cancel();
            ids.push(*id);
            false
        });
        self.disowned.lock().extend(ids);
    }
}
