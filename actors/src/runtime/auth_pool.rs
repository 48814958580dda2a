//! The health of one provider's keys and models: a circuit breaker for each.
//!
//! A key that fails rests, for longer each time, and comes back through a single call. A model whose
//! server fails is passed over in the same way, and its keys are not blamed. Resting is a preference:
//! a session that has nothing else may insist, and then waits much less.

mod health;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ractor::{Actor, ActorProcessingErr, ActorRef, ActorRuntime};
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use self::health::{Outage, Strikes};
use super::journal::Sequel;
use super::{Runtime, encode};
use crate::store::{StoreError, Write};
use crate::types::time::ClockReading;
use crate::{Key, KeyHealth, Keys, ModelError, SessionId, Timestamp};

/// A model that answered another session within this time is taken to be up.
const LATELY: Duration = Duration::from_secs(30);

/// How old its knowledge of what other processes have found may be.
const REFRESH: Duration = Duration::from_millis(100);
const NOTE_PREFIX: &str = "key ";

pub(super) enum Message {
    Lease(Wish, oneshot::Sender<Result<LentKey, Unavailable>>),
    /// The reply to a probe has begun, so the key works.
    Confirm(Loan),
    Return(Loan, KeyReport),
}

pub(super) struct Wish {
    pub(super) session: SessionId,
    pub(super) model: String,
    /// Never empty: a model without keys has one blank one, so that its limits are waited out too.
    pub(super) keys: Arc<[Key]>,
    pub(super) preferred: Option<usize>,
    pub(super) insists: bool,
}

/// How things stood when a key was lent. A verdict counts only if they still stand so: calls that
/// were in flight together fail as one.
#[derive(Clone)]
pub(super) struct Loan {
    session: SessionId,
    model: String,
    fingerprint: String,
    strikes: Strikes,
    outages: u32,
    probes_key: bool,
    probes_model: bool,
}

#[derive(Default)]
pub(super) enum KeyReport {
    #[default]
    None,
    Answered,
    KeyFailed(ModelError),
    ModelDown,
}

/// The use of one key for one call. It goes back to the pool when dropped.
pub(super) struct LentKey {
    pool: ActorRef<Message>,
    loan: Loan,
    is_confirmed: AtomicBool,
    pub(super) key: usize,
    pub(super) serves_others: bool,
    pub(super) verdict: KeyReport,
}

/// Why no key can be lent now.
#[derive(Default)]
pub(super) struct Unavailable {
    /// When the first rate-limited key may be tried.
    pub(super) until: Option<Timestamp>,
    /// Each closes when a probe that is under way has its answer.
    pub(super) probes: Vec<watch::Receiver<()>>,
    pub(super) refusals: Vec<String>,
}

impl LentKey {
    pub(super) fn was_down(&self) -> bool {
        self.loan.outages > 0
    }

    pub(super) fn confirm(&self) {
        if self.loan.probes_key && !self.is_confirmed.swap(true, Ordering::Relaxed) {
            let _ = self.pool.cast(Message::Confirm(self.loan.clone()));
        }
    }
}

impl Drop for LentKey {
    fn drop(&mut self) {
        let mut loan = self.loan.clone();
        if *self.is_confirmed.get_mut() {
            (loan.probes_key, loan.strikes) = (false, Strikes::default());
        }
        let _ = self.pool.cast(Message::Return(loan, std::mem::take(&mut self.verdict)));
    }
}

impl Runtime {
    /// `None` if the pool is gone, because the supervisor is stopping or restarting.
    pub(super) async fn lease_key(
        self: &Arc<Self>,
        pool: &str,
        wish: Wish,
    ) -> Option<Result<LentKey, Unavailable>> {
        let (reply, answer) = oneshot::channel();
        let _ = self.pool(pool)?.cast(Message::Lease(wish, reply));
        answer.await.ok()
    }

