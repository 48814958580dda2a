//! The health of one provider's keys. The pool knows keys only by their place in the list, so no
//! key ever sits in a mailbox.

use std::collections::HashMap;
use std::time::Duration;

use ractor::{Actor, ActorProcessingErr, ActorRef, ActorRuntime};
use tokio::sync::oneshot;

use super::Runtime;
use crate::machine::NotSent;
use crate::{ErrorClass, Model, ModelError, Timestamp};

/// Where the provider gives no hint. It doubles with each rate limit in a row.
const FIRST_COOLDOWN: Duration = Duration::from_secs(1);
const LONGEST_COOLDOWN: Duration = Duration::from_secs(300);
/// How long a refused or unpaid key is left alone.
const BENCH_TIME: Duration = Duration::from_secs(60);

pub(super) enum Message {
    Lease { model: String, keys: usize, reply: oneshot::Sender<Result<Lease, NotSent>> },
    Return { model: String, key: usize, strikes: u32, verdict: Result<(), ModelError> },
}

/// The use of one key for one call. It goes back to the pool when dropped.
pub(super) struct Lease {
    pool: ActorRef<Message>,
    model: String,
    pub(super) key: usize,
    /// The key's strikes when it was lent. Calls that were in flight together fail with the same
    /// number, and count as one strike.
    strikes: u32,
    verdict: Option<Result<(), ModelError>>,
}

impl Lease {
    /// Only what says something about the key is passed on: a server's own faults never cool it.
    pub(super) fn judge<T>(mut self, result: &Result<T, ModelError>) {
        self.verdict = match result {
            Ok(_) => (self.strikes > 0).then_some(Ok(())),
            Err(error) => error.class.blames_key().then(|| Err(error.clone())),
        };
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(verdict) = self.verdict.take() {
            let model = std::mem::take(&mut self.model);
            let _ = self.pool.cast(Message::Return { model, key: self.key, strikes: self.strikes, verdict });
        }
    }
}

/// A model without keys has one nameless key, so that its rate limits are waited out in the same way.
pub(super) fn key_count(model: &dyn Model) -> usize {
    model.keys().map_or(0, |keys| keys.secrets.len()).max(1)
}

impl Runtime {
    pub(super) async fn lease_key(&self, model: &dyn Model) -> Result<Lease, NotSent> {
        let (reply, answer) = oneshot::channel();
        let message = Message::Lease { model: model.name().into(), keys: key_count(model), reply };
        let _ =
            self.pool(model.keys().map_or("", |keys| &keys.pool)).ok_or(NotSent::Cancelled)?.cast(message);
        answer.await.unwrap_or(Err(NotSent::Cancelled))
    }

    fn pool(&self, name: &str) -> Option<ActorRef<Message>> {
        if let Some(pool) = self.services.read().pools.get(name) {
            return Some(pool.clone());
        }
        let pools = &mut self.services.write().pools;
        if !pools.contains_key(name) {
            let supervisor = self.supervisor.get()?.get_cell();
            pools.insert(
                name.into(),
                ActorRuntime::spawn_linked_instant(None, AuthPool, (), supervisor).ok()?.0,
            );
        }
        pools.get(name).cloned()
    }
}

struct AuthPool;

/// By model, since one model's exhausted quota says nothing of another's.
type Keys = HashMap<String, Vec<Health>>;

#[derive(Clone, Default)]
struct Health {
    strikes: u32,
    rests_until: Timestamp,
    /// Why, if it rests because it was refused, which waiting will not mend.
    refusal: Option<ModelError>,
}

#[cfg_attr(feature = "ractor-async-trait", ractor::async_trait)]
impl Actor for AuthPool {
    type Msg = Message;
    type State = Keys;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Message>, (): ()) -> Result<Keys, ActorProcessingErr> {
        Ok(Keys::new())
    }

    async fn handle(
        &self,
        pool: ActorRef<Message>,
        message: Message,
        state: &mut Keys,
    ) -> Result<(), ActorProcessingErr> {
        let now = Timestamp::now();
        match message {
            Message::Lease { model, keys, reply } => {
                let health = state.entry(model.clone()).or_default();
                health.resize(keys, Health::default());
                let chosen = choose(&model, health, now);
                let _ = reply.send(chosen.map(|(key, strikes)| Lease {
                    pool,
                    model,
                    key,
                    strikes,
                    verdict: None,
                }));
            }
            Message::Return { model, key, strikes, verdict } => {
                let health = state.get_mut(&model).and_then(|keys| keys.get_mut(key));
                if let Some(health) = health.filter(|health| health.strikes == strikes) {
                    health.record(verdict, now);
                }
            }
        }
        Ok(())
    }
}

/// The first healthy key, so that requests stay on one key and its prompt cache for as long as they can.
fn choose(model: &str, keys: &[Health], now: Timestamp) -> Result<(usize, u32), NotSent> {
    if let Some((key, health)) = keys.iter().enumerate().find(|(_, health)| health.rests_until <= now) {
        return Ok((key, health.strikes));
    }
    if let Some(soonest) = keys.iter().filter(|key| key.refusal.is_none()).map(|key| key.rests_until).min() {
        return Err(NotSent::Cooling(soonest));
    }
    let refusals = keys.iter().filter_map(|key| key.refusal.as_ref()).zip(1..);
    let refusals = refusals.map(|(error, number)| format!("key {number} ({}): {error}", error.class));
    Err(NotSent::NoRoute(format!(
        "{model} has no key left to try; {}",
        refusals.collect::<Vec<_>>().join("; ")
    )))
}

impl Health {
    fn record(&mut self, verdict: Result<(), ModelError>, now: Timestamp) {
        let Err(error) = verdict else { return *self = Self::default() };
        let doubled = FIRST_COOLDOWN.saturating_mul(2u32.saturating_pow(self.strikes)).min(LONGEST_COOLDOWN);
        self.strikes += 1;
        (self.rests_until, self.refusal) = match error.class {
            ErrorClass::RateLimit => (now + error.retry_after.unwrap_or(doubled), None),
            _ => (now + BENCH_TIME, Some(error)),
        };
    }
}
