//! Ends a session whose stored state cannot be read.

use crate::machine::Machine;
use crate::machine::builder::DecisionBuilder;
use crate::store::MailKind;
use crate::{EndReason, Failure, FailureKind, Outcome, Progress, Row, SessionId, Status};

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

impl DecisionBuilder<'_> {
    /// The restart policy is ignored, because a restart would not make the state readable. A pending kill
    /// ends the session with its own reason instead.
    pub(crate) fn end_as_unreadable(&mut self, cause: &str) {
        if !self.inbox.has(MailKind::Kill) {
            let failure = Failure::new(FailureKind::Unreadable, cause.into());
            self.begin_ending(Outcome::new(EndReason::Error, Some(failure), None), true);
        }
    }
}
