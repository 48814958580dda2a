//! The root actor: it activates sessions, restarts what fails, and shuts everything down.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, ActorRuntime, SpawnErr, SupervisionEvent};
use tokio_util::task::AbortOnDropHandle;

use super::auth_pool::AuthPoolActor;
use super::background::start_loops;
use super::journal::JournalActor;
use super::lane::LaneActor;
use super::merge_queue::MergeQueueActor;
use super::restart_limit::RestartLimit;
use super::session::SessionActor;
use super::session::activation::{Activation, SessionError};
use crate::machine::UnloadCause;
use crate::runtime::components::Runtime;
use crate::runtime::mailbox::{self, Hint};
use crate::runtime::ownership::router::ActivationRequest;
use crate::store::StoreError;
use crate::text::clip;
use crate::types::time::exponential_backoff;
use crate::{Error, SessionId};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
const MAX_CAUSE_BYTES: usize = 2_000;
/// A session that fails this often in a row without a commit cannot count its own attempts, so the supervisor halts.
const MAX_FAILURES_WITHOUT_COMMIT: u32 = 10;

enum Message {
    Activate(ActivationRequest),
    /// A failed session's calls have ended, and its backoff is over.
    Restart {
        tree: SessionId,
        session: SessionId,
        failures: Failures,
    },
    StartLoops,
    Shutdown,
}

/// How the earlier activations of a session ended.
#[derive(Default)]
struct Failures {
    total: u32,
    without_commit: u32,
    unload_cause: UnloadCause,
}

struct SupervisorActor(Arc<Runtime>);

#[derive(Default)]
struct State {
    sessions: HashMap<ActorId, (Arc<Activation>, Failures)>,
    loops: Vec<AbortOnDropHandle<()>>,
    service_restarts: RestartLimit,
}

/// Starts the actors, which run until the lifecycle begins to shut down.
pub(crate) async fn start(runtime: &Arc<Runtime>) -> Result<(), Error> {
    let internal = |error: SpawnErr| Error::Internal(error.to_string());
    let (supervisor, _) =
        Actor::spawn(None, SupervisorActor(Arc::clone(runtime)), ()).await.map_err(internal)?;
    let actor = supervisor.clone();
    runtime.router.connect(move |request| drop(actor.cast(Message::Activate(request))));
    start_services(runtime, &supervisor).await.map_err(internal)?;
    let lifecycle = Arc::clone(&runtime.lifecycle);
    tokio::spawn(async move {
        lifecycle.stopping().await;
        let _ = supervisor.cast(Message::Shutdown);
    });
    Ok(())
}

async fn start_services(runtime: &Runtime, supervisor: &ActorRef<Message>) -> Result<(), SpawnErr> {
    let journal = JournalActor {
        store: runtime.store.clone(),
        lifecycle: runtime.lifecycle.clone(),
        model_calls: runtime.journal.model_calls.clone(),
    };
    let (journal, _) = supervisor.spawn_linked(None, journal, ()).await?;
    let mut lanes = Vec::new();
    for gauge in &runtime.lanes.gauges {
        let lane = LaneActor {
            gauge: gauge.clone(),
            lifecycle: runtime.lifecycle.clone(),
            router: runtime.router.clone(),
            sweep_signal: runtime.sweep_signal.clone(),
        };
        lanes.push(supervisor.spawn_linked(None, lane, ()).await?.0);
    }
    runtime.lanes.connect(lanes);

    let parent = supervisor.get_cell();
    let store = runtime.store.clone();
    let journal_client = runtime.journal.clone();
    runtime.key_pools.connect(Box::new(move |name| {
        let pool = AuthPoolActor { name: name.into(), store: store.clone(), journal: journal_client.clone() };
        Some(ActorRuntime::spawn_linked_instant(None, pool, (), parent.clone()).ok()?.0)
    }));

    connect_merge_queues(runtime, supervisor);

    // The Journal comes last, because the first write may ask for a slot.
    runtime.journal.connect(journal);
    // This goes through the mailbox, so that slots of the old lanes are discarded before any tree is back.
    let _ = supervisor.cast(Message::StartLoops);
    Ok(())
}

fn connect_merge_queues(runtime: &Runtime, supervisor: &ActorRef<Message>) {
    let Some(targets) = runtime.catalog.merge_targets.clone() else { return };
    let parent = supervisor.get_cell();
    let template = MergeQueueActor {
        target: String::new(),
        gathering_time: targets.gathering_time(),
        patience: targets.patience(),
        targets,
        catalog: runtime.catalog.clone(),
        lifecycle: runtime.lifecycle.clone(),
        router: runtime.router.clone(),
        queues: runtime.merge_queues.clone(),
        calls: runtime.calls.clone(),
    };
    runtime.merge_queues.connect(Box::new(move |target| {
        let queue = MergeQueueActor { target: target.into(), ..template.clone() };
        Some(ActorRuntime::spawn_linked_instant(None, queue, (), parent.clone()).ok()?.0)
    }));
}

#[cfg_attr(feature = "ractor-async-trait", ractor::async_trait)]
impl Actor for SupervisorActor {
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
        let directory = &self.0.router.directory;
        match message {
            Message::Activate(request) => {
                // An earlier request may have activated the session already.
                if let Err(hint) = directory.cast(request.session, request.hint) {
                    self.activate(&myself, state, ActivationRequest { hint, ..request }, Failures::default())
                        .await;
                }
            }
            Message::Restart { tree, session, failures } => {
                if directory.end_restart(session) {
                    let request = ActivationRequest { tree, session, hint: Hint::Wake };
                    self.activate(&myself, state, request, failures).await;
                }
            }
            Message::StartLoops => state.loops = start_loops(&self.0),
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
            if self.0.router.directory.begin_restart(activation.session, actor) {
                self.restart_session(myself, activation, failures, &error);
            }
        } else if self.is_service(actor) && !self.0.lifecycle.is_stopping() {
            self.restart_services(&myself, state, &error).await;
        }
        Ok(())
    }
}

