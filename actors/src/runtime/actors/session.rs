//! The actor of one session. Start-up, restart, reloading after eviction and takeover all take one path: load the log,
//! replay it, and resume.

pub(super) mod activation;
mod commit;
mod effects;
mod live;
mod operations;
mod restore;
mod spawn_queue;
mod worker_run;

use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef};

use self::activation::{Activation, SessionError};
use self::live::Session;
use crate::machine::{Input, UnloadCause};
use crate::runtime::mailbox::Message;

pub(super) struct SessionActor(pub(super) Arc<Activation>);

pub(super) enum State {
    /// The session loads on its first message, so that a slot which came with that is used at once.
    NotLoaded,
    Live(Box<Session>),
    Unloaded,
}

#[cfg_attr(feature = "ractor-async-trait", ractor::async_trait)]
impl Actor for SessionActor {
    type Msg = Message;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Message>, (): ()) -> Result<State, ActorProcessingErr> {
        Ok(State::NotLoaded)
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        // This future and its rarer parts are boxed, so that a waiting session holds no memory for them.
        let result = Box::pin(self.dispatch(&myself, message, state)).await;
        if let Err(SessionError::Read(error)) = &result {
            self.0.runtime.store.report_read_failure(error.clone());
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
    ) -> Result<(), SessionError> {
        let Activation { runtime, tree, session: id, unload_cause, .. } = &*self.0;
        match (&mut *state, message) {
            // Even a session that has settled forwards every hint, since it may have been reopened after its last
            // commit. The next activation drops those that are stale.
            (State::Unloaded, Message::Hint(hint)) => runtime.router.deliver(tree.id, *id, hint),
            (State::Unloaded, Message::Exit) => myself.stop(None),
            (State::Unloaded, _) => {}
            // Its tree settled during the activation. A restart would make the tree's next task wait for a backoff.
            (State::NotLoaded, Message::Hint(hint))
                if tree.lost.is_cancelled() && *unload_cause == UnloadCause::Unknown =>
            {
                *state = self.unload(myself);
                runtime.router.deliver(tree.id, *id, hint);
            }
            _ if tree.lost.is_cancelled() => return Err(SessionError::Stale),
            (State::NotLoaded, Message::Hint(hint)) => {
                match Box::pin(Session::load(Arc::clone(&self.0), myself.clone())).await? {
                    Some((mut session, input)) => {
                        session.handle_hint(hint).await?;
                        session.step(&input).await?;
                        *state = State::Live(session);
                    }
                    None => *state = self.unload(myself),
                }
            }
            (State::Live(session), Message::Hint(hint)) => {
                session.handle_hint(hint).await?;
                session.step(&Input::Changed).await?;
            }
            (State::Live(session), Message::Report(report)) => session.handle_report(report).await?,
            (State::Live(session), Message::Evict) if session.is_resting() => *state = self.unload(myself),
            (State::NotLoaded | State::Live(_), _) => {}
        }
        if let State::Live(session) = state {
            session.serve_merge_queue().await?;
            if session.runs_worker() {
                Box::pin(session.take_operations()).await?;
                Box::pin(session.take_spawns()).await?;
            }
            if session.is_done() {
                *state = self.unload(myself);
            } else {
                runtime.router.directory.set_resting(*id, session.is_resting());
            }
        }
        Ok(())
    }

    /// Unlists the session, and stops the actor once it has forwarded what is in its mailbox. It writes no more, so
    /// the next activation need not wait for that.
    fn unload(&self, myself: &ActorRef<Message>) -> State {
        self.0.runtime.router.directory.remove(self.0.session);
        let _ = myself.cast(Message::Exit);
        State::Unloaded
    }
}
