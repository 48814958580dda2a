//! The root actor: it brings sessions into memory, restarts what fails, and shuts down.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::journal::Journal;
use super::lane::Lane;
use super::session::{self, Activation, Exit, Hint, SessionActor};
use super::{Life, Runtime, Services};
use crate::machine::UnloadCause;
use crate::store::StoreError;
use crate::text::clip;
use crate::{Error, SessionId};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
const MAX_CAUSE_BYTES: usize = 2_000;
/// A session that fails so often in a row without storing anything cannot count its own attempts.
const MAX_FRUITLESS_STARTS: u32 = 10;
/// More restarts of the Journal, lanes and pools than this within the period stop the supervisor.
const MAX_SERVICE_RESTARTS: usize = 5;
const SERVICE_RESTART_PERIOD: Duration = Duration::from_secs(60);

pub(super) enum Message {
    /// A hint found its session out of memory.
    Activate {
        tree: SessionId,
        session: SessionId,
        hint: Hint,
    },
    /// A failed session's calls have ended, and its backoff is over.
    Restart {
        tree: SessionId,
        session: SessionId,
        failures: Failures,
    },
    /// Start polling and sweeping.
    Watch,
    Shutdown,
}

/// How the earlier activations of a session went.
#[derive(Default)]
pub(super) struct Failures {
    in_all: u32,
    fruitless: u32,
    unload_cause: UnloadCause,
}

struct Supervisor(Arc<Runtime>);

#[derive(Default)]
struct State {
    sessions: HashMap<ActorId, (Arc<Activation>, Failures)>,
    watchers: Vec<AbortOnDropHandle<()>>,
    service_restarts: VecDeque<Instant>,
}

pub(super) async fn start(runtime: &Arc<Runtime>) -> Result<(), Error> {
    let internal = |error: SpawnErr| Error::Internal(error.to_string());
    let (supervisor, _) = Actor::spawn(None, Supervisor(Arc::clone(runtime)), ()).await.map_err(internal)?;
    let supervisor = runtime.supervisor.get_or_init(|| supervisor);
    start_services(runtime, supervisor).await.map_err(internal)
}

async fn start_services(runtime: &Arc<Runtime>, supervisor: &ActorRef<Message>) -> Result<(), SpawnErr> {
    let (journal, _) = supervisor.spawn_linked(None, Journal(Arc::clone(runtime)), ()).await?;
    let mut lanes = Vec::new();
    for (place, width) in runtime.catalog.lanes.values().enumerate() {
        lanes.push(
            supervisor.spawn_linked(None, Lane { runtime: Arc::clone(runtime), place }, *width).await?.0,
        );
    }
    *runtime.services.write() = Services { journal: Some(journal), lanes, pools: HashMap::new() };
    // Through the mailbox, so that slots of the old lanes are discarded before any tree is back.
    runtime.tell_supervisor(Message::Watch);
    Ok(())
}

#[cfg_attr(feature = "ractor-async-trait", ractor::async_trait)]
impl Actor for Supervisor {
    type Msg = Message;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Message>, (): ()) -> Result<State, ActorProcessingErr> {
        Ok(State::default())
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Activate { tree, session, hint } => {
                if let Err(hint) = self.0.directory.cast(session, hint) {
                    self.activate(&myself, state, (tree, session), hint, Failures::default()).await;
                }
            }
            Message::Restart { tree, session, failures } => {
                if self.0.directory.free_place(session) {
                    self.activate(&myself, state, (tree, session), Hint::Wake, failures).await;
                }
            }
            Message::Watch => {
                let watchers = [
                    tokio::spawn(Arc::clone(&self.0).keep_polling()),
                    tokio::spawn(Arc::clone(&self.0).keep_sweeping()),
                    tokio::spawn(Arc::clone(&self.0).keep_lookout()),
                    tokio::spawn(Arc::clone(&self.0).keep_lease()),
                ];
                state.watchers = watchers.map(AbortOnDropHandle::new).into();
            }
            Message::Shutdown => self.shut_down(&myself, state).await,
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Message>,
        event: SupervisionEvent,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let (actor, error) = match event {
            SupervisionEvent::ActorTerminated(actor, ..) => (actor.get_id(), "it stopped".into()),
            SupervisionEvent::ActorFailed(actor, error) => (actor.get_id(), error),
            _ => return Ok(()),
        };
        if let Some((activation, failures)) = state.sessions.remove(&actor) {
            if self.0.directory.hold_place(activation.session, actor) {
                self.restart_session(activation, failures, &error);
            }
        } else if self.is_service(actor) && !self.0.is_stopping() {
            self.restart_services(&myself, state, &error).await;
        }
        Ok(())
    }
}

