//! A session whose stored state cannot be read. All that it can still do is end.

use crate::machine::Machine;
use crate::machine::decide::DecisionBuilder;
use crate::store::MailKind;
use crate::{EndReason, Failure, FailureKind, Outcome, Progress, Row, SessionId, Status};

impl Machine {
    /// Has no history. It keeps what the row says was spent, and expects one announcement for each of `awaited`.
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
    /// No failure policy restarts it, since it would be no more readable then. A kill gives the end its own reason.
    pub(crate) fn end_as_unreadable(&mut self, cause: &str) {
        if !self.inbox.has(MailKind::Kill) {
            let failure = Failure { kind: FailureKind::Unreadable, message: cause.into() };
            self.begin_ending(Outcome::new(EndReason::Error, Some(failure), None), true);
        }
    }
}
