//! Resuming a session that was loaded from the store, and suspending one at shutdown.

use crate::machine::builder::DecisionBuilder;
use crate::machine::{Record, UnloadCause};
use crate::{Spend, Status, Wait, WaitReason};

impl DecisionBuilder<'_> {
    /// A clean stop is always recorded, so a session whose log shows it as running was interrupted.
    pub(crate) fn recover(&mut self, unload_cause: &UnloadCause) {
        if self.state.request.is_some() || self.state.compacting.is_some() {
            let model = self.env.catalog.model(&self.spec, &self.spec.model).ok();
            let input_tokens = self.state.request.unwrap_or_else(|| self.estimate());
            self.abandon(Spend::assumed(input_tokens, 0, model.and_then(|model| model.price())), false);
        }
        if self.state.status == Status::Running {
            self.record(match unload_cause {
                UnloadCause::Unknown => Record::Recovered { panic: None },
                UnloadCause::Panicked(cause) => Record::Recovered { panic: Some(cause.clone()) },
                UnloadCause::Reloaded => Record::Queued,
            });
        }
        // Other keys or models may be configured by now. If not, the key pool makes it wait again.
        if self.state.progress.waiting.is_some_and(|wait| wait.reason == WaitReason::Cooldown) {
            self.record(Record::Queued);
        }
        // Budget reservations are held in memory, so the ones that it waited for may be gone.
        self.stop_waiting_for_others();
    }

    pub(crate) fn stop_waiting_for_others(&mut self) {
        if self.state.progress.waiting.is_some_and(Wait::is_on_other_calls) {
            self.record(Record::Queued);
        }
    }

    pub(crate) fn suspend(&mut self) {
        let state = &self.state;
        if state.status == Status::Running || (state.progress.attempts > 0 && !state.status.is_settled()) {
            self.record(Record::Suspended);
        }
    }
}
