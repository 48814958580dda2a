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
    outage: Mutex<Outage>,
}

/// A store that is full or read-only still answers reads, so only a write can end an outage of writes.
#[derive(Default)]
struct Outage {
    of_reads: Option<String>,
    of_writes: Option<String>,
    /// Counts the answers. A read that fails while others get through has only met a stale connection.
    answers: u64,
}

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
}

/// Of one request.
#[derive(Default)]
struct Failures {
    in_all: u32,
    /// Since the store had given so many answers.
    in_a_row: (u32, u64),
}

impl Outage {
    fn cause(&self) -> Option<&String> {
        self.of_writes.as_ref().or(self.of_reads.as_ref())
    }

    fn begin(&mut self, access: Access, cause: String) {
        if self.cause().is_none() {
            tracing::warn!(cause, "pausing until the store is back");
        }
        match access {
            Access::Read => self.of_reads = Some(cause),
            Access::Write => self.of_writes = Some(cause),
        }
    }

    fn end(&mut self, access: Access) {
        let was_out = self.cause().is_some();
        (self.of_reads, self.answers) = (None, self.answers + 1);
        self.of_writes.take_if(|_| matches!(access, Access::Write));
        if was_out && self.cause().is_none() {
            tracing::warn!("the store is back, and work goes on");
        }
    }
}

macro_rules! patiently {
    ($($access:ident $name:ident($($argument:ident: $kind:ty),*) -> $answer:ty;)*) => {$(
        pub(crate) async fn $name(&self, $($argument: $kind),*) -> Result<$answer, StoreError> {
            let mut failures = Failures::default();
            loop {
                match self.store.$name($(Clone::clone(&$argument)),*).await {
                    Err(StoreError::Offline(cause)) => Box::pin(self.pause(Access::$access, cause, &mut failures)).await?,
                    answer => {
                        if answer.is_ok() {
                            self.outage.lock().end(Access::$access);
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
        Write write(batch: Arc<Batch>) -> Vec<Result<Ack, Refusal>>;
        Read load(session: SessionId) -> Option<Stored>;
        Read inbox(session: SessionId, after: u64) -> Vec<Letter>;
        Read log(scope: Scope, after: u64, limit: usize) -> Vec<Entry>;
        Read last_seq(tree: SessionId) -> u64;
        Read last_seqs(trees: &[SessionId]) -> Vec<Option<u64>>;
        Read rows(query: Query) -> Vec<Row>;
        Read claimable(wish: &Claimable) -> Vec<Row>;
        Read account(name: &str) -> Account;
        Read note(name: &str) -> Option<String>;
        Read notes(prefix: &str) -> Vec<(String, String)>;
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
        self.outage.lock().cause().cloned()
    }

    /// A store that has gone silent fails no request for a long while.
    pub(super) fn note_lapse(&self) {
        self.outage.lock().begin(Access::Read, "it has not renewed the lease".into());
    }

    async fn pause(&self, access: Access, cause: String, failures: &mut Failures) -> Result<(), StoreError> {
        failures.in_all += 1;
        if failures.in_all >= FAILURES_AN_OUTAGE && *self.life.borrow() != Life::Running {
            return Err(StoreError::Offline(cause));
        }
        {
            let (mut outage, (count, since)) = (self.outage.lock(), failures.in_a_row);
            let is_alone = matches!(access, Access::Read) && since != outage.answers;
            failures.in_a_row = (if is_alone { 1 } else { count + 1 }, outage.answers);
            if failures.in_a_row.0 >= FAILURES_AN_OUTAGE {
                outage.begin(access, cause);
            }
        }
        tokio::time::sleep(crate::types::time::exponential_backoff(
            FIRST_PAUSE,
            failures.in_all - 1,
            LONGEST_PAUSE,
        ))
        .await;
        Ok(())
    }
}
