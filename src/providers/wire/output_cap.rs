//! Chooses the limit on a reply's tokens, and lowers it for a provider that refuses it or counts it against a rate
//! limit.

use std::time::Duration;

use tokio::time::Instant;

use super::call::ModelCall;
use super::lessons::CapLimits;
use crate::providers::api::Api;
use crate::providers::model_config::ModelConfig;
use crate::providers::transport::classify::excess_over_limit;
use crate::{ErrorClass, ModelError};

/// Messages requires a limit. This is the first for a model whose own is unknown.
const UNKNOWN_MODEL_CAP: u64 = 32_000;
/// This replaces it, or the provider's default, once a reply has been cut off.
const UNKNOWN_MODEL_RAISED_CAP: u64 = 128_000;
/// Nearly every server accepts this much.
const MODEST_CAP: u64 = 8_192;
/// Below this limit, compacting the history or switching keys works better than lowering it.
const MIN_LOWERED_CAP: u64 = 1_024;
const THROTTLE_TIME: Duration = Duration::from_secs(600);
/// How errors name the limit.
const CAP_NAMES: [&str; 7] = [
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxoutputtokens",
    "maxtokens",
    "max_new_tokens",
    "maximum tokens",
];

impl ModelConfig {
    fn configured_cap(&self) -> Option<u64> {
        self.provider.options.max_output_tokens.filter(|cap| *cap > 0)
    }

    pub(crate) fn known_cap(&self, limits: CapLimits) -> Option<u64> {
        self.configured_cap().or(self.found.facts.max_output_tokens.filter(|_| !limits.doubts_listed))
    }
}

impl ModelCall<'_> {
    /// The limit to send. Without a budget or a configured limit there is none, unless the API requires one or the
    /// provider's default has cut a reply off.
    pub(crate) fn output_cap(&self) -> Option<u64> {
        let request = self.request;
        let CapLimits { max_output, window, throttle, .. } = self.lessons.cap;
        let is_wanted = self.model.configured_cap().is_some()
            || request.was_cut_off
            || self.model.provider.api == Api::Anthropic;
        let unknown = if request.was_cut_off { UNKNOWN_MODEL_RAISED_CAP } else { UNKNOWN_MODEL_CAP };
        let own = self.known_cap().unwrap_or(unknown.max(request.needed_output_tokens));
        let cap = request.max_output_tokens.or(is_wanted.then_some(own)).or(self.lowered_cap)?;

        let throttled = throttle
            .filter(|(_, since)| since.elapsed() < THROTTLE_TIME && self.model.configured_cap().is_none())
            .map(|(cap, _)| cap.max(request.needed_output_tokens));
        // Providers reject a request whose input plus output limit exceeds the context window.
        let window = window.into_iter().chain(self.model.context_window()).min();
        let room =
            window.and_then(|window| window.checked_sub(request.input_tokens)).filter(|room| *room > 0);
        Some(
            [self.known_cap(), max_output, throttled, room, self.lowered_cap]
                .into_iter()
                .flatten()
                .fold(cap, u64::min),
        )
    }

    fn known_cap(&self) -> Option<u64> {
        self.model.known_cap(self.lessons.cap)
    }

    /// For an open model, a low figure in the catalogue is often its host's default and not its limit. So once that
    /// figure has cut a reply off, a higher limit is tried.
    pub(crate) fn doubt_listed_cap(&mut self) {
        let is_low =
            |listed: u64| listed < UNKNOWN_MODEL_CAP && self.output_cap().is_none_or(|cap| cap == listed);
        let is_doubtful = self.model.family.maker.is_none()
            && self.model.configured_cap().is_none()
            && self.known_cap().is_some_and(is_low);
        self.lessons.cap.doubts_listed |= is_doubtful;
    }

    /// Lowers the limit to what the error says would fit the credit, the rate limit, the window or the model.
    pub(super) fn with_stated_cap(mut self, error: &ModelError) -> Option<Self> {
        let message = error.message.to_lowercase();
        let number_after =
            |lead: &str| numbers(message.split_once(lead)?.1.split_whitespace().next()?).next();
        let sent = self.output_cap();
        let limits = &mut self.lessons.cap;
        let lower = match error.class {
            ErrorClass::Billing => number_after("can only afford")?,
            ErrorClass::RateLimit => {
                let cap = sent?;
                let fits = cap.checked_sub(excess_over_limit(&message)?)?;
                // All that fits would leave nothing of the rate limit to the next call.
                limits.throttle = Some((fits / 4, Instant::now()));
                fits.min((fits / 4).max(self.request.needed_output_tokens))
            }
            ErrorClass::ContextOverflow if numbers(&message).any(|number| Some(number) == sent) => {
                let window = number_after("context length is").or_else(|| number_after("must be <="));
                limits.window = window.or(limits.window);
                let room = window.and_then(|window| window.checked_sub(self.request.input_tokens));
                // If the estimate of the input was too low, what it leaves has just been refused.
                room.filter(|room| Some(*room) < sent).unwrap_or(sent? / 2)
            }
            ErrorClass::BadRequest if names_cap(&message) => {
                let stated = numbers(&message).filter(|number| Some(*number) < sent).max()?;
                *limits.max_output.insert(stated.saturating_sub(message.contains("(exclusive)").into()))
            }
            _ => return None,
        };
        self.lowered_cap = Some(lower);
        (MIN_LOWERED_CAP..sent.unwrap_or(u64::MAX)).contains(&lower).then_some(self)
    }

    /// A limit that we guessed may be the cause of a refusal that does not say so.
    pub(super) fn with_modest_cap(mut self, error: &ModelError) -> Option<Self> {
        let is_suspect = match error.class {
            ErrorClass::BadRequest => self.known_cap().is_none() || names_cap(&error.message.to_lowercase()),
            ErrorClass::ContextOverflow => {
                self.known_cap().is_none() && self.model.context_window().is_none()
            }
            _ => false,
        };
        let listed = self.model.found.facts.max_output_tokens.filter(|_| self.lessons.cap.doubts_listed);
        let modest = listed.unwrap_or(MODEST_CAP);
        if !is_suspect || error.status.is_none() || error.is_passing || self.output_cap()? <= modest {
            return None;
        }
        match listed {
            // The catalogue was right after all.
            Some(_) => self.lessons.cap.max_output = listed,
            None => self.lessons.cap.throttle = Some((modest, Instant::now())),
        }
        self.lowered_cap = Some(modest);
        Some(self)
    }

    /// Several providers count the limit against a rate limit on tokens, however short the reply turns out. Those that
    /// have separate limits for input and output do not.
    pub(crate) fn throttle_after(&self, error: &ModelError) {
        let message = error.message.to_lowercase().replace(['_', '-'], " ");
        let counts_cap = ["token", "in flight"].iter().any(|word| message.contains(word))
            && !["input token", "output tokens per"].iter().any(|words| message.contains(words));
        if let Some(cap) = self.output_cap().filter(|_| error.class == ErrorClass::RateLimit && counts_cap) {
            self.model.lessons.lock().cap.throttle = Some((cap / 4, Instant::now()));
        }
    }
}

fn names_cap(message: &str) -> bool {
    CAP_NAMES.iter().any(|name| message.contains(name))
}

/// The numbers that stand alone, and so are no part of a model's name or a request's id.
fn numbers(text: &str) -> impl Iterator<Item = u64> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_'))
        .filter_map(|word| word.parse().ok())
}
