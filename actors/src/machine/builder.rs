//! A decision under construction, with the operations that all transitions share.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::Machine;
use super::decision::Decision;
use super::history::History;
use super::input::Environment;
use super::mail::{Inbox, Mail};
use super::merge::MergeRecord;
use super::operations::Operations;
use super::record::Record;
use super::state::State;
use crate::store::MailKind;
use crate::{
    CompactionCause, ErrorClass, Failure, FailureKind, SessionId, Spec, Status, Timestamp, Wait, WaitReason,
};

/// Builds one [`Decision`].
///
/// Each record is applied to a copy of the state as soon as it is emitted, so that later rules see its
/// effect. The copies are made on the first write, because most mail that reaches a busy session changes
/// nothing yet.
pub(super) struct DecisionBuilder<'a> {
    pub(super) spec: Cow<'a, Spec>,
    pub(super) state: Cow<'a, State>,
    pub(super) inbox: Cow<'a, Inbox>,
    /// The history as it was before this decision. New records are not applied to it.
    pub(super) history: &'a History,
    /// These too are as they were before it.
    pub(super) operations: &'a Operations,
    pub(super) env: Environment<'a>,
    pub(super) decision: Decision,
    /// The next step that the input calls for, unless a kill, the deadline or a steer outranks it.
    pub(super) pending: Option<PendingOutcome>,
}

pub(super) enum PendingOutcome {
    Fail(Failure),
    Wait(Wait),
    /// The number is the context window to fit into, if it is known.
    Compact(CompactionCause, Option<u64>),
}

impl PendingOutcome {
    pub(super) fn fail(kind: FailureKind, message: String) -> Self {
        Self::Fail(Failure::new(kind, message))
    }

    pub(super) fn wait_out(cause: ErrorClass, reason: WaitReason, until: Timestamp) -> Self {
        Self::Wait(Wait { reason, until: Some(until), cause: Some(cause) })
    }
}

/// Whether another rule may apply, or the session can go no further for now.
#[derive(PartialEq)]
pub(super) enum Flow {
    Continue,
    Done,
}

impl<'a> DecisionBuilder<'a> {
    pub(super) fn new(machine: &'a Machine, env: Environment<'a>) -> Self {
        Self {
            spec: Cow::Borrowed(&machine.spec),
            state: Cow::Borrowed(&machine.state),
            history: &machine.history,
            operations: &machine.operations,
            inbox: Cow::Borrowed(env.inbox),
            env,
            decision: Decision::default(),
            pending: None,
        }
    }

    pub(super) fn is_past_deadline(&self) -> bool {
        self.state.progress.deadline.is_some_and(|deadline| deadline <= self.env.now)
    }

    /// Whether the calls in flight must be cancelled, and no new ones started.
    pub(super) fn must_abort(&self) -> bool {
        let is_interrupted =
            [MailKind::Steer, MailKind::Kill, MailKind::Restart].iter().any(|kind| self.inbox.has(*kind));
        is_interrupted || self.state.ending.is_some() || self.env.stopping || self.is_past_deadline()
    }

    /// Whether the session has a lane slot and may start work. If not, it is queued or waits in quarantine.
    pub(super) fn take_slot(&mut self) -> bool {
        if self.env.is_quarantined && !self.env.stopping {
            self.wait(Wait::new(WaitReason::Quarantine, None));
            return false;
        }
        if !self.env.has_slot || self.env.stopping {
            if self.state.status == Status::Waiting {
                self.record(Record::Queued);
            }
            return false;
        }
        if self.state.progress.started_at.is_none() && self.state.progress.outcome.is_none() {
            let deadline = self.spec.timeout_ms.map(|ms| self.env.now + Duration::from_millis(ms));
            self.record(Record::Started { deadline });
        } else if self.state.status != Status::Running {
            self.record(Record::Running);
        }
        true
    }

    /// Records a wait, unless its end has already passed.
    pub(super) fn wait(&mut self, wait: Wait) -> Flow {
        if wait.until.is_some_and(|until| until <= self.env.now) {
            return Flow::Continue;
        }
        if self.state.progress.waiting != Some(wait) {
            self.record(Record::Waiting(wait));
        }
        Flow::Done
    }

    pub(super) fn wait_for_children(&mut self) -> Flow {
        self.dismiss_questions();
        self.wait(Wait::new(WaitReason::Children, None))
    }

    /// The number of children that are still working.
    pub(super) fn live_children(&self) -> usize {
        self.state.children.live(&self.inbox)
    }

    pub(super) fn record(&mut self, record: Record) {
        if self.state.withdraws_change(&record) {
            self.record(Record::Merge(MergeRecord::Withdrawn));
        }
        if record.changes_spec() {
            record.apply_to(self.spec.to_mut());
        }
        self.state.to_mut().apply(&record, self.env.now);
        self.decision.records.push(record);
    }

    /// Removes mail from the inbox in the commit that logs it, so that it is processed exactly once.
    pub(super) fn consume(&mut self, id: u64, record: Record) {
        self.remove_mail(id);
        self.record(record);
    }

    /// Removes all mail of these kinds without logging it.
    pub(super) fn remove_all_mail(&mut self, kinds: &[MailKind]) {
        for (id, _) in self.inbox.of(kinds) {
            self.remove_mail(id);
        }
    }

    pub(super) fn remove_mail(&mut self, id: u64) {
        self.inbox.to_mut().remove(id);
        self.decision.consumed.push(id);
    }

    pub(super) fn post(&mut self, to: SessionId, mail: Mail) {
        self.decision.mail.push((to, Arc::new(mail)));
    }
}
