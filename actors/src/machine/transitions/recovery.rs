//! Resumes a session that was loaded from the store, ends one that cannot be read, and suspends one at shutdown.

use crate::machine::builder::DecisionBuilder;
use crate::machine::{Machine, Record, UnloadCause};
use crate::store::MailKind;
use crate::{
    EndReason, Failure, FailureKind, Outcome, Progress, Row, SessionId, Spend, Status, Wait, WaitReason,
};

impl DecisionBuilder<'_> {
    /// A clean stop is always recorded, so a session whose log shows it as running was interrupted.
    pub(crate) fn recover(&mut self, unload_cause: &UnloadCause) {
        if self.state.request.is_some() || self.state.compacting.is_some() {
            let model = self.env.catalog.model(&self.spec, &self.spec.model).ok();
            let input_tokens = self.state.request.unwrap_or_else(|| self.estimate());
            let price = model.and_then(|model| model.price());
            self.abandon(Spend::assumed(input_tokens, self.state.metered_output, price), false);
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
        self.retry_after_deploy();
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

    /// The restart policy is ignored, because a restart would not make the state readable. A pending kill
    /// ends the session with its own reason instead.
    pub(crate) fn end_as_unreadable(&mut self, cause: &str) {
        if !self.inbox.has(MailKind::Kill) {
            let failure = Failure::new(FailureKind::Unreadable, cause.into());
            self.begin_ending(Outcome::new(EndReason::Error, Some(failure), None), true);
        }
    }
}

impl Machine {
    /// Builds a machine without a history from the session's row. It keeps the recorded spending, and expects
    /// one announcement from each of `awaited`.
    pub(crate) fn salvaged(
        row: Row,
        awaited: impl IntoIterator<Item = SessionId>,
        idle: impl IntoIterator<Item = SessionId>,
    ) -> Self {
        let mut machine = Self::new(row.spec);
        let Progress { usage, cost, is_unpriced, assumed, restarts, started_at, .. } = row.progress;
        let state = &mut machine.state;
        state.progress =
            Progress { usage, cost, is_unpriced, assumed, restarts, started_at, ..Progress::default() };
        state.status = Status::Queued;
        for child in awaited {
            state.children.expect(child);
        }
        state.children.idle.extend(idle);
        machine
    }
}
