//! A circuit breaker for each of one provider's keys and models.
//!
//! A key that fails cools down, for longer each time, and comes back through a single probe call. A model whose
//! server fails is skipped in the same way, and its keys are not blamed. A session with no alternative may ask for a
//! key as a last resort, and then waits much less.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::runtime::retrying_store::RetryingStore;
use crate::runtime::services::journal::Journal;
use crate::runtime::services::key_health::{self, ModelOutage, note_name};
use crate::runtime::services::key_pools::{
    KeyLease, KeyReport, KeyRequest, LeaseState, Message, Unavailable,
};
use crate::runtime::writes::encode;
use crate::store::Write;
use crate::types::time::ClockReading;
use crate::{ErrorClass, Key, KeyHealth, KeyRest, SessionId, Timestamp};

/// A model that answered another session within this time is assumed to be up.
const RECENT_ANSWER: Duration = Duration::from_secs(30);
/// How often the health that other processes have stored is read again.
const REFRESH_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct AuthPoolActor {
    pub(super) name: String,
    pub(super) store: Arc<RetryingStore>,
    pub(super) journal: Arc<Journal>,
}

#[derive(Default)]
pub(super) struct State {
    keys_by_fingerprint: HashMap<String, KeyState>,
    models: HashMap<String, ModelState>,
    refreshed_at: Option<Instant>,
    /// The clock as it was at the last message.
    clock: ClockReading,
}

#[derive(Default)]
struct KeyState {
    health: KeyHealth,
    last_read_note: String,
    was_read: bool,
    /// The probe in flight for each model. Dropping its sender wakes those who wait for it.
    probes: HashMap<String, watch::Sender<()>>,
}

#[derive(Default)]
struct ModelState {
    outage: ModelOutage,
    is_probed: bool,
    /// The last answers to two different sessions, latest first.
    answered: [Option<(SessionId, Timestamp)>; 2],
}

#[cfg_attr(feature = "ractor-async-trait", ractor::async_trait)]
impl Actor for AuthPoolActor {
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
        state.adjust_to_clock();
        match message {
            Message::Lease(request, reply) => {
                self.refresh(&request.keys, state).await;
                let _ = reply.send(state.lease(myself, request, Timestamp::now()));
            }
            Message::Confirm(lease) => self.update_key(state, &lease, &KeyReport::Answered),
            Message::Return(lease, report) => {
                self.update_key(state, &lease, &report);
                state.models.entry(lease.model.clone()).or_default().update(
                    &lease,
                    &report,
                    Timestamp::now(),
                );
            }
        }
        Ok(())
    }
}

impl AuthPoolActor {
    /// Takes in only the notes that have changed. An unchanged one may be older than what this pool knows.
    async fn refresh(&self, keys: &[Key], state: &mut State) {
        let is_fresh = state.refreshed_at.is_some_and(|at| at.elapsed() < REFRESH_INTERVAL);
        if is_fresh && keys.iter().all(|key| state.keys_by_fingerprint.contains_key(&key.fingerprint)) {
            return;
        }
        let notes = self.store.notes(key_health::NOTE_PREFIX).await.unwrap_or_else(|error| {
            self.store.report_read_failure(error);
            Vec::new()
        });
        let notes: HashMap<_, _> = notes.into_iter().collect();
        state.refreshed_at = Some(Instant::now());
        for key in keys {
            state.keys_by_fingerprint.entry(key.fingerprint.clone()).or_default();
        }
        for (fingerprint, key) in &mut state.keys_by_fingerprint {
            if let Some(note) = notes.get(&note_name(&self.name, fingerprint))
                && *note != key.last_read_note
            {
                key.health = key_health::decode(note);
                key.last_read_note.clone_from(note);
                // Whoever restarted the process may have fixed the account first, so a refused key gets one try.
                let rests = key.health.refusal.iter_mut().chain(key.health.limits.values_mut());
                for refusal in rests.filter(|rest| !key.was_read && rest.class != ErrorClass::RateLimit) {
                    refusal.last_resort_at = Timestamp::default();
                }
            }
            key.was_read = true;
        }
    }

