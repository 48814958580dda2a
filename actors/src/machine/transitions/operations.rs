//! Records what a worker's operations do, and says what a parked worker waits for.
//!
//! Which call of the function meets which record is decided by the run, since that lasts no longer than the function.

use std::sync::Arc;

use serde_json::json;

use crate::machine::builder::{DecisionBuilder, Flow};
use crate::machine::{Effect, Mail, OperationChange, OperationOutcome, Record};
use crate::store::MailKind;
use crate::types::operation::OperationId;
use crate::{Approval, OperationKind, Wait, WaitReason};

impl DecisionBuilder<'_> {
    /// A function that is being stopped starts and takes nothing more, but the work that it has done is recorded.
    pub(crate) fn record_operations(&mut self, changes: &[OperationChange]) {
        let must_abort = self.must_abort();
        let is_work_done = |change: &OperationChange| match change {
            OperationChange::End(id, _) => id.kind == OperationKind::Step,
            change => matches!(change, OperationChange::Forget(_)),
        };
        for change in changes.iter().filter(|change| !must_abort || is_work_done(change)) {
            self.record_operation(change.clone());
        }
    }

    fn record_operation(&mut self, change: OperationChange) {
        match change {
            OperationChange::Start(operation, until) => {
                self.record(Record::OperationStarted { operation, until })
            }
            OperationChange::End(operation, outcome) => {
                self.record(Record::OperationEnded { operation, outcome })
            }
            OperationChange::TakeSignal { receipt, topic, value, holder } => {
                // A signal that was taken before, and given back, has left the inbox already.
                if self.inbox.signal(receipt).is_some() {
                    self.remove_mail(receipt);
                }
                self.record(Record::SignalReceived { receipt, topic, value, holder });
            }
            OperationChange::ReturnSignal(receipt) => self.record(Record::SignalReturned { receipt }),
            OperationChange::RejectSignal { receipt, topic, reason } => {
                if !self.state.rejected_signals.contains(&receipt) {
                    self.record(Record::SignalRejected { receipt, topic, reason });
                }
            }
            OperationChange::Ask(operation, question) => {
                if let Some(parent) = self.spec.parent.filter(|_| self.spec.is_attended) {
                    let (child, label) = (self.spec.id, self.spec.label.clone());
                    self.post(parent, Mail::Question { child, label, question: question.clone() });
                }
                self.record(Record::Asked { question, operation: Some(operation) });
            }
            OperationChange::AskApproval(operation, permission) => {
                let number = self.state.approvals + 1;
                let approval = Approval { session: self.spec.id, number, call: None, permission };
                self.record(Record::ApprovalAsked { approval, operation: Some(operation) });
            }
            OperationChange::Withdraw(operation) => self.record(Record::Withdrawn { operation }),
            OperationChange::Forget(forgotten) => self.record(Record::Forgotten(forgotten)),
        }
    }

    /// Records the answer to a worker's question, whether or not its function is running.
    pub(crate) fn answer_worker(&mut self) -> Option<Flow> {
        let operation = self.state.asking.clone()?;
        let (receipt, mail) = self.inbox.first(MailKind::Message)?;
        let Mail::Answer { text, question } = &*mail else { return None };
        if question.is_some() && *question != self.state.progress.question {
            self.discard(receipt, &mail, true);
        } else if self.is_unguarded(receipt) {
            return None;
        } else {
            self.consume(receipt, Record::Answered { text: text.clone(), receipt });
            self.end_operation(operation, &json!(text));
        }
        Some(Flow::Continue)
    }

    /// Sends an answer to the guard hooks while the function that asked for it runs.
    pub(crate) fn guard_answer(&mut self) {
        if self.env.function.is_some_and(|function| !function.is_guarding)
            && let Some((receipt, mail)) = self.inbox.first(MailKind::Message)
            && let Mail::Answer { text, .. } = &*mail
            && self.is_unguarded(receipt)
        {
            self.decision.effects.push(Effect::GuardMail { receipt, text: Some(text.as_str().into()) });
        }
    }

    fn is_unguarded(&self, receipt: u64) -> bool {
        receipt > self.state.screened_mail && self.env.catalog.task_guard_points(&self.spec).next().is_some()
    }

    pub(crate) fn end_operation(&mut self, operation: OperationId, value: &serde_json::Value) {
        let outcome = OperationOutcome::Value(value.to_string().into());
        self.record(Record::OperationEnded { operation, outcome });
    }

    /// Gives up the slot of a function that only waits.
    pub(crate) fn park(&mut self) {
        let awaited = self.env.function.map(|function| function.awaited);
        match awaited.and_then(|awaited| Some((awaited.wait?, &awaited.topics))) {
            Some((wait, topics)) => self.wait_for_signals(wait, topics),
            None => self.wait_for_children(),
        };
    }

    /// Records a wait, with the topics on which a signal would end it.
    pub(crate) fn wait_for_signals(&mut self, wait: Wait, topics: &[Arc<str>]) -> Flow {
        let flow = self.wait(wait);
        let shown = self.state.progress.topics.iter().map(String::as_str);
        if self.state.progress.waiting.is_some() && !shown.eq(topics.iter().map(|topic| &**topic)) {
            self.record(Record::Listening { topics: topics.iter().map(|topic| topic.to_string()).collect() });
        }
        flow
    }
}

impl WaitReason {
    /// Whether mail may end such a wait before its time, so that the session must look again at each step.
    pub(crate) fn ends_early(self) -> bool {
        matches!(self, Self::Children | Self::Sleep | Self::Signal | Self::Answer | Self::Approval)
    }
}
