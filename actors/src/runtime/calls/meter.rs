//! Measures a reply as it arrives, so that a call which fails or is cancelled can still be charged.

use tokio::time::Instant;

use crate::traits::model::Delta;
use crate::types::message::estimate_tokens;
use crate::{Money, Price, Spend, Usage};

/// Thinking may be billed without being streamed, so a reply that has begun is assumed to grow at this rate.
const TOKENS_PER_SECOND: u64 = 50;

#[derive(Clone, Copy, Default)]
pub(super) struct Meter {
    /// What the provider last reported.
    pub(super) usage: Usage,
    /// The time of that report, or else when the reply began.
    since: Option<Instant>,
    bytes_since: usize,
}

impl Meter {
    pub(super) fn observe(&mut self, delta: &Delta<'_>) {
        match *delta {
            Delta::Began => {}
            Delta::Text(text) | Delta::Thinking(text) => self.bytes_since += text.len(),
            Delta::Usage(usage) => *self = Self { usage, ..Self::default() },
        }
        self.since.get_or_insert_with(Instant::now);
    }

    pub(super) fn has_begun(&self) -> bool {
        self.since.is_some()
    }

    /// The cost of what was reported, if anything was and its price is known.
    pub(super) fn cost(&self, price: Option<Price>) -> Option<Money> {
        price.filter(|_| self.usage.total() > 0).map(|price| price.of(self.usage))
    }

    /// Estimates what the call has used besides what was reported. `input` is the estimate of its prompt.
    pub(super) fn unreported(&self, input: u64, output_cap: u64, price: Option<Price>) -> Spend {
        let by_time = self.since.map_or(0, |since| since.elapsed().as_secs() * TOKENS_PER_SECOND);
        let room = output_cap.saturating_sub(self.usage.output_tokens);
        let output = estimate_tokens(self.bytes_since).max(by_time).min(room);
        match self.usage.input_tokens {
            0 => Spend::assumed(input, output, price),
            // The size of the prompt decides the price of output too.
            input => Spend::assumed(input, output, price) - Spend::assumed(input, 0, price),
        }
    }
}