impl Supervisor {
    async fn activate(
        &self,
        myself: &ActorRef<Message>,
        state: &mut State,
        (tree, session): (SessionId, SessionId),
        hint: Hint,
        failures: Failures,
    ) {
        let runtime = &self.0;
        let Some(tree) = runtime.trees.get(&tree).map(|tree| Arc::clone(&tree)) else { return };
        if runtime.is_stopping() {
            return;
        }
        let activation =
            Arc::new(Activation::new(Arc::clone(runtime), tree, session, failures.unload_cause.clone()));
        match myself.spawn_linked(None, SessionActor(Arc::clone(&activation)), ()).await {
            Ok((actor, _)) => {
                state.sessions.insert(actor.get_id(), (activation, failures));
                // Listed first: the session may be done and unlist itself before the cast returns.
                runtime.directory.insert(session, actor.clone());
                let _ = actor.cast(session::Message::Hint(hint));
            }
            Err(error) => runtime.halt(Error::Internal(error.to_string())),
        }
    }

    /// The old calls end before the new session starts, so the two never run side by side.
    fn restart_session(&self, activation: Arc<Activation>, earlier: Failures, error: &ActorProcessingErr) {
        let (tree, session) = (activation.tree.id, activation.session);
        // To lose its tree is no failure of the session's.
        let earlier = if activation.tree.lost.is_cancelled() { Failures::default() } else { earlier };
        let is_blameless = matches!(error.downcast_ref(), Some(Exit::Reload));
        let fruitless =
            if activation.has_committed.load(Ordering::Relaxed) { 0 } else { earlier.fruitless + 1 };
        let cause = clip(&self.0.catalog.secrets.redacted(error.to_string()), MAX_CAUSE_BYTES);
        let unload_cause =
            if is_blameless { UnloadCause::Reloaded } else { UnloadCause::Panicked(cause.clone()) };
        let failures = Failures { in_all: earlier.in_all + 1, fruitless, unload_cause };
        if fruitless >= MAX_FRUITLESS_STARTS {
            return self.0.halt(Error::Internal(format!("session {session} cannot be started: {cause}")));
        }
        if !is_blameless && !self.0.is_stopping() {
            tracing::warn!(%session, cause, "restarting a session");
        }
        let backoff = crate::types::time::exponential_backoff(FIRST_BACKOFF, earlier.in_all, LONGEST_BACKOFF);
        tokio::spawn(async move {
            activation.end_calls().await;
            let runtime = Arc::downgrade(&activation.runtime);
            drop(activation);
            tokio::time::sleep(backoff).await;
            if let Some(runtime) = runtime.upgrade() {
                runtime.tell_supervisor(Message::Restart { tree, session, failures });
            }
        });
    }

    fn is_service(&self, actor: ActorId) -> bool {
        let Services { journal, lanes, pools } = &*self.0.services.read();
        let ids = journal.iter().map(|journal| journal.get_id());
        let ids = ids.chain(lanes.iter().map(|lane| lane.get_id()));
        ids.chain(pools.values().map(|pool| pool.get_id())).any(|id| id == actor)
    }

    /// Starts over as a new process would: the trees are released, and the sweep takes them back.
    async fn restart_services(
        &self,
        myself: &ActorRef<Message>,
        state: &mut State,
        error: &ActorProcessingErr,
    ) {
        let runtime = &self.0;
        let cause = runtime.catalog.secrets.redacted(error.to_string());
        state.service_restarts.retain(|at| at.elapsed() < SERVICE_RESTART_PERIOD);
        state.service_restarts.push_back(Instant::now());
        if state.service_restarts.len() > MAX_SERVICE_RESTARTS {
            return runtime.halt(Error::Internal(cause));
        }
        tracing::warn!(cause, "restarting the journal, lanes and key pools");
        self.tear_down(myself, state).await;
        match start_services(runtime, myself).await {
            Ok(()) => runtime.sweep_now.notify_one(),
            Err(error) => runtime.halt(Error::Internal(error.to_string())),
        }
    }

    /// Not a kill: each session cancels its calls, records those that finished, and leaves.
    async fn shut_down(&self, myself: &ActorRef<Message>, state: &mut State) {
        let runtime = &self.0;
        state.watchers.clear();
        let sessions = runtime.directory.actors();
        sessions.iter().for_each(|session| drop(session.cast(session::Message::Hint(Hint::Wake))));
        for session in sessions {
            let _ = session.wait(None).await;
        }
        runtime.drain_journal().await;
        self.tear_down(myself, state).await;
        runtime.life.send_replace(Life::Stopped);
        myself.stop(None);
    }

    /// A tree is released only once nothing of it runs, since another process may take it at once.
    async fn tear_down(&self, myself: &ActorRef<Message>, state: &mut State) {
        let runtime = &self.0;
        state.watchers.clear();
        state.sessions.clear();
        *runtime.services.write() = Services::default();
        let children = myself.get_children();
        children.iter().for_each(ractor::ActorCell::kill);
        for child in children {
            let _ = child.wait(None).await;
        }
        runtime.trees.iter().for_each(|tree| tree.lost.cancel());
        runtime.trees.clear();
        runtime.calls.close();
        runtime.calls.wait().await;
        runtime.calls.reopen();
        runtime.directory.clear();
        runtime.quarantine.clear();
        match runtime.store.release().await {
            // The lease runs out by itself.
            Ok(()) | Err(StoreError::Offline(_)) => {}
            Err(error) => runtime.halt(error.into()),
        }
    }
}
