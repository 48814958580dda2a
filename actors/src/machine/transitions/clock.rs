//! Preserves the length of timeouts and backoffs when the wall clock is set back.
//!
//! Timers are stored as absolute times so that they survive a restart. Without an adjustment, a one-second
//! backoff would last as long as the clock correction. A forward jump cannot be distinguished from a suspend
//! or downtime, so it counts as elapsed time.

use crate::machine::Record;
use crate::machine::builder::DecisionBuilder;
use crate::types::time::{CLOCK_TOLERANCE, millis};

impl DecisionBuilder<'_> {
    pub(crate) fn adjust_for_clock(&mut self) {
        // If the session was not in memory, the only evidence is a last record dated in the future.
        let ahead = self.state.progress.changed_at.unwrap_or_default().since(self.env.now);
        let set_back = self.env.clock_set_back.unwrap_or_default().max(ahead);
        if set_back >= CLOCK_TOLERANCE && self.state.has_timers() {
            self.record(Record::ClockSetBack { by_ms: millis(set_back) });
        }
    }
}
