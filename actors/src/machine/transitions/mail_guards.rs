//! Runs the task's guard hooks on the messages, answers and steers that arrive during the task.
//!
//! A message or an answer stays in the inbox until the guards accept it, so a refusal does not affect the
//! task. A steer cannot wait: it stops the old work at once, and is checked before the new work begins. If a
//! steer is refused there is no work to return to, so the task fails.

use std::sync::Arc;

use super::questions::USE_JUDGMENT;
use crate::FailureKind;
use crate::catalog::builtin::Builtin;
use crate::machine::builder::{DecisionBuilder, Flow, PendingOutcome};
use crate::machine::state::Stage;
use crate::machine::{Effect, Mail, Record};
use crate::store::MailKind;

impl DecisionBuilder<'_> {
    /// Returns `None` if no mail is waiting for the guards.
    pub(crate) fn guard_mail(&mut self) -> Option<Flow> {
        let effect = self.next_unguarded_steer().or_else(|| self.next_unguarded_message())?;
        self.env.catalog.task_guard_points(&self.spec).next()?;
        if self.take_slot() {
            self.decision.effects.push(effect);
        }
        Some(Flow::Done)
    }

    /// Until an agent's task has passed the guards, a steer is checked together with that task.
    fn next_unguarded_steer(&self) -> Option<Effect> {
        let receipt = self.state.unscreened_steer?;
        let is_due = self.spec.is_worker || self.state.task.prompt_setup.is_some();
        is_due.then(|| Effect::GuardMail { receipt, text: self.state.instruction.clone() })
    }

    fn next_unguarded_message(&self) -> Option<Effect> {
        let (receipt, mail) = self.inbox.first_after(MailKind::Message, self.state.screened_mail)?;
        let text = match &**mail {
            Mail::Message { text, .. } if self.state.task.prompt_setup.is_some() => text,
            Mail::Answer { text } => text,
            _ => return None,
        };
        Some(Effect::GuardMail { receipt, text: Some(text.as_str().into()) })
    }

    pub(crate) fn handle_mail_verdict(&mut self, receipt: u64, verdict: &Result<(), String>) {
        let Err(refusal) = verdict else { return self.record(Record::Screened { receipt }) };
        if self.state.unscreened_steer == Some(receipt) {
            self.pending = Some(PendingOutcome::fail(FailureKind::Hook, refusal.clone()));
            return;
        }
        // A stop or the session's end may have discarded the mail in the meantime.
        let mail = self.inbox.first_after(MailKind::Message, receipt - 1).filter(|(id, _)| *id == receipt);
        let Some(mail) = mail.map(|(_, mail)| Arc::clone(mail)) else { return };
        let (Mail::Message { text, .. } | Mail::Answer { text }) = &*mail else { return };
        let refusal = Some(refusal.clone());
        self.consume(receipt, Record::Cleared { text: text.clone(), receipt, too_late: false, refusal });
        if matches!(*mail, Mail::Answer { .. }) {
            self.end_question();
        }
    }

    /// Fails the open `ask` call. The sender considers the question answered, so no other answer would come.
    fn end_question(&mut self) {
        let asking = self.state.calls.values().find(|open| {
            open.stage != Stage::Pending && self.env.setup.builtin(&open.call.name) == Some(Builtin::Ask)
        });
        if let Some(call) = asking.map(|open| Arc::clone(&open.call)) {
            self.finish_call(&call, Err(format!("A guard refused the answer. {USE_JUDGMENT}")));
        }
    }
}
