//! The actor of one session. Start-up, restart, coming back into memory and takeover are one path:
//! load, fold, resume.

mod effects;
mod live;
mod worker;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::live::Session;
use super::Runtime;
use super::briefing::Briefed;
use super::desk::{Desk, Request};
use super::lane::Slot;
use super::ledger::Reservation;
use super::model_call::Returned;
use super::tree::Tree;
use crate::machine::{Input, Mail, UnloadCause};
use crate::store::StoreError;
use crate::{Error, SessionId};

pub(super) enum Message {
    Hint(Hint),
    Report(Report),
    /// Too many sessions are at rest in memory.
    Evict,
    /// The end of the backlog of a session that has left.
    Exit,
}

/// News from outside, which is passed on if the session has left memory.
pub(super) enum Hint {
    /// Time has passed, or the supervisor is stopping.
    Wake,
    Mail(u64, Arc<Mail>),
    CheckInbox,
    Slot(Slot),
}

/// News from a task that this activation started.
pub(super) enum Report {
    Model(Box<Returned>),
    /// In a model, or in a worker's function.
    Panicked(String),
    /// Any other call has ended.
    Landed(Box<Input>),
    /// From a call that goes on, and is told once this is stored.
    Interim(Box<(Input, Option<Reservation>)>, oneshot::Sender<()>),
    /// With the setup that follows from it.
    Briefed(Box<Briefed>),
    Desk(Arc<Desk>, Request),
    Released(Option<Box<Reservation>>),
}

impl Report {
    /// A mailbox sets aside room for dozens of messages, so none may be large.
    fn landed(input: Input) -> Self {
        Self::Landed(Box::new(input))
    }
}

/// Why an activation fails.
#[derive(Debug, thiserror::Error)]
pub(super) enum Exit {
    #[error("its view of the store is out of date")]
    Reload,
    #[error("it panicked: {0}")]
    Panicked(String),
    #[error(transparent)]
    Runtime(#[from] Error),
    #[error(transparent)]
    Read(#[from] StoreError),
}

/// One stay of a session in memory. The Supervisor keeps it too, to clean up after a failure.
pub(super) struct Activation {
    pub(super) runtime: Arc<Runtime>,
    pub(super) tree: Arc<Tree>,
    pub(super) session: SessionId,
    pub(super) has_committed: AtomicBool,
    unload_cause: UnloadCause,
    calls: TaskTracker,
    cancel: CancellationToken,
}

impl Activation {
    pub(super) fn new(
        runtime: Arc<Runtime>,
        tree: Arc<Tree>,
        session: SessionId,
        unload_cause: UnloadCause,
    ) -> Self {
        let cancel = tree.lost.child_token();
        Self {
            runtime,
            tree,
            session,
            has_committed: AtomicBool::new(false),
            unload_cause,
            calls: TaskTracker::new(),
            cancel,
        }
    }

    pub(super) async fn end_calls(&self) {
        self.cancel.cancel();
        self.calls.close();
        self.calls.wait().await;
    }
}

pub(super) struct SessionActor(pub(super) Arc<Activation>);

pub(super) enum State {
    /// It loads on its first message, so that a slot which came with that is used at once.
    Cold,
    Live(Box<Session>),
    Left,
}

#[cfg_attr(feature = "ractor-async-trait", ractor::async_trait)]
impl Actor for SessionActor {
    type Msg = Message;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Message>, (): ()) -> Result<State, ActorProcessingErr> {
        Ok(State::Cold)
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        // Boxed, like its rarer parts, so that a session holds no room for what it is not doing.
        let result = Box::pin(self.dispatch(&myself, message, state)).await;
        if let Err(Exit::Read(error)) = &result {
            self.0.runtime.note_read_failure(error.clone());
        }
        Ok(result?)
    }
}

impl SessionActor {
    async fn dispatch(
        &self,
        myself: &ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), Exit> {
        let Activation { runtime, tree, session: id, unload_cause, .. } = &*self.0;
        match (&mut *state, message) {
            // Even a session that has settled passes on every hint: it may have been woken since its last commit, and
            // the hint may be the one that is to start it again. The next activation drops those that are stale.
            (State::Left, Message::Hint(hint)) => runtime.deliver(tree.id, *id, hint),
            (State::Left, Message::Exit) => myself.stop(None),
            (State::Left, _) => {}
            // Its tree settled while it was being brought in. A restart would make the tree's next task wait for a backoff.
            (State::Cold, Message::Hint(hint))
                if tree.lost.is_cancelled() && *unload_cause == UnloadCause::Unknown =>
            {
                *state = self.leave(myself);
                runtime.deliver(tree.id, *id, hint);
            }
            _ if tree.lost.is_cancelled() => return Err(Exit::Reload),
            (State::Cold, Message::Hint(hint)) => {
                match Box::pin(Session::load(Arc::clone(&self.0), myself.clone())).await? {
                    Some((mut session, input)) => {
                        session.take_hint(hint).await?;
                        session.step(&input).await?;
                        *state = State::Live(session);
                    }
                    None => *state = self.leave(myself),
                }
            }
            (State::Live(session), Message::Hint(hint)) => {
                session.take_hint(hint).await?;
                session.step(&Input::Changed).await?;
            }
            (State::Live(session), Message::Report(report)) => session.take_report(report).await?,
            (State::Live(session), Message::Evict) if session.is_at_rest() => *state = self.leave(myself),
            (State::Cold | State::Live(_), _) => {}
        }
        if let State::Live(session) = state {
            if session.function.is_some() {
                Box::pin(session.take_orders()).await?;
            }
            if session.is_done() {
                *state = self.leave(myself);
            } else {
                runtime.directory.set_resting(*id, session.is_at_rest());
            }
        }
        Ok(())
    }

    /// Unlists the session, and passes on what was already in its mailbox. It writes no more, so
    /// its next activation need not wait for this one to stop.
    fn leave(&self, myself: &ActorRef<Message>) -> State {
        let Activation { runtime, session, .. } = &*self.0;
        runtime.directory.remove(*session);
        let _ = myself.cast(Message::Exit);
        State::Left
    }
}