impl SupervisorActor {
    async fn activate(
        &self,
        myself: &ActorRef<Message>,
        state: &mut State,
        ActivationRequest { tree, session, hint }: ActivationRequest,
        failures: Failures,
    ) {
        let runtime = &self.0;
        let Some(tree) = runtime.trees.get(tree) else { return };
        if runtime.lifecycle.is_stopping() {
            return;
        }
        let activation =
            Arc::new(Activation::new(Arc::clone(runtime), tree, session, failures.unload_cause.clone()));
        match myself.spawn_linked(None, SessionActor(Arc::clone(&activation)), ()).await {
            Ok((actor, _)) => {
                state.sessions.insert(actor.get_id(), (activation, failures));
                // The session is listed first, since it may finish and unlist itself before the cast returns.
                runtime.router.directory.insert(session, actor.clone());
                let _ = actor.cast(mailbox::Message::Hint(hint));
            }
            Err(error) => runtime.lifecycle.halt(Error::Internal(error.to_string())),
        }
    }

    /// The old calls end before the new activation starts, so the two never run side by side.
    fn restart_session(
        &self,
        myself: ActorRef<Message>,
        activation: Arc<Activation>,
        earlier: Failures,
        error: &ActorProcessingErr,
    ) {
        let Runtime { catalog, lifecycle, .. } = &*self.0;
        let tree = activation.tree.id;
        let session = activation.session;
        // Losing its tree does not count against a session.
        let earlier = if activation.tree.lost.is_cancelled() { Failures::default() } else { earlier };
        let is_reload = matches!(error.downcast_ref(), Some(SessionError::Stale));
        let cause = clip(&catalog.secrets.redacted(error.to_string()), MAX_CAUSE_BYTES);
        let has_committed = activation.has_committed.load(Ordering::Relaxed);
        let unload_cause =
            if is_reload { UnloadCause::Reloaded } else { UnloadCause::Panicked(cause.clone()) };
        let without_commit = if has_committed { 0 } else { earlier.without_commit + 1 };
        let failures = Failures { total: earlier.total + 1, without_commit, unload_cause };
        if failures.without_commit >= MAX_FAILURES_WITHOUT_COMMIT {
            return lifecycle.halt(Error::Internal(format!("session {session} cannot be started: {cause}")));
        }
        if !is_reload && !lifecycle.is_stopping() {
            tracing::warn!(%session, cause, "restarting a session");
        }
        let backoff = exponential_backoff(FIRST_BACKOFF, earlier.total, MAX_BACKOFF);
        tokio::spawn(async move {
            activation.end_calls().await;
            // The backoff must not keep the runtime, and so the store, alive after a shutdown.
            drop(activation);
            tokio::time::sleep(backoff).await;
            let _ = myself.cast(Message::Restart { tree, session, failures });
        });
    }

    /// Actors from before the last restart do not count.
    fn is_service(&self, actor: ActorId) -> bool {
        self.0.journal.is_actor(actor)
            || self.0.lanes.has_actor(actor)
            || self.0.key_pools.has_actor(actor)
            || self.0.merge_queues.has_actor(actor)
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
        if !state.service_restarts.try_restart() {
            return runtime.lifecycle.halt(Error::Internal(cause));
        }
        tracing::warn!(cause, "restarting the journal, lanes, key pools and merge queues");
        self.tear_down(myself, state).await;
        match start_services(runtime, myself).await {
            Ok(()) => runtime.sweep_signal.wake(),
            Err(error) => runtime.lifecycle.halt(Error::Internal(error.to_string())),
        }
    }

    /// Kills no session: each cancels its calls, records those that finished, and unloads.
    async fn shut_down(&self, myself: &ActorRef<Message>, state: &mut State) {
        let runtime = &self.0;
        state.loops.clear();
        let sessions = runtime.router.directory.actors();
        for session in &sessions {
            let _ = session.cast(mailbox::Message::Hint(Hint::Wake));
        }
        for session in sessions {
            let _ = session.wait(None).await;
        }
        runtime.merge_queues.stop().await;
        runtime.journal.drain().await;
        self.tear_down(myself, state).await;
        runtime.lifecycle.finish_shutdown();
        myself.stop(None);
    }

    /// A tree is released only once nothing of it runs, since another process may take it at once.
    async fn tear_down(&self, myself: &ActorRef<Message>, state: &mut State) {
        let runtime = &self.0;
        state.loops.clear();
        state.sessions.clear();
        runtime.journal.disconnect();
        runtime.lanes.disconnect();
        runtime.key_pools.disconnect();
        runtime.merge_queues.disconnect();
        let children = myself.get_children();
        for child in &children {
            child.kill();
        }
        for child in children {
            let _ = child.wait(None).await;
        }
        runtime.trees.clear();
        runtime.calls.close();
        runtime.calls.wait().await;
        runtime.calls.reopen();
        runtime.router.directory.clear();
        runtime.quarantine.clear();
        match runtime.store.release().await {
            // If the store is offline, the lease expires by itself.
            Ok(()) | Err(StoreError::Offline(_)) => {}
            Err(error) => runtime.lifecycle.halt(error.into()),
        }
    }
}
