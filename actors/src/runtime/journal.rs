//! Group commit. Whatever arrives during one write is the next batch, so a lone write waits for nothing and
//! a crowd shares one sync. While many sessions are out at a model, whose replies trickle in, ordinary steps
//! wait a moment for each other, since a batch costs far more than a step in it.
//!
//! What follows from a write (events, wakes, requests for slots) is done here, in the order of the
//! commits, and whether or not the writer still waits for its answer.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::Runtime;
use super::session::Hint;
use super::tree::Tree;
use crate::machine::{Mail, Record};
use crate::store::{Ack, Batch, Commit, Ownership, Posted, Refusal, StoreError, Write};
use crate::{Budget, SessionId, Spec, Status};

/// How often a batch is sent while the store is unavailable, before the supervisor gives up.
const MAX_SENDS: u32 = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(50);

/// The longest that a step waits for others.
const GATHERING: Duration = Duration::from_millis(20);
/// With fewer model calls in flight, no step waits.
const CROWD: usize = 16;

pub(super) enum Message {
    Submit(Submission),
    Flush,
    /// Answered once all that was submitted before it has been written.
    Drain(oneshot::Sender<()>),
}

pub(super) struct Submission {
    pub(super) write: Write,
    pub(super) sequel: Sequel,
    pub(super) reply: oneshot::Sender<Result<Ack, Refusal>>,
}

/// What the store gets as JSON, in the form that recipients and subscribers need.
pub(super) enum Sequel {
    None,
    /// With the root's budget.
    Claim(Budget),
    Post {
        tree: SessionId,
        mail: Arc<Mail>,
    },
    Step(Step),
    /// Part of an import, from which nothing follows.
    Past,
}

pub(super) struct Step {
    pub(super) tree: Arc<Tree>,
    pub(super) records: Arc<[Record]>,
    /// In the order of the commit's posts.
    pub(super) mail: Vec<Arc<Mail>>,
    pub(super) spec: Arc<Spec>,
}

pub(super) struct Journal(pub(super) Arc<Runtime>);

#[derive(Default)]
pub(super) struct Pending {
    submissions: Vec<Submission>,
    /// A flush is in the mailbox.
    is_due: bool,
    timer: Option<AbortOnDropHandle<()>>,
    /// Those who were last sent mail from outside. A step that one of them began just before holds that mail up.
    mailed: Vec<SessionId>,
}

impl Pending {
    fn take(&mut self) -> Vec<Submission> {
        (self.is_due, self.timer) = (false, None);
        let recipient = |submission: &Submission| match &submission.write {
            Write::Post(post) => Some(post.to),
            _ => None,
        };
        let mailed: Vec<_> = self.submissions.iter().filter_map(recipient).collect();
        if !mailed.is_empty() {
            self.mailed = mailed;
        }
        std::mem::take(&mut self.submissions)
    }
}

impl Submission {
    /// Orders from outside, and the steps that carry them out, never wait.
    fn may_wait(&self, mailed: &[SessionId]) -> bool {
        let is_ordered = |record: &Record| matches!(record, Record::Steered { .. } | Record::Ending { .. });
        let is_ordinary = |step: &Step| !step.spec.is_worker && !step.records.iter().any(is_ordered);
        matches!(&self.sequel, Sequel::Step(step) if is_ordinary(step) && !mailed.contains(&step.spec.id))
    }
}

#[cfg_attr(feature = "ractor-async-trait", ractor::async_trait)]
impl Actor for Journal {
    type Msg = Message;
    type State = Pending;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Message>, (): ()) -> Result<Self::State, ActorProcessingErr> {
        Ok(Pending::default())
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        pending: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Submit(submission) => {
                let in_flight = self.0.model_calls.len();
                let may_wait =
                    submission.may_wait(&pending.mailed) && in_flight >= CROWD.max(pending.submissions.len());
                pending.submissions.push(submission);
                if may_wait {
                    pending.timer.get_or_insert_with(|| {
                        let flush =
                            tokio::time::sleep(GATHERING).map(move |()| drop(myself.cast(Message::Flush)));
                        AbortOnDropHandle::new(tokio::spawn(flush))
                    });
                } else if !std::mem::replace(&mut pending.is_due, true) {
                    // It joins the mailbox behind everything that has arrived so far.
                    let _ = myself.cast(Message::Flush);
                }
            }
            Message::Flush => self.flush(pending.take()).await,
            Message::Drain(done) => {
                self.flush(pending.take()).await;
                let _ = done.send(());
            }
        }
        Ok(())
    }
}

