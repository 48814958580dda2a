//! The client of the AuthPool actors, which lease API keys. A pool's actor starts on first use.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;
use ractor::{ActorId, ActorRef};
use tokio::sync::{oneshot, watch};

use super::key_health::FailureCounts;
use crate::{Key, Model, ModelError, SessionId, Timestamp};

pub(crate) enum Message {
    Lease(KeyRequest, oneshot::Sender<Result<KeyLease, Unavailable>>),
    /// The reply to a probe has begun, so the key works.
    Confirm(LeaseState),
    Return(LeaseState, KeyReport),
}

pub(crate) struct KeyRequest {
    pub(crate) session: SessionId,
    pub(crate) model: String,
    /// This is never empty. See [`KeyPools::keys_of`].
    pub(crate) keys: Arc<[Key]>,
    /// The index of the key to try first.
    pub(crate) preferred: Option<usize>,
    /// The session has no healthy alternative, so it accepts a key or a model that is cooling down.
    pub(crate) is_last_resort: bool,
}

/// The health of a key and its model when the key was leased. A report counts only if that is unchanged, so calls
/// that were in flight together count as one failure.
#[derive(Clone)]
pub(crate) struct LeaseState {
    pub(crate) session: SessionId,
    pub(crate) model: String,
    pub(crate) fingerprint: String,
    pub(crate) key_failures: FailureCounts,
    pub(crate) model_failures: u32,
    pub(crate) probes_key: bool,
    pub(crate) probes_model: bool,
}

/// What a call showed about its key and its model.
#[derive(Default)]
pub(crate) enum KeyReport {
    #[default]
    None,
    Answered,
    KeyFailed(ModelError),
    ModelDown,
}

/// The use of one key for one call. Dropping it sends its report to the pool.
pub(crate) struct KeyLease {
    pool: ActorRef<Message>,
    state: LeaseState,
    is_confirmed: AtomicBool,
    pub(crate) key_index: usize,
    /// Whether the model has recently answered another session.
    pub(crate) serves_others: bool,
    pub(crate) report: KeyReport,
}

/// Why no key can be leased now.
#[derive(Default)]
pub(crate) struct Unavailable {
    /// When the first rate-limited key may be tried.
    pub(crate) until: Option<Timestamp>,
    /// Each channel closes when a probe in flight has its answer.
    pub(crate) probes: Vec<watch::Receiver<()>>,
    /// Why the provider refused each key that it refused.
    pub(crate) refusals: Vec<String>,
}

impl KeyLease {
    pub(crate) fn new(
        pool: ActorRef<Message>,
        state: LeaseState,
        key_index: usize,
        serves_others: bool,
    ) -> Self {
        Self { pool, state, is_confirmed: false.into(), key_index, serves_others, report: KeyReport::None }
    }

    pub(crate) fn model_was_down(&self) -> bool {
        self.state.model_failures > 0
    }

    /// Ends a probe as soon as its reply begins, so that others need not wait for all of it.
    pub(crate) fn confirm(&self) {
        if self.state.probes_key && !self.is_confirmed.swap(true, Ordering::Relaxed) {
            let _ = self.pool.cast(Message::Confirm(self.state.clone()));
        }
    }
}

impl Drop for KeyLease {
    fn drop(&mut self) {
        let mut state = self.state.clone();
        if *self.is_confirmed.get_mut() {
            state.probes_key = false;
            state.key_failures = FailureCounts::default();
        }
        let _ = self.pool.cast(Message::Return(state, std::mem::take(&mut self.report)));
    }
}

/// Starts the actor of the pool with a given name.
type SpawnPool = Box<dyn Fn(&str) -> Option<ActorRef<Message>> + Send + Sync>;

struct Connection {
    spawn: SpawnPool,
    actors: HashMap<String, ActorRef<Message>>,
}

pub(crate) struct KeyPools {
    connection: RwLock<Option<Connection>>,
    blank_key: Arc<[Key]>,
}

impl Default for KeyPools {
    fn default() -> Self {
        Self { connection: RwLock::default(), blank_key: [Key::from("")].into() }
    }
}

impl KeyPools {
    pub(crate) fn connect(&self, spawn: SpawnPool) {
        *self.connection.write() = Some(Connection { spawn, actors: HashMap::new() });
    }

    /// No pool starts after this returns.
    pub(crate) fn disconnect(&self) {
        *self.connection.write() = None;
    }

    pub(crate) fn has_actor(&self, id: ActorId) -> bool {
        self.connection
            .read()
            .as_ref()
            .is_some_and(|pools| pools.actors.values().any(|actor| actor.get_id() == id))
    }

    /// A model without keys gets one blank key, so that its rate limits are waited out too.
    pub(crate) fn keys_of(&self, model: &dyn Model) -> Arc<[Key]> {
        let keys = model.keys().map(|keys| &keys.keys).filter(|keys| !keys.is_empty());
        Arc::clone(keys.unwrap_or(&self.blank_key))
    }

    /// Returns `None` if the pool is gone, because the supervisor is stopping or restarting.
    pub(crate) async fn lease(
        &self,
        pool: &str,
        request: KeyRequest,
    ) -> Option<Result<KeyLease, Unavailable>> {
        let (reply, result) = oneshot::channel();
        let _ = self.actor(pool)?.cast(Message::Lease(request, reply));
        result.await.ok()
    }

    fn actor(&self, name: &str) -> Option<ActorRef<Message>> {
        if let Some(actor) = self.connection.read().as_ref()?.actors.get(name) {
            return Some(actor.clone());
        }
        let mut connection = self.connection.write();
        let Connection { spawn, actors } = connection.as_mut()?;
        if !actors.contains_key(name) {
            actors.insert(name.into(), spawn(name)?);
        }
        actors.get(name).cloned()
    }
}
