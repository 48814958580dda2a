//! Holding an answer to the session's schema and its check, before it counts as complete.

use crate::FailureKind;
use crate::machine::decide::{DecisionBuilder, Flow, PendingOutcome};
use crate::machine::state::LastMessage;
use crate::machine::{CheckOutcome, Effect, Record};

const MAX_REJECTIONS: u32 = 3;

impl DecisionBuilder<'_> {
    /// The session has answered, and all its children have ended.
    pub(crate) fn conclude(&mut self) -> Flow {
        self.hear(&[crate::store::MailKind::Announcement]);
        let is_unchecked = self.spec.output_schema.is_some() || self.spec.check.is_some();
        if !is_unchecked || self.state.last == LastMessage::Accepted {
            return self.complete();
        }
        if self.take_slot() {
            self.record(Record::Checking);
            self.decision.effects.push(Effect::Check(self.state.task.said.clone().unwrap_or_default()));
        }
        Flow::Rest
    }

    pub(crate) fn close_check(&mut self, verdict: &CheckOutcome) {
        match verdict {
            CheckOutcome::Passed(answer) => self.record(Record::Accepted { answer: answer.as_str().into() }),
            CheckOutcome::Failed(reason) | CheckOutcome::Refused(reason) => {
                self.record(Record::Rejected { reason: reason.clone() });
                let (times, is_refused) =
                    (self.state.task.rejections, matches!(verdict, CheckOutcome::Refused(_)));
                // A function would only give the same again.
                if is_refused || self.spec.is_worker {
                    self.pending = Some(PendingOutcome::Fail(FailureKind::CheckFailed, reason.clone()));
                } else if times >= MAX_REJECTIONS {
                    let message = format!("its answer was turned down {times} times. {reason}");
                    self.pending = Some(PendingOutcome::Fail(FailureKind::CheckFailed, message));
                }
            }
            CheckOutcome::NeedsApproval(permission) => self.ask_approval(None, permission),
            CheckOutcome::Aborted => {}
        }
    }
}
