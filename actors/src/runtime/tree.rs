use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::ledger::Ledger;
use super::session::Hint;
use super::spans::Spans;
use super::{Published, Runtime};
use crate::machine::Record;
use crate::store::{Ownership, Query, StoreError};
use crate::traits::tool::Leases;
use crate::{Budget, Event, EventKind, SessionId, Spec, Timestamp};

/// What the sessions of an owned tree share. One process owns a tree at a time, so its counts can
/// live in memory; a claim reads them back from the store.
pub(super) struct Tree {
    pub(super) id: SessionId,
    pub(super) fence: u64,
    pub(super) ledger: Arc<Ledger>,
    /// Cancelled when this supervisor stops owning the tree. Every call's token descends from it.
    pub(super) lost: CancellationToken,
    pub(super) leases: Arc<Leases>,
    pub(super) spans: Spans,
    seq: AtomicU64,
    /// Kept here, so that a deadline fires for a session that has left memory.
    alarms: Mutex<HashMap<SessionId, AbortOnDropHandle<()>>>,
}

impl Tree {
    pub(super) fn new(id: SessionId, ownership: Ownership, runtime: &Runtime, budget: Budget) -> Self {
        let lost = CancellationToken::new();
        Self {
            id,
            fence: ownership.fence,
            ledger: Arc::new(Ledger::new(id, &runtime.catalog.limits, budget, ownership.spent)),
            leases: Arc::new(Leases::new(lost.clone(), runtime.calls.clone())),
            lost,
            spans: Spans::default(),
            seq: AtomicU64::new(ownership.seq),
            alarms: Mutex::default(),
        }
    }

    /// Reads in the accounts of the subtrees that this session is in.
    pub(super) async fn open_accounts(&self, runtime: &Runtime, spec: &Spec) -> Result<(), StoreError> {
        for top in spec.subtree_accounts().filter(|top| !self.ledger.is_open(*top)) {
            let budget = runtime.store.rows(Query::Id(top)).await?.pop().map(|row| row.spec.budget);
            self.ledger.open(
                top,
                budget.unwrap_or_default(),
                runtime.store.account(&top.to_string()).await?.spent,
            );
        }
        Ok(())
    }

    pub(super) fn seq(&self) -> u64 {
        self.seq.load(Ordering::SeqCst)
    }

    pub(super) fn publish_commit(
        &self,
        runtime: &Runtime,
        session: SessionId,
        records: &Arc<[Record]>,
        seq: u64,
        at: Timestamp,
    ) {
        // In this order, a new subscriber finds each event in the channel or at or below `seq`.
        self.seq.store(seq, Ordering::SeqCst);
        for topics in [&runtime.events, &runtime.stored_events] {
            topics.publish(self.id, || {
                [Arc::new(Published::Commit { session, records: Arc::clone(records), seq, at })]
            });
        }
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
            Some(Arc::new(Published::Passing { event, follows: self.seq() }))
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
