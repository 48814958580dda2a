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
        self.begin_ending(self.outcome(EndReason::Error, Some(Failure { kind, message })))
    }

    pub(super) fn kill(&mut self) -> Flow {
        self.drop_mail(&[MailKind::Kill]);
        self.begin_ending(self.outcome(EndReason::Killed, None))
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

    /// The children are killed at once, while the session's own calls may still be stopping.
    fn begin_ending(&mut self, outcome: Outcome) -> Flow {
        self.setback = None;
        if self.is_final(&outcome) {
            self.decision.closes = true;
            for (id, mail) in self.inbox.of(&[MailKind::Message, MailKind::Steer]) {
                self.discard(id, &mail);
            }
        }
        for child in self.state.children.clone() {
            self.post(child, Mail::Kill);
        }
        self.record(Record::Ending(outcome));
        Flow::Continue
    }

    /// Nothing is in flight. The children are heard all at once, when the last of them has ended.
    pub(super) fn finish_ending(&mut self) -> Flow {
        let Some(outcome) = self.state.ending.clone() else { return Flow::Rest };
        self.cancel_calls(if outcome.end_reason == EndReason::Killed { "a kill" } else { "a failure" });
        if self.live_children() > 0 {
            return self.wait_for_children();
        }
        self.hear(&[MailKind::Announcement]);
        self.settle(outcome)
    }

    fn settle(&mut self, outcome: Outcome) -> Flow {
        self.drop_mail(&[MailKind::Compact, MailKind::Attachments]);
        if let Some(parent) = self.spec.parent {
            let (child, label) = (self.spec.id, self.spec.label.clone());
            self.post(parent, Mail::Announcement { child, label, outcome: outcome.clone() });
        }
        self.record(if self.is_final(&outcome) { Record::Ended(outcome) } else { Record::Idled(outcome) });
        Flow::Continue
    }
}
