//! Holding an answer to the session's schema and its check, before it counts as complete.

use super::draft::{Draft, Flow, Setback};
use super::state::Last;
use super::{Effect, Record, Verdict};
use crate::FailureKind;

const MAX_REJECTIONS: u32 = 3;

impl Draft<'_> {
    /// The session has answered, and all its children have ended.
    pub(super) fn conclude(&mut self) -> Flow {
        self.hear(&[crate::store::MailKind::Announcement]);
        let is_unchecked = self.spec.output_schema.is_some() || self.spec.check.is_some();
        if !is_unchecked || self.state.last == Last::Accepted {
            return self.complete();
        }
        if self.take_slot() {
            self.record(Record::Checking);
            self.decision.effects.push(Effect::Check(self.state.task.said.clone().unwrap_or_default()));
        }
        Flow::Rest
    }

    pub(super) fn close_check(&mut self, verdict: &Verdict) {
        match verdict {
            Verdict::Passed(answer) => self.record(Record::Accepted { answer: answer.as_str().into() }),
            Verdict::Failed(reason) | Verdict::Refused(reason) => {
                self.record(Record::Rejected { reason: reason.clone() });
                let (times, is_refused) =
                    (self.state.task.rejections, matches!(verdict, Verdict::Refused(_)));
                // A function would only give the same again.
                if is_refused || self.spec.is_worker {
                    self.setback = Some(Setback::Fail(FailureKind::CheckFailed, reason.clone()));
                } else if times >= MAX_REJECTIONS {
                    let message = format!("its answer was turned down {times} times. {reason}");
                    self.setback = Some(Setback::Fail(FailureKind::CheckFailed, message));
                }
            }
            Verdict::NeedsApproval(permission) => self.ask_approval(None, permission),
            Verdict::Aborted => {}
        }
    }
}
