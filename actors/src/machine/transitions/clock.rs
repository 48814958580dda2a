//! Keeps timeouts and backoffs at their length when the wall clock is set back.
//!
//! They are stored as moments, so that they outlive the process. Left alone, a backoff of a second would last as long as
//! the correction. A jump forwards cannot be told from a suspend or from downtime, and counts as time that has passed.

use std::time::Duration;

use crate::machine::Record;
use crate::machine::decide::DecisionBuilder;
use crate::machine::state::{Ending, Stage, State};
use crate::types::time::{CLOCK_TOLERANCE, millis};

impl DecisionBuilder<'_> {
    pub(crate) fn follow_clock(&mut self) {
        // For a session that was not in memory, the only evidence is a last step that lies in the future.
        let ahead = self.state.progress.changed_at.unwrap_or_default().since(self.env.now);
        let set_back = self.env.clock_set_back.unwrap_or_default().max(ahead);
        if set_back >= CLOCK_TOLERANCE && self.state.has_timers() {
            self.record(Record::ClockSetBack { by_ms: millis(set_back) });
        }
    }
}

impl State {
    fn has_timers(&self) -> bool {
        self.progress.deadline.is_some()
            || self.progress.waiting.is_some_and(|wait| wait.until.is_some())
            || matches!(self.ending, Some(Ending::StartOver { .. }))
            || self.stable_at().is_some()
    }

    pub(crate) fn set_back(&mut self, span: Duration) {
        let progress = &mut self.progress;
        let mut moments = vec![&mut self.status_since];
        moments.extend(&mut progress.deadline);
        moments.extend(&mut progress.started_at);
        moments.extend(&mut progress.queued_at);
        moments.extend(progress.waiting.as_mut().and_then(|wait| wait.until.as_mut()));
        moments.extend(&mut self.restarts);
        if let Some(Ending::StartOver { not_before, .. }) = &mut self.ending {
            moments.push(not_before);
        }
        for open in self.calls.values_mut() {
            if let Stage::Started { at, .. } = &mut open.stage {
                moments.push(at);
            }
        }
        for moment in moments {
            *moment = moment.earlier_by(span);
        }
    }
}
