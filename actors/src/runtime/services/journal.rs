//! The client of the Journal actor, through which every write goes.

use std::sync::Arc;

use parking_lot::RwLock;
use ractor::{ActorId, ActorRef};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::task::TaskTracker;

use crate::Error;
use crate::runtime::lifecycle::Lifecycle;
use crate::store::{Ack, NoteSwap, Write, WriteResult};

/// Mailboxes are unbounded, so this limit on external writes in flight supplies the backpressure.
const MAX_EXTERNAL_WRITES: usize = 1024;

pub(crate) type AfterCommit = Box<dyn FnOnce(&Write, &Ack) + Send>;

pub(crate) enum Message {
    Submit(Submission, oneshot::Sender<WriteResult>),
    Flush,
    /// Is answered once everything submitted before it has been written.
    Drain(oneshot::Sender<()>),
}

pub(crate) struct Submission {
    pub(crate) write: Write,
    /// Whether the write may wait a moment for others to share its batch.
    pub(crate) can_wait: bool,
    pub(crate) after_commit: Option<AfterCommit>,
}

impl From<Write> for Submission {
    fn from(write: Write) -> Self {
        Self { write, can_wait: false, after_commit: None }
    }
}

impl Submission {
    /// Has the Journal call `callback` if the write is accepted: in commit order, before the writer is answered, and
    /// whether or not the writer still waits. It must not block. It gets the write without any swap around it.
    pub(crate) fn with_callback(write: Write, callback: impl FnOnce(&Write, &Ack) + Send + 'static) -> Self {
        Self { after_commit: Some(Box::new(callback)), ..write.into() }
    }
}

pub(crate) struct Journal {
    actor: RwLock<Option<ActorRef<Message>>>,
    lifecycle: Arc<Lifecycle>,
    external_writes: Semaphore,
    /// Counts the model requests in flight. Each will bring a commit, so many of them make a batch worth waiting for.
    pub(crate) model_calls: TaskTracker,
}

impl Journal {
    pub(crate) fn new(lifecycle: Arc<Lifecycle>) -> Self {
        Self {
            actor: RwLock::default(),
            lifecycle,
            external_writes: Semaphore::new(MAX_EXTERNAL_WRITES),
            model_calls: TaskTracker::new(),
        }
    }

    pub(crate) fn connect(&self, actor: ActorRef<Message>) {
        *self.actor.write() = Some(actor);
    }

    pub(crate) fn disconnect(&self) {
        *self.actor.write() = None;
    }

    pub(crate) fn is_actor(&self, id: ActorId) -> bool {
        self.actor.read().as_ref().is_some_and(|actor| actor.get_id() == id)
    }

    /// Queues a write, which goes ahead even if the receiver is dropped. The channel closes without a result if the
    /// write is not acknowledged.
    pub(crate) fn send(&self, submission: impl Into<Submission>) -> oneshot::Receiver<WriteResult> {
        let (reply, result) = oneshot::channel();
        self.cast(Message::Submit(submission.into(), reply));
        result
    }

    /// Writes for a session, which may still commit during a shutdown.
    pub(crate) async fn submit(&self, submission: impl Into<Submission>) -> Result<WriteResult, Error> {
        self.send(submission).await.map_err(|_| {
            if self.lifecycle.is_stopping() {
                self.lifecycle.stop_error()
            } else {
                Error::Internal("the journal restarted during the write".into())
            }
        })
    }

    /// Writes for a caller of the API, with backpressure. It is refused once a shutdown has begun.
    pub(crate) async fn submit_external(
        &self,
        submission: impl Into<Submission>,
    ) -> Result<WriteResult, Error> {
        let _permit = self.external_writes.acquire().await;
        if self.lifecycle.is_stopping() {
            return Err(self.lifecycle.stop_error());
        }
        self.submit(submission).await
    }

    /// Returns `false` if the note had changed.
    pub(crate) async fn swap_note(&self, swap: NoteSwap) -> Result<bool, Error> {
        Ok(self.submit_external(Write::Swap(swap, None)).await?.is_ok())
    }

    /// Resolves once everything submitted so far is written.
    pub(crate) async fn drain(&self) {
        let (done, drained) = oneshot::channel();
        self.cast(Message::Drain(done));
        let _ = drained.await;
    }

    fn cast(&self, message: Message) {
        if let Some(actor) = &*self.actor.read() {
            let _ = actor.cast(message);
        }
    }
}
