//! Group commit. Whatever arrives during one write is the next batch, so a lone write waits for nothing and many
//! share one sync.
//!
//! While many model calls are in flight, their replies trickle in. Ordinary commits then wait a moment for each
//! other, since a batch costs far more than one more commit in it.

use std::sync::Arc;
use std::time::Duration;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::oneshot;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::SessionId;
use crate::runtime::lifecycle::Lifecycle;
use crate::runtime::retrying_store::RetryingStore;
use crate::runtime::services::journal::{AfterCommit, Message, Submission};
use crate::store::{Ack, Batch, StoreError, Write, WriteResult};

/// How often a batch is sent while the store is unavailable, before the supervisor halts.
const MAX_ATTEMPTS: u32 = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
/// The longest that a commit waits for others.
const BATCH_WINDOW: Duration = Duration::from_millis(20);
/// With fewer model calls in flight than this, no commit waits.
const BATCH_THRESHOLD: usize = 16;

pub(super) struct JournalActor {
    pub(super) store: Arc<RetryingStore>,
    pub(super) lifecycle: Arc<Lifecycle>,
    pub(super) model_calls: TaskTracker,
}

/// The next batch.
#[derive(Default)]
pub(super) struct Pending {
    writes: Vec<Write>,
    /// They are in the order of the writes.
    writers: Vec<Writer>,
    is_flush_queued: bool,
    timer: Option<AbortOnDropHandle<()>>,
    /// The latest recipients of external mail. Their commits do not wait, as that would delay their reading it.
    recently_mailed: Vec<SessionId>,
}

struct Writer {
    after_commit: Option<AfterCommit>,
    reply: oneshot::Sender<WriteResult>,
}

#[cfg_attr(feature = "ractor-async-trait", ractor::async_trait)]
impl Actor for JournalActor {
    type Msg = Message;
    type State = Pending;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Message>, (): ()) -> Result<Pending, ActorProcessingErr> {
        Ok(Pending::default())
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        pending: &mut Pending,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Submit(submission, reply) => self.enqueue(myself, pending, submission, reply),
            Message::Flush => self.flush(pending).await,
            Message::Drain(done) => {
                self.flush(pending).await;
                let _ = done.send(());
            }
        }
        Ok(())
    }
}

impl JournalActor {
    fn enqueue(
        &self,
        myself: ActorRef<Message>,
        pending: &mut Pending,
        Submission { write, can_wait, after_commit }: Submission,
        reply: oneshot::Sender<WriteResult>,
    ) {
        let waits = can_wait
            && self.model_calls.len() >= BATCH_THRESHOLD.max(pending.writes.len())
            && matches!(&write, Write::Commit(commit) if !pending.recently_mailed.contains(&commit.session));
        pending.writes.push(write);
        pending.writers.push(Writer { after_commit, reply });
        if waits {
            pending.timer.get_or_insert_with(|| {
                let window = tokio::time::sleep(BATCH_WINDOW);
                AbortOnDropHandle::new(tokio::spawn(async move {
                    window.await;
                    let _ = myself.cast(Message::Flush);
                }))
            });
        } else if !pending.is_flush_queued {
            pending.is_flush_queued = true;
            // The flush joins the mailbox behind everything that has arrived so far.
            let _ = myself.cast(Message::Flush);
        }
    }

    /// A writer whose reply channel is dropped knows that nothing is acknowledged.
    async fn flush(&self, pending: &mut Pending) {
        let (writes, writers) = pending.take();
        if writes.is_empty() || self.lifecycle.failure().is_some() {
            return;
        }
        let batch = Arc::new(Batch::new(writes));
        let results = self.write(&batch).await;
        self.store.pacer.reset_others();
        let results = match results {
            Ok(results) => results,
            Err(error) => return self.lifecycle.halt(error.into()),
        };
        for ((write, result), writer) in batch.writes.iter().zip(results).zip(writers) {
            if let Ok(ack) = &result {
                let write = without_swap(write);
                if !acknowledges(ack, write) {
                    let error = StoreError::Failed(format!("the store gave the wrong receipt: {ack:?}"));
                    self.lifecycle.halt(error.into());
                    continue;
                }
                if let Some(after_commit) = writer.after_commit {
                    after_commit(write, ack);
                }
            }
            let _ = writer.reply.send(result);
        }
    }

    async fn write(&self, batch: &Arc<Batch>) -> Result<Vec<WriteResult>, StoreError> {
        for attempt in 1..MAX_ATTEMPTS {
            match self.store.write(Arc::clone(batch)).await {
                Err(StoreError::Unavailable(cause)) => {
                    tracing::debug!(cause, attempt, "sending a batch again")
                }
                result => return result,
            }
            tokio::time::sleep(FIRST_BACKOFF * 2u32.pow(attempt - 1)).await;
        }
        self.store.write(Arc::clone(batch)).await
    }
}

impl Pending {
    fn take(&mut self) -> (Vec<Write>, Vec<Writer>) {
        self.is_flush_queued = false;
        self.timer = None;
        let recipient = |write: &Write| match without_swap(write) {
            Write::Post(post) => Some(post.to),
            _ => None,
        };
        let mailed: Vec<_> = self.writes.iter().filter_map(recipient).collect();
        if !mailed.is_empty() {
            self.recently_mailed = mailed;
        }
        (std::mem::take(&mut self.writes), std::mem::take(&mut self.writers))
    }
}

fn without_swap(write: &Write) -> &Write {
    match write {
        Write::Swap(_, Some(inner)) => without_swap(inner),
        other => other,
    }
}

/// Whether this is a kind of acknowledgement that the write can have. Users implement stores, so it is checked.
fn acknowledges(ack: &Ack, write: &Write) -> bool {
    match write {
        Write::Create(..) => matches!(ack, Ack::Owned(_) | Ack::Done),
        Write::Claim(_) => matches!(ack, Ack::Owned(_)),
        Write::Post(_) => matches!(ack, Ack::Posted(_)),
        Write::Commit(_) => matches!(ack, Ack::Committed { .. }),
        Write::Enqueue(..)
        | Write::Note { .. }
        | Write::Swap(..)
        | Write::Hold(_)
        | Write::Delete(_)
        | Write::Rekey(_) => matches!(ack, Ack::Done),
    }
}
