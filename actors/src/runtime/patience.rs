//! The store as the runtime uses it: while that is offline, whoever needs it waits.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::Life;
use crate::store::{
    Account, Ack, Batch, Claimable, Entry, Letter, Query, Refusal, Scope, Store, StoreError, Stored,
};
use crate::{Row, SessionId};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A connection that was cut is no outage, if the next one works. A shutdown waits no longer than this either.
const FAILURES_AN_OUTAGE: u32 = 3;

pub(crate) struct Patient {
    store: Box<dyn Store>,
    life: watch::Receiver<Life>,
    outage: Mutex<Option<String>>,
}

macro_rules! patiently {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $answer:ty;)*) => {$(
        pub(crate) async fn $name(&self, $($argument: $kind),*) -> Result<$answer, StoreError> {
            let mut failures = 0;
            loop {
                match self.store.$name($(Clone::clone(&$argument)),*).await {
                    Err(StoreError::Offline(cause)) => Box::pin(self.pause(cause, &mut failures)).await?,
                    answer => {
                        if answer.is_ok() && self.outage.lock().take().is_some() {
                            tracing::warn!("the store is back");
                        }
                        return answer;
                    }
                }
            }
        }
    )*};
}

impl Patient {
    pub(super) fn new(store: Box<dyn Store>, life: watch::Receiver<Life>) -> Self {
        Self { store, life, outage: Mutex::default() }
    }

    patiently! {
        write(batch: Arc<Batch>) -> Vec<Result<Ack, Refusal>>;
        load(session: SessionId) -> Option<Stored>;
        inbox(session: SessionId, after: u64) -> Vec<Letter>;
        log(scope: Scope, after: u64, limit: usize) -> Vec<Entry>;
        last_seq(tree: SessionId) -> u64;
        last_seqs(trees: &[SessionId]) -> Vec<Option<u64>>;
        rows(query: Query) -> Vec<Row>;
        claimable(wish: &Claimable) -> Vec<Row>;
        account(name: &str) -> Account;
        note(name: &str) -> Option<String>;
        notes(prefix: &str) -> Vec<(String, String)>;
    }

    /// These may answer without reaching the store, so they say nothing of an outage, and their callers ask again.
    pub(super) async fn mailed(&self) -> Result<Vec<(SessionId, SessionId)>, StoreError> {
        self.store.mailed().await
    }

    pub(super) async fn release(&self) -> Result<(), StoreError> {
        self.store.release().await
    }

    pub(super) fn has_lapsed(&self) -> bool {
        self.store.has_lapsed()
    }

    pub(crate) fn outage(&self) -> Option<String> {
        self.outage.lock().clone()
    }

    async fn pause(&self, cause: String, failures: &mut u32) -> Result<(), StoreError> {
        *failures += 1;
        if *failures >= FAILURES_AN_OUTAGE {
            if *self.life.borrow() != Life::Running {
                return Err(StoreError::Offline(cause));
            }
            if self.outage.lock().replace(cause.clone()).is_none() {
                tracing::warn!(cause, "pausing until the store is back");
            }
        }
        tokio::time::sleep(crate::time::doubled(FIRST_PAUSE, *failures - 1, LONGEST_PAUSE)).await;
        Ok(())
    }
}
