//! Reopens a settled session that receives a new task, a retry, or notice that a child is working again.
//!
//! The write that wakes a child also notifies its parent, which then expects one announcement. A woken
//! session therefore always announces again, even if only quietly and with its earlier outcome.

use crate::machine::builder::{DecisionBuilder, Flow};
use crate::machine::record::ReopenCause;
use crate::machine::state::Ending;
use crate::machine::{Mail, Record};
use crate::store::MailKind;
use crate::{EndReason, Outcome};

impl DecisionBuilder<'_> {
    pub(crate) fn wake(&mut self) -> Flow {
        if self.inbox.is_empty() && !self.has_new_signals() {
            return Flow::Done;
        }
        self.record(Record::Queued);
        Flow::Continue
    }

    /// Handles the notice that a child has been reopened. A session that is ending kills it again.
    pub(crate) fn handle_reopened_child(&mut self) -> Option<Flow> {
        let (id, mail) = self.inbox.first(MailKind::Reopened)?;
        let Mail::Reopened(child) = *mail else { return None };
        self.consume(id, Record::Recalled { child });
        match &self.state.ending {
            Some(Ending::Settle { outcome, .. }) => {
                self.post(child, Mail::Kill(outcome.end_reason.for_children()))
            }
            Some(Ending::StartOver { .. }) => self.post(child, Mail::Kill(EndReason::Killed)),
            None => {}
        }
        Some(Flow::Continue)
    }

    pub(crate) fn retry(&mut self) -> Option<Flow> {
        let (receipt, mail) = self.inbox.first(MailKind::Retry)?;
        let Mail::Retry { text, .. } = Mail::clone(&mail) else { return None };
        let earlier = self.state.progress.outcome.as_ref().map(Outcome::to_string).unwrap_or_default();
        self.reconfigure();
        self.remove_mail(receipt);
        self.record(Record::Reopened(ReopenCause::Retry));
        self.deliver_task();
        match text {
            Some(text) if self.spec.is_worker => self.record(Record::Steered { text, receipt }),
            None if self.spec.is_worker => {}
            text => {
                let instruction = text.as_deref().unwrap_or("Go on from where you stopped.");
                let children = if self.env.setup.can_answer() {
                    " Subagents that had not finished stay ended unless you retry them."
                } else {
                    ""
                };
                let text = format!(
                    "[Runtime] You had ended as {earlier}. You have more time and turns now.{children}\n{instruction}"
                );
                self.record(Record::Received {
                    text,
                    images: Vec::new(),
                    receipt: Some(receipt),
                    trigger: None,
                });
            }
        }
        Some(Flow::Continue)
    }

    /// Decides what a woken session does next. Returns `None` if a task is in progress or a compaction is
    /// due.
    pub(crate) fn between_tasks(&mut self) -> Option<Flow> {
        let outcome = self.state.progress.outcome.as_ref()?;
        let has_input = self.inbox.has(MailKind::Message) || self.inbox.has(MailKind::Steer);
        if has_input || self.inbox.has_child_input() {
            self.deliver_task();
            self.record(Record::Reopened(if has_input { ReopenCause::Task } else { ReopenCause::Child }));
            Some(Flow::Continue)
        } else if self.inbox.has(MailKind::Compact) && self.spec.stays_open && !self.state.has_ended {
            None
        } else if self.live_children() > 0 {
            Some(self.wait_for_children())
        } else {
            let outcome = outcome.clone();
            let is_final = self.state.has_ended;
            self.read_mail(&[MailKind::Announcement]);
            let must_close_children = is_final && !self.state.children.idle.is_empty();
            Some(if must_close_children {
                self.begin_ending(outcome, true)
            } else {
                self.settle(outcome, is_final)
            })
        }
    }
}
