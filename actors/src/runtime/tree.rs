use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::budget::Budget;
use super::session::Hint;
use super::{Published, Runtime};
use crate::machine::{Decision, Record};
use crate::store::Ownership;
use crate::{Event, EventKind, SessionId, Timestamp};

/// What the sessions of an owned tree share. One process owns a tree at a time, so its counts can
/// live in memory; a claim reads them back from the registry.
pub(super) struct Tree {
    pub(super) id: SessionId,
    pub(super) fence: u64,
    pub(super) budget: Arc<Budget>,
    /// Cancelled when this supervisor stops owning the tree. Every call's token descends from it.
    pub(super) lost: CancellationToken,
    agents: Mutex<u32>,
    seq: AtomicU64,
    /// Kept here, so that a deadline fires for a session that has left memory.
    alarms: Mutex<HashMap<SessionId, AbortOnDropHandle<()>>>,
}

/// Children that are counted against `max_agents` while their commit is under way, so that two
/// parents cannot both take the last place. They are given back unless it succeeds.
pub(super) struct Births<'a> {
    tree: &'a Tree,
    count: u32,
}

impl Tree {
    pub(super) fn new(id: SessionId, ownership: Ownership, max_tokens: Option<u64>) -> Self {
        Self {
            id,
            fence: ownership.fence,
            budget: Arc::new(Budget::new(max_tokens, ownership.tokens)),
            lost: CancellationToken::new(),
            agents: Mutex::new(ownership.agents),
            seq: AtomicU64::new(ownership.seq),
            alarms: Mutex::default(),
        }
    }

    /// Decides with the tree's count of agents held still.
    pub(super) fn decide(&self, decide: impl FnOnce(u32) -> Decision) -> (Decision, Births<'_>) {
        let mut agents = self.agents.lock();
        let decision = decide(*agents);
        let count = u32::try_from(decision.children.len()).unwrap_or(u32::MAX);
        *agents += count;
        (decision, Births { tree: self, count })
    }

    pub(super) fn seq(&self) -> u64 {
        self.seq.load(Ordering::SeqCst)
    }

    pub(super) fn publish_commit(
        &self,
        runtime: &Runtime,
        session: SessionId,
        records: &[Record],
        seq: u64,
        at: Timestamp,
    ) {
        // In this order, a new subscriber finds each event in the channel or at or below `seq`.
        self.seq.store(seq, Ordering::SeqCst);
        let publish = |event| Arc::new(Published { event, follows: seq });
        runtime.events.publish(self.id, || Record::events(records, session, seq, at).map(publish));
    }

    /// Publishes a delta or an update, which is built only if someone listens.
    pub(super) fn publish_passing(
        &self,
        runtime: &Runtime,
        session: SessionId,
        kind: impl FnOnce() -> Option<EventKind>,
    ) {
        runtime.events.publish(self.id, || {
            let event = Event { kind: kind()?, session, seq: None, at: Timestamp::now() };
            Some(Arc::new(Published { event, follows: self.seq() }))
        });
    }

    pub(super) fn set_alarm(&self, runtime: &Arc<Runtime>, session: SessionId, at: Option<Timestamp>) {
        let Some(at) = at else { return drop(self.alarms.lock().remove(&session)) };
        let (runtime, tree) = (Arc::downgrade(runtime), self.id);
        let alarm = tokio::spawn(async move {
            at.reached().await;
            if let Some(runtime) = runtime.upgrade() {
                runtime.deliver(tree, session, Hint::Wake);
            }
        });
        self.alarms.lock().insert(session, AbortOnDropHandle::new(alarm));
    }
}

impl Births<'_> {
    pub(super) fn keep(mut self) {
        self.count = 0;
    }
}

impl Drop for Births<'_> {
    fn drop(&mut self) {
        if self.count > 0 {
            *self.tree.agents.lock() -= self.count;
        }
    }
}
