//! How a session ends: after its children, and in one commit with its announcement.

use super::draft::{Draft, Flow};
use super::{Mail, Record};
use crate::store::MailKind;
use crate::{EndReason, Failure, FailureKind, Outcome};

impl Draft<'_> {
    pub(super) fn complete(&mut self) -> Flow {
        self.settle(self.outcome(EndReason::Complete, None))
    }

    pub(super) fn fail(&mut self, kind: FailureKind, message: String) -> Flow {
        self.begin_ending(self.outcome(EndReason::Error, Some(Failure { kind, message })), "a failure")
    }

    pub(super) fn kill(&mut self) -> Flow {
        for (id, _) in self.inbox.of(&[MailKind::Kill]) {
            self.use_up(id);
        }
        self.begin_ending(self.outcome(EndReason::Killed, None), "a kill")
    }

    fn outcome(&self, end_reason: EndReason, error: Option<Failure>) -> Outcome {
        // An idle session that is killed keeps its last answer.
        let earlier = self.state.progress.outcome.as_ref().and_then(|outcome| outcome.result.clone());
        Outcome { end_reason, error, result: self.state.task.said.as_deref().map(Into::into).or(earlier) }
    }

    /// A session that stays open survives a failure, and its unread mail becomes its next task.
    fn is_final(&self, outcome: &Outcome) -> bool {
        !self.spec.stays_open || outcome.end_reason == EndReason::Killed
    }

    fn begin_ending(&mut self, outcome: Outcome, cause: &str) -> Flow {
        self.setback = None;
        self.cancel_calls(cause);
        if self.is_final(&outcome) {
            self.decision.closes = true;
            for (id, mail) in self.inbox.of(&[MailKind::Message, MailKind::Steer]) {
                self.discard(id, &mail);
            }
        }
        self.hear(&[MailKind::Announcement]);
        if self.state.children.is_empty() {
            return self.settle(outcome);
        }
        for child in self.state.children.clone() {
            self.post(child, Mail::Kill);
        }
        self.record(Record::Ending(outcome));
        Flow::Continue
    }

    /// Hears the killed children all at once, when the last of them has ended.
    pub(super) fn outlive_children(&mut self) -> Flow {
        match self.state.ending.clone() {
            Some(outcome) if self.live_children() == 0 => {
                self.hear(&[MailKind::Announcement]);
                self.settle(outcome)
            }
            _ => self.wait_for_children(),
        }
    }

    fn settle(&mut self, outcome: Outcome) -> Flow {
        if let Some(parent) = self.spec.parent {
            let (child, label) = (self.spec.id, self.spec.label.clone());
            self.post(parent, Mail::Announcement { child, label, outcome: outcome.clone() });
        }
        self.record(if self.is_final(&outcome) { Record::Ended(outcome) } else { Record::Idled(outcome) });
        Flow::Continue
    }
}
