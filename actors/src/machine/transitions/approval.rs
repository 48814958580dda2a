//! A call or a check that waits for the user's consent. It counts as not started, and holds no slot.

use crate::machine::decide::{DecisionBuilder, Flow, PendingOutcome};
use crate::machine::{Mail, Record};
use crate::store::MailKind;
use crate::{Approval, CallId, Consent, FailureKind, Permission, Wait, WaitReason};

impl DecisionBuilder<'_> {
    /// One at a time: another call that needs approval asks again when its turn comes.
    pub(crate) fn ask_approval(&mut self, call: Option<CallId>, permission: &Permission) {
        if self.state.progress.approval.is_none() && !self.is_overruled() {
            let (session, number) = (self.spec.id, self.state.approvals + 1);
            let approval = Approval { session, number, call, permission: permission.clone() };
            self.record(Record::ApprovalAsked(approval));
        }
    }

    pub(crate) fn await_approval(&mut self) -> Flow {
        self.wait(Wait { reason: WaitReason::Approval, until: None })
    }

    /// The first word on a request holds. A second, or one that a steer has overtaken, comes too late.
    pub(crate) fn take_consent(&mut self) -> Option<Flow> {
        let (receipt, mail) = self.inbox.first(MailKind::Consent)?;
        let Mail::Consent { number, consent } = *mail else { return None };
        let asked = self.state.progress.approval.as_deref().filter(|asked| asked.number == number);
        let call = asked.map(|asked| asked.call);
        self.consume(
            receipt,
            Record::ApprovalAnswered { number, consent, receipt, too_late: call.is_none() },
        );
        match call.filter(|_| consent == Consent::Deny) {
            Some(Some(call)) => {
                let call = self.state.calls.get(&call)?.call.clone();
                self.finish_call(&call, Err("Not run: the user said no. Do not try it another way.".into()));
            }
            Some(None) => {
                let reason = "the check may not run: the user said no".to_owned();
                self.record(Record::Rejected { reason: reason.clone() });
                self.pending = Some(PendingOutcome::Fail(FailureKind::CheckFailed, reason));
            }
            None => {}
        }
        Some(Flow::Continue)
    }
}