impl Journal {
    /// A submission that is dropped unanswered tells its writer that nothing is acknowledged.
    async fn flush(&self, submissions: Vec<Submission>) {
        if submissions.is_empty() || self.0.failure().is_some() {
            return;
        }
        let (writes, waiting): (_, Vec<_>) =
            submissions.into_iter().map(|s| (s.write, (s.sequel, s.reply))).unzip();
        let batch = Arc::new(Batch::new(writes));
        let results = match self.write(&batch).await {
            Ok(results) => results,
            Err(error) => return self.0.halt(error.into()),
        };
        for ((write, result), (sequel, reply)) in batch.writes.iter().zip(results).zip(waiting) {
            if let Ok(receipt) = &result {
                self.follow(write, receipt, sequel);
            }
            let _ = reply.send(result);
        }
    }

    async fn write(&self, batch: &Arc<Batch>) -> Result<Vec<Result<Ack, Refusal>>, StoreError> {
        for sends in 1..MAX_SENDS {
            match self.0.store.write(Arc::clone(batch)).await {
                Err(StoreError::Unavailable(cause)) => tracing::debug!(cause, sends, "sending a batch again"),
                result => return result,
            }
            tokio::time::sleep(FIRST_BACKOFF * 2u32.pow(sends - 1)).await;
        }
        self.0.store.write(Arc::clone(batch)).await
    }

    fn follow(&self, write: &Write, receipt: &Ack, sequel: Sequel) {
        let runtime = &self.0;
        match (write, receipt, sequel) {
            (_, _, Sequel::Past) => {}
            (Write::Swap(_, Some(other)), _, sequel) => self.follow(other, receipt, sequel),
            (
                Write::Note { .. } | Write::Swap(..) | Write::Hold(_) | Write::Delete(_) | Write::Rekey(_),
                Ack::Done,
                _,
            ) => {}
            (Write::Create(root, _), Ack::Owned(ownership), _) => {
                self.own(root.id, *ownership, root.budget);
                runtime.request_slot(root);
            }
            (Write::Create(..) | Write::Enqueue(..), Ack::Done, _) => {
                runtime.has_backlog.store(true, Ordering::Relaxed)
            }
            (Write::Claim(tree), Ack::Owned(ownership), Sequel::Claim(budget)) => {
                self.own(*tree, *ownership, budget)
            }
            (Write::Post(post), Ack::Posted(posted), Sequel::Post { tree, mail }) => {
                if runtime.owns(tree) {
                    self.hand_over(tree, post.to, posted, mail);
                } else if runtime.wants(tree) {
                    runtime.sweep_now.notify_one();
                }
            }
            (Write::Commit(commit), Ack::Committed { seq, posted }, Sequel::Step(step)) => {
                self.follow_step(commit, *seq, posted, step);
            }
            _ => runtime
                .halt(StoreError::Failed(format!("the store gave the wrong receipt: {receipt:?}")).into()),
        }
    }

    fn own(&self, id: SessionId, ownership: Ownership, budget: Budget) {
        let runtime = &self.0;
        if runtime.trees.get(&id).is_none_or(|tree| tree.fence != ownership.fence) {
            let tree = Arc::new(Tree::new(id, ownership, runtime, budget));
            runtime.trees.insert(id, tree).inspect(|stale| stale.lost.cancel());
        }
    }

    fn hand_over(&self, tree: SessionId, to: SessionId, posted: &Posted, mail: Arc<Mail>) {
        // A child reads its attachments with its task, and stays out of memory until then.
        if !matches!(*mail, Mail::Attachments(_)) {
            self.0.deliver(tree, to, Hint::Mail(posted.id, mail));
        }
        posted.notified.iter().for_each(|ancestor| self.0.deliver(tree, *ancestor, Hint::CheckInbox));
    }

    fn follow_step(&self, commit: &Commit, seq: u64, posted: &[Option<Posted>], step: Step) {
        let (runtime, tree) = (&self.0, &step.tree);
        tree.ledger.charge(&step.spec, commit);
        tree.publish_commit(runtime, commit.session, &step.records, seq, commit.at);
        if let listeners @ [_, ..] = runtime.options.listeners.as_slice() {
            for event in Record::events(&step.records, commit.session, seq, commit.at) {
                listeners.iter().for_each(|listener| listener(&step.spec, &event));
            }
        }
        for ((post, posted), mail) in commit.posts.iter().zip(posted).zip(step.mail) {
            if let Some(posted) = posted {
                self.hand_over(tree.id, post.to, posted, mail);
            }
        }
        commit.children.iter().for_each(|child| runtime.request_slot(child));
        if commit.status.is_settled() {
            tree.spans.close(commit.session, commit.progress.outcome.as_ref());
            if commit.session == tree.id {
                runtime.disown(tree);
            }
            if commit.status == Status::Ended {
                runtime.wanted.remove(&commit.session);
            }
            let outcome = || commit.progress.outcome.clone().map(Arc::new);
            runtime.settled.publish(commit.session, outcome);
        }
    }
}