    fn pool(self: &Arc<Self>, name: &str) -> Option<ActorRef<Message>> {
        if let Some(pool) = self.services.read().pools.get(name) {
            return Some(pool.clone());
        }
        let services = &mut *self.services.write();
        if services.journal.is_some() && !services.pools.contains_key(name) {
            let pool = AuthPool { runtime: Arc::clone(self), name: name.into() };
            let (pool, _) =
                ActorRuntime::spawn_linked_instant(None, pool, (), self.supervisor.get()?.get_cell()).ok()?;
            services.pools.insert(name.into(), pool);
        }
        services.pools.get(name).cloned()
    }

    pub(crate) async fn key_health(&self, keys: &Keys, key: &Key) -> Result<KeyHealth, StoreError> {
        let note = self.store.note(&note_name(&keys.pool, &key.fingerprint)).await?;
        Ok(note.as_deref().map(read_health).unwrap_or_default())
    }
}

/// Health is advice: where it cannot be parsed, the key starts afresh.
fn read_health(note: &str) -> KeyHealth {
    serde_json::from_str(note).unwrap_or_default()
}

fn note_name(pool: &str, fingerprint: &str) -> String {
    format!("{NOTE_PREFIX}{fingerprint} of {pool}")
}

struct AuthPool {
    runtime: Arc<Runtime>,
    name: String,
}

#[derive(Default)]
struct State {
    /// By fingerprint.
    keys: HashMap<String, KeyState>,
    models: HashMap<String, ModelState>,
    read_at: Option<Instant>,
    /// As of its last message.
    clock: ClockReading,
}

#[derive(Default)]
struct KeyState {
    health: KeyHealth,
    /// Its note, as last read.
    stored: String,
    was_read: bool,
    /// By model.
    probes: HashMap<String, watch::Sender<()>>,
}

#[derive(Default)]
struct ModelState {
    outage: Outage,
    is_probed: bool,
    /// The last answers to two different sessions, latest first.
    answered: [Option<(SessionId, Timestamp)>; 2],
}

#[cfg_attr(feature = "ractor-async-trait", ractor::async_trait)]
impl Actor for AuthPool {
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
        state.follow_clock();
        match message {
            Message::Lease(wish, reply) => {
                self.load(&wish.keys, state).await;
                let _ = reply.send(state.lend(myself, wish, Timestamp::now()));
            }
            Message::Confirm(loan) => self.judge_key(state, &loan, &KeyReport::Answered),
            Message::Return(loan, verdict) => {
                self.judge_key(state, &loan, &verdict);
                state.models.entry(loan.model.clone()).or_default().judge(&loan, &verdict, Timestamp::now());
            }
        }
        Ok(())
    }
}

impl AuthPool {
    /// Other processes' news of a key is taken as it comes. What is stored and unchanged may be older than our own.
    async fn load(&self, keys: &[Key], state: &mut State) {
        let is_fresh = state.read_at.is_some_and(|at| at.elapsed() < REFRESH);
        if is_fresh && keys.iter().all(|key| state.keys.contains_key(&key.fingerprint)) {
            return;
        }
        let notes = self.runtime.store.notes(NOTE_PREFIX).await;
        let notes: HashMap<_, _> =
            notes.map_err(|error| self.runtime.note_read_failure(error)).into_iter().flatten().collect();
        state.read_at = Some(Instant::now());
        for key in keys {
            state.keys.entry(key.fingerprint.clone()).or_default();
        }
        for (fingerprint, key) in &mut state.keys {
            let is_first = !std::mem::replace(&mut key.was_read, true);
            if let Some(note) =
                notes.get(&note_name(&self.name, fingerprint)).filter(|note| **note != key.stored)
            {
                (key.health, key.stored) = (read_health(note), note.clone());
                // Whoever starts us again may well have paid the bill first.
                let refusal = key.health.refusal.iter_mut().filter(|_| is_first);
                refusal.for_each(|refusal| refusal.last_resort_at = Timestamp::default());
            }
        }
    }