    fn update_key(&self, state: &mut State, lease: &LeaseState, report: &KeyReport) {
        let key = state.keys_by_fingerprint.entry(lease.fingerprint.clone()).or_default();
        if lease.probes_key {
            key.probes.remove(&lease.model);
        }
        let has_changed = match report {
            KeyReport::Answered => key.health.record_success(&lease.model, lease.key_failures),
            KeyReport::KeyFailed(error) => {
                key.health.record_failure(&lease.model, lease.key_failures, error, Timestamp::now())
            }
            KeyReport::None | KeyReport::ModelDown => false,
        };
        if has_changed && let Ok(body) = encode(&key.health) {
            let name = note_name(&self.name, &lease.fingerprint);
            drop(self.journal.send(Write::Note { name, body }));
        }
    }
}

impl State {
    /// A cooldown keeps its length when the clock is set back.
    fn adjust_to_clock(&mut self) {
        if let Some(span) = self.clock.set_back_since() {
            for key in self.keys_by_fingerprint.values_mut() {
                for rest in key.health.refusal.iter_mut().chain(key.health.limits.values_mut()) {
                    rest.until = rest.until.earlier_by(span);
                    rest.last_resort_at = rest.last_resort_at.earlier_by(span);
                }
            }
            for model in self.models.values_mut() {
                model.outage.until = model.outage.until.earlier_by(span);
            }
        }
        self.clock = ClockReading::now();
    }

    fn lease(
        &mut self,
        pool: ActorRef<Message>,
        request: KeyRequest,
        now: Timestamp,
    ) -> Result<KeyLease, Unavailable> {
        let KeyRequest { session, model: name, keys, preferred, is_last_resort } = request;
        let model = self.models.entry(name.clone()).or_default();
        let mut unavailable = Unavailable::default();
        if !is_last_resort && (model.outage.until > now || model.is_probed) {
            return Err(unavailable);
        }
        let others = (0..keys.len()).filter(|index| Some(*index) != preferred);
        for index in preferred.into_iter().chain(others) {
            let fingerprint = &keys[index].fingerprint;
            let key = self.keys_by_fingerprint.entry(fingerprint.clone()).or_default();
            let ready_at = key.health.ready_at(&name, is_last_resort);
            if let Some(probe) = key.probes.get(&name) {
                unavailable.probes.push(probe.subscribe());
            } else if ready_at.is_none_or(|at| at <= now) {
                let lease = LeaseState {
                    session,
                    fingerprint: fingerprint.clone(),
                    key_failures: key.health.failure_counts(&name),
                    model_failures: model.outage.failures,
                    probes_key: ready_at.is_some(),
                    probes_model: model.outage.failures > 0 && !is_last_resort,
                    model: name,
                };
                if lease.probes_key {
                    key.probes.insert(lease.model.clone(), watch::Sender::new(()));
                }
                model.is_probed |= lease.probes_model;
                return Ok(KeyLease::new(pool, lease, index, model.serves_others_than(session, now)));
            } else if let Some(refusal) = key.health.refusal_for(&name) {
                unavailable.refusals.push(describe_refusal(&keys[index], refusal));
            } else {
                unavailable.until = unavailable.until.into_iter().chain(ready_at).min();
            }
        }
        Err(unavailable)
    }
}

fn describe_refusal(key: &Key, KeyRest { class, message, .. }: &KeyRest) -> String {
    match key.name() {
        "" => format!("({class}): {message}"),
        name => format!("key {name} ({class}): {message}"),
    }
}

impl ModelState {
    fn serves_others_than(&self, session: SessionId, now: Timestamp) -> bool {
        self.answered.iter().flatten().any(|(other, at)| *other != session && now.since(*at) < RECENT_ANSWER)
    }

    fn update(&mut self, lease: &LeaseState, report: &KeyReport, now: Timestamp) {
        if lease.probes_model {
            self.is_probed = false;
        }
        match report {
            KeyReport::Answered => {
                self.outage = ModelOutage::default();
                if self.answered[0].is_some_and(|(session, _)| session != lease.session) {
                    self.answered[1] = self.answered[0];
                }
                self.answered[0] = Some((lease.session, now));
            }
            KeyReport::ModelDown if self.outage.failures == lease.model_failures => {
                self.outage.record_failure(now)
            }
            _ => {}
        }
    }
}
