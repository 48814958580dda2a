//! How long a key or a model rests. Only a success clears the count, never the passing of time, so
//! that failures one after another do escalate.

use std::time::Duration;

use crate::types::time::exponential_backoff;
use crate::{ErrorClass, KeyHealth, KeyRest, ModelError, Timestamp};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3_600);
/// For a rate limit with no hint, and for a model that is down.
const FIRST_COOLDOWN: Duration = Duration::from_secs(30);
const LONGEST_COOLDOWN: Duration = Duration::from_secs(300);
/// After so many hints in a row have proved too short, the wait grows in spite of them.
const HINTS_TRUSTED: u32 = 5;

/// A key's strikes: for being refused, and for one model's rate limit.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Strikes(u32, u32);

impl KeyHealth {
    pub(super) fn strikes(&self, model: &str) -> Strikes {
        let of = |rest: Option<&KeyRest>| rest.map_or(0, |rest| rest.strikes);
        Strikes(of(self.refusal.as_ref()), of(self.limits.get(model)))
    }

    /// When it may be probed, or `None` if it is healthy.
    pub(super) fn ready_at(&self, model: &str, insists: bool) -> Option<Timestamp> {
        let rests = self.refusal.iter().chain(self.limits.get(model));
        rests.map(|rest| if insists { rest.last_resort_at } else { rest.until }).max()
    }

    /// Says whether anything changed, as [`strike`](Self::strike) does.
    pub(super) fn recover(&mut self, model: &str, when_lent: Strikes) -> bool {
        let is_news = when_lent != Strikes::default() && when_lent == self.strikes(model);
        if is_news {
            self.refusal = None;
            self.limits.remove(model);
        }
        is_news
    }

    pub(super) fn strike(
        &mut self,
        model: &str,
        when_lent: Strikes,
        error: &ModelError,
        now: Timestamp,
    ) -> bool {
        let Strikes(refusals, limits) = self.strikes(model);
        let rest = |earlier: u32, long: Duration, short: Duration| KeyRest {
            class: error.class,
            message: error.message.clone(),
            strikes: earlier + 1,
            until: now + long,
            last_resort_at: now + short,
        };
        match error.class {
            ErrorClass::RateLimit if limits == when_lent.1 => {
                let floor = limits
                    .checked_sub(HINTS_TRUSTED)
                    .map(|over| exponential_backoff(SECOND, over, LONGEST_COOLDOWN));
                let (long, short) = match error.retry_after.map(|hint| hint.max(floor.unwrap_or_default())) {
                    Some(hint) => (hint, hint),
                    None => (
                        exponential_backoff(FIRST_COOLDOWN, limits, LONGEST_COOLDOWN),
                        exponential_backoff(SECOND, limits, LONGEST_COOLDOWN),
                    ),
                };
                self.limits.insert(model.into(), rest(limits, long, short));
                // A key that is refused is not counted against a rate limit, so it is refused no longer.
                self.refusal.take_if(|_| refusals == when_lent.0);
            }
            ErrorClass::Auth | ErrorClass::Billing if refusals == when_lent.0 => {
                let longest = if error.class == ErrorClass::Auth { HOUR } else { 24 * HOUR };
                self.refusal =
                    Some(rest(refusals, exponential_backoff(10 * MINUTE, refusals, longest), MINUTE));
            }
            _ => return false,
        }
        true
    }
}

/// How often in a row a model has been found down.
#[derive(Default)]
pub(super) struct Outage {
    pub(super) strikes: u32,
    pub(super) until: Timestamp,
}

impl Outage {
    pub(super) fn strike(&mut self, now: Timestamp) {
        self.until = now + exponential_backoff(FIRST_COOLDOWN, self.strikes, LONGEST_COOLDOWN);
        self.strikes += 1;
    }
}