    fn judge_key(&self, state: &mut State, loan: &Loan, verdict: &KeyReport) {
        let key = state.keys.entry(loan.fingerprint.clone()).or_default();
        if loan.probes_key {
            key.probes.remove(&loan.model);
        }
        let has_changed = match verdict {
            KeyReport::Answered => key.health.recover(&loan.model, loan.strikes),
            KeyReport::KeyFailed(error) => {
                key.health.strike(&loan.model, loan.strikes, error, Timestamp::now())
            }
            KeyReport::None | KeyReport::ModelDown => false,
        };
        if has_changed && let Ok(body) = encode(&key.health) {
            let name = note_name(&self.name, &loan.fingerprint);
            drop(self.runtime.send_to_journal(Write::Note { name, body }, Sequel::None));
        }
    }
}

impl State {
    /// A rest keeps its length when the clock is set back.
    fn follow_clock(&mut self) {
        if let Some(span) = self.clock.set_back_since() {
            for key in self.keys.values_mut() {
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

    fn lend(&mut self, pool: ActorRef<Message>, wish: Wish, now: Timestamp) -> Result<LentKey, Unavailable> {
        let Wish { session, model: name, keys, preferred, insists } = wish;
        let model = self.models.entry(name.clone()).or_default();
        let mut unavailable = Unavailable::default();
        if !insists && (model.outage.until > now || model.is_probed) {
            return Err(unavailable);
        }
        let others = (0..keys.len()).filter(|index| Some(*index) != preferred);
        for index in preferred.into_iter().chain(others) {
            let fingerprint = &keys[index].fingerprint;
            let key = self.keys.entry(fingerprint.clone()).or_default();
            let ready_at = key.health.ready_at(&name, insists);
            if let Some(probe) = key.probes.get(&name) {
                unavailable.probes.push(probe.subscribe());
            } else if ready_at.is_none_or(|at| at <= now) {
                let (probes_key, probes_model) = (ready_at.is_some(), model.outage.strikes > 0 && !insists);
                if probes_key {
                    key.probes.insert(name.clone(), watch::Sender::new(()));
                }
                model.is_probed |= probes_model;
                let is_recent =
                    |(other, at): &(SessionId, Timestamp)| *other != session && now.since(*at) < LATELY;
                let (strikes, outages, fingerprint) =
                    (key.health.strikes(&name), model.outage.strikes, fingerprint.clone());
                return Ok(LentKey {
                    pool,
                    loan: Loan {
                        session,
                        model: name,
                        fingerprint,
                        strikes,
                        outages,
                        probes_key,
                        probes_model,
                    },
                    is_confirmed: false.into(),
                    key: index,
                    serves_others: model.answered.iter().flatten().any(is_recent),
                    verdict: KeyReport::None,
                });
            } else if let Some(refusal) = &key.health.refusal {
                let which = Some(keys[index].name())
                    .filter(|name| !name.is_empty())
                    .map(|name| format!("key {name}"));
                unavailable.refusals.push(format!(
                    "{} ({}): {}",
                    which.as_deref().unwrap_or("with no key"),
                    refusal.class,
                    refusal.message
                ));
            } else {
                unavailable.until = unavailable.until.into_iter().chain(ready_at).min();
            }
        }
        Err(unavailable)
    }
}

impl ModelState {
    fn judge(&mut self, loan: &Loan, verdict: &KeyReport, now: Timestamp) {
        self.is_probed &= !loan.probes_model;
        match verdict {
            KeyReport::Answered => {
                self.outage = Outage::default();
                if self.answered[0].is_some_and(|(session, _)| session != loan.session) {
                    self.answered[1] = self.answered[0];
                }
                self.answered[0] = Some((loan.session, now));
            }
            KeyReport::ModelDown if self.outage.strikes == loan.outages => self.outage.strike(now),
            _ => {}
        }
    }
}
