//! A session that has settled, and gets mail: a new task, a retry, or word that a child has work again.
//!
//! The store tells the parent in the write that wakes a child, and the parent then expects one announcement.
//! So a session that was woken always announces again, if only quietly and with the outcome that it had.

use crate::machine::decide::{DecisionBuilder, Flow};
use crate::machine::record::Reopening;
use crate::machine::state::Ending;
use crate::machine::{Mail, Record};
use crate::store::MailKind;
use crate::{EndReason, Outcome};

impl DecisionBuilder<'_> {
    pub(crate) fn wake(&mut self) -> Flow {
        if self.inbox.is_empty() {
            return Flow::Rest;
        }
        self.record(Record::Queued);
        Flow::Continue
    }

    pub(crate) fn recall(&mut self) -> Option<Flow> {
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
        self.use_up(receipt);
        self.record(Record::Reopened(Reopening::Retry));
        self.tell_task();
        match text {
            Some(text) if self.spec.is_worker => self.record(Record::Steered { text, receipt }),
            None if self.spec.is_worker => {}
            text => {
                let orders = text.as_deref().unwrap_or("Go on from where you stopped.");
                let children = if self.env.setup.can_answer() {
                    " Subagents that had not finished stay ended unless you retry them."
                } else {
                    ""
                };
                let text = format!(
                    "[Runtime] You had ended as {earlier}. You have more time and turns now.{children}\n{orders}"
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

    /// `None` if a task is under way, or there is only a compaction to do.
    pub(crate) fn between_tasks(&mut self) -> Option<Flow> {
        let outcome = self.state.progress.outcome.as_ref()?;
        let is_told = self.inbox.has(MailKind::Message) || self.inbox.has(MailKind::Steer);
        if is_told || self.inbox.has_word_from_children() {
            self.tell_task();
            self.record(Record::Reopened(if is_told { Reopening::Task } else { Reopening::Child }));
            Some(Flow::Continue)
        } else if self.inbox.has(MailKind::Compact) && self.spec.stays_open && !self.state.has_ended {
            None
        } else if self.live_children() > 0 {
            Some(self.wait_for_children())
        } else {
            let (outcome, is_final) = (outcome.clone(), self.state.has_ended);
            self.hear(&[MailKind::Announcement]);
            let must_close_children = is_final && !self.state.children.idle.is_empty();
            Some(if must_close_children {
                self.begin_ending(outcome, true)
            } else {
                self.settle(outcome, is_final)
            })
        }
    }
}
