//! Measures a reply as it arrives, so that a call which fails or is cancelled can still be charged.

use std::convert::Infallible;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::traits::model::Delta;
use crate::types::message::estimate_tokens;
use crate::{Money, Price, Spend, Usage};

/// Thinking may be billed without being streamed, so a reply that has begun is assumed to grow at this rate.
const TOKENS_PER_SECOND: u64 = 50;
/// A crash hides from the budget at most this much of a reply, and what one interval adds.
const UNRECORDED_TOKENS: u64 = 4_096;
const CHECK_INTERVAL: Duration = Duration::from_secs(10);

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

    /// Estimates all of the output so far.
    fn output(&self, output_cap: u64) -> u64 {
        let by_time = self.since.map_or(0, |since| since.elapsed().as_secs() * TOKENS_PER_SECOND);
        self.usage
            .output_tokens
            .saturating_add(estimate_tokens(self.bytes_since).max(by_time))
            .min(output_cap)
    }

    /// Estimates what the call has used besides what was reported. `input` is the estimate of its prompt.
    pub(super) fn unreported(&self, input: u64, output_cap: u64, price: Option<Price>) -> Spend {
        let output = self.output(output_cap).saturating_sub(self.usage.output_tokens);
        match self.usage.input_tokens {
            0 => Spend::assumed(input, output, price),
            // The size of the prompt decides the price of output too.
            input => Spend::assumed(input, output, price) - Spend::assumed(input, 0, price),
        }
    }
}

/// Passes the estimated output to `record` each time that it has grown by enough to matter.
pub(super) async fn record_growth(meter: &Mutex<Meter>, output_cap: u64, record: impl Fn(u64)) -> Infallible {
    let mut recorded = 0u64;
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let output = meter.lock().output(output_cap);
        if output.saturating_sub(recorded) >= UNRECORDED_TOKENS {
            recorded = output;
            record(output);
        }
    }
}
