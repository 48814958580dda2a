//! Applies a session's [`OnFailure`] policy. The session restarts itself, and asks its parent to do anything
//! that affects others.

use std::time::Duration;

use crate::machine::builder::{DecisionBuilder, Flow};
use crate::machine::state::LastMessage;
use crate::machine::{Mail, Record};
use crate::store::MailKind;
use crate::{EndReason, FailureKind, OnFailure, Outcome, SessionId, Timestamp, Wait, WaitReason};

impl DecisionBuilder<'_> {
    /// Begins a restart if the policy allows one. Returns `None` if the failure is final.
    pub(crate) fn restart_after(&mut self, outcome: &Outcome) -> Option<Flow> {
        let policy = self.spec.on_failure.restarts()?;
        let now = self.env.now;
        let counts =
            |at: &&Timestamp| policy.within_ms.is_none_or(|ms| now.since(**at) < Duration::from_millis(ms));
        let earlier = u32::try_from(self.state.restarts.iter().take_while(counts).count()).ok()?;
        let is_futile = matches!(outcome.error.as_ref()?.kind, FailureKind::Budget | FailureKind::Merge)
            || self.state.merging.request.is_some()
            || self.state.progress.outcome.is_some();
        if is_futile || earlier >= policy.max {
            return None;
        }
        if let (OnFailure::RestartAll(_), Some(parent)) = (self.spec.on_failure, self.spec.parent) {
            let cause = format!("its sibling {:?} failed", self.spec.title());
            self.post(parent, Mail::Escalation { child: self.spec.id, cause, fails_parent: false });
        }
        Some(self.begin_restart(outcome.to_string(), now + policy.delay(earlier), Some(earlier)))
    }

    fn begin_restart(&mut self, cause: String, not_before: Timestamp, earlier: Option<u32>) -> Flow {
        self.pending = None;
        self.kill_children(EndReason::Killed);
        self.record(Record::Restarting { cause, not_before, earlier });
        Flow::Continue
    }

    pub(crate) fn start_over(&mut self, cause: String, not_before: Timestamp) -> Flow {
        if not_before > self.env.now {
            return self.wait(Wait::new(WaitReason::Backoff, Some(not_before)));
        }
        self.remove_all_mail(&[MailKind::Question]);
        self.record(Record::StartedOver { cause });
        Flow::Continue
    }

    /// Asks the parent to fail too, if the policy is fail-fast.
    pub(crate) fn escalate(&mut self, parent: SessionId, outcome: &Outcome) {
        if self.spec.on_failure == OnFailure::FailFast && outcome.error.is_some() {
            let cause = format!("its child {:?} ended as {outcome}", self.spec.title());
            self.post(parent, Mail::Escalation { child: self.spec.id, cause, fails_parent: true });
        }
    }

    /// Handles the failure of a child or a sibling. It is ignored if the session has no work in progress.
    pub(crate) fn handle_escalation(&mut self) -> Option<Flow> {
        let (id, mail) =
            self.inbox.first(MailKind::Escalation).or_else(|| self.inbox.first(MailKind::Restart))?;
        self.remove_mail(id);
        let state = &self.state;
        if state.ending.is_some() || state.progress.outcome.is_some() || state.last == LastMessage::Nothing {
            return Some(Flow::Continue);
        }
        Some(match Mail::clone(&mail) {
            Mail::Escalation { cause, fails_parent: true, .. } => self.fail(FailureKind::ChildFailed, cause),
            Mail::Escalation { child, cause, .. } => {
                for sibling in self.state.children.pending().into_iter().filter(|other| *other != child) {
                    self.post(sibling, Mail::Restart { cause: cause.clone() });
                }
                self.record(Record::RestartedAll { child });
                Flow::Continue
            }
            Mail::Restart { cause } => self.begin_restart(cause, self.env.now, None),
            _ => Flow::Continue,
        })
    }
}
