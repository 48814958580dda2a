//! How long a key or a model cools down after a failure, and how a key's health is stored.
//!
//! Only a success clears the count of failures, never the passing of time, so consecutive failures escalate.

use std::time::Duration;

use crate::runtime::retrying_store::RetryingStore;
use crate::store::StoreError;
use crate::types::time::exponential_backoff;
use crate::{ErrorClass, Key, KeyHealth, KeyRest, Keys, ModelError, Timestamp};

pub(crate) const NOTE_PREFIX: &str = "key ";

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3_600);
/// This applies to a rate limit with no `Retry-After`, and to a model that is down.
const FIRST_COOLDOWN: Duration = Duration::from_secs(30);
const MAX_COOLDOWN: Duration = Duration::from_secs(300);
/// After this many `Retry-After` hints in a row have proved too short, the wait grows in spite of them.
const MAX_TRUSTED_HINTS: u32 = 5;

pub(crate) fn note_name(pool: &str, fingerprint: &str) -> String {
    format!("{NOTE_PREFIX}{fingerprint} of {pool}")
}

/// Health is only advice, so a key whose note cannot be parsed starts as healthy.
pub(crate) fn decode(note: &str) -> KeyHealth {
    serde_json::from_str(note).unwrap_or_default()
}

pub(crate) async fn read(store: &RetryingStore, keys: &Keys, key: &Key) -> Result<KeyHealth, StoreError> {
    let note = store.note(&note_name(&keys.pool, &key.fingerprint)).await?;
    Ok(note.as_deref().map(decode).unwrap_or_default())
}

/// A key's consecutive failures, as they affect one model.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct FailureCounts {
    refusals: u32,
    rate_limits: u32,
}

impl KeyHealth {
    pub(crate) fn failure_counts(&self, model: &str) -> FailureCounts {
        let count = |rest: Option<&KeyRest>| rest.map_or(0, |rest| rest.strikes);
        FailureCounts { refusals: count(self.refusal.as_ref()), rate_limits: count(self.limits.get(model)) }
    }

    /// The latest refusal that keeps the key from this model, if any. Unlike a rate limit, it is not waited out.
    pub(crate) fn refusal_for(&self, model: &str) -> Option<&KeyRest> {
        let rests = self.refusal.iter().chain(self.limits.get(model));
        rests.filter(|rest| rest.class != ErrorClass::RateLimit).max_by_key(|rest| rest.last_resort_at)
    }

    /// When the key may be probed, or `None` if it is healthy.
    pub(crate) fn ready_at(&self, model: &str, is_last_resort: bool) -> Option<Timestamp> {
        let rests = self.refusal.iter().chain(self.limits.get(model));
        rests.map(|rest| if is_last_resort { rest.last_resort_at } else { rest.until }).max()
    }

    /// Returns whether the health changed.
    pub(crate) fn record_success(&mut self, model: &str, when_leased: FailureCounts) -> bool {
        let has_recovered =
            when_leased != FailureCounts::default() && when_leased == self.failure_counts(model);
        if has_recovered {
            self.refusal = None;
            self.limits.remove(model);
        }
        has_recovered
    }

    /// Returns whether the health changed.
    pub(crate) fn record_failure(
        &mut self,
        model: &str,
        when_leased: FailureCounts,
        error: &ModelError,
        now: Timestamp,
    ) -> bool {
        let FailureCounts { refusals, rate_limits } = self.failure_counts(model);
        let rest = |earlier_failures: u32, cooldown: Duration, last_resort: Duration| KeyRest {
            class: error.class,
            message: error.message.clone(),
            strikes: earlier_failures + 1,
            until: now + cooldown,
            last_resort_at: now + last_resort,
        };
        match error.class {
            ErrorClass::RateLimit if rate_limits == when_leased.rate_limits => {
                let backoff = |first, failures| exponential_backoff(first, failures, MAX_COOLDOWN);
                let floor = rate_limits.checked_sub(MAX_TRUSTED_HINTS).map(|excess| backoff(SECOND, excess));
                let rest = match error.retry_after.map(|hint| hint.max(floor.unwrap_or_default())) {
                    Some(hint) => rest(rate_limits, hint, hint),
                    None => {
                        rest(rate_limits, backoff(FIRST_COOLDOWN, rate_limits), backoff(SECOND, rate_limits))
                    }
                };
                self.limits.insert(model.into(), rest);
                // A provider rate-limits only keys that it accepts, so this one is no longer refused.
                if refusals == when_leased.refusals {
                    self.refusal = None;
                }
            }
            ErrorClass::Auth | ErrorClass::Billing => {
                let max = if error.class == ErrorClass::Auth { HOUR } else { 24 * HOUR };
                let refusal = |earlier| rest(earlier, exponential_backoff(10 * MINUTE, earlier, max), MINUTE);
                if error.is_for_model && rate_limits == when_leased.rate_limits {
                    self.limits.insert(model.into(), refusal(rate_limits));
                } else if !error.is_for_model && refusals == when_leased.refusals {
                    self.refusal = Some(refusal(refusals));
                } else {
                    return false;
                }
            }
            _ => return false,
        }
        true
    }
}

/// How often in a row a model has been found down, and until when it is skipped.
#[derive(Default)]
pub(crate) struct ModelOutage {
    pub(crate) failures: u32,
    pub(crate) until: Timestamp,
}

impl ModelOutage {
    pub(crate) fn record_failure(&mut self, now: Timestamp) {
        self.until = now + exponential_backoff(FIRST_COOLDOWN, self.failures, MAX_COOLDOWN);
        self.failures += 1;
    }
}
