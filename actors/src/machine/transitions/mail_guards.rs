//! Puts the messages, answers and steers that come in mid-task to the guards that the task passed.
//!
//! A message or an answer stays in the inbox until they have passed it, so a refusal costs the task nothing. A steer
//! cannot wait: it stops the old work at once, and is judged before the new work begins. If it is refused there is no work
//! to go back to, and the task fails.

use std::sync::Arc;

use super::questions::USE_JUDGMENT;
use crate::FailureKind;
use crate::catalog::builtin::Builtin;
use crate::machine::decide::{DecisionBuilder, Flow, PendingOutcome};
use crate::machine::state::Stage;
use crate::machine::{Effect, Mail, Record};
use crate::store::MailKind;

impl DecisionBuilder<'_> {
    /// `None` if nothing waits for the guards.
    pub(crate) fn screen(&mut self) -> Option<Flow> {
        let effect = self.screen_steer().or_else(|| self.screen_mail())?;
        self.env.catalog.task_guard_points(&self.spec).next()?;
        if self.take_slot() {
            self.decision.effects.push(effect);
        }
        Some(Flow::Rest)
    }

    /// Until an agent has been briefed, its orders are judged together with its task.
    fn screen_steer(&self) -> Option<Effect> {
        let receipt = self.state.unscreened_steer?;
        let is_due = self.spec.is_worker || self.state.task.briefing.is_some();
        is_due.then(|| Effect::GuardMail { receipt, text: self.state.instruction.clone() })
    }

    fn screen_mail(&self) -> Option<Effect> {
        let (receipt, mail) = self.inbox.first_after(MailKind::Message, self.state.screened_mail)?;
        let text = match &**mail {
            Mail::Message { text, .. } if self.state.task.briefing.is_some() => text,
            Mail::Answer { text } => text,
            _ => return None,
        };
        Some(Effect::GuardMail { receipt, text: Some(text.as_str().into()) })
    }

    pub(crate) fn take_screening(&mut self, receipt: u64, verdict: &Result<(), String>) {
        let Err(refusal) = verdict else { return self.record(Record::Screened { receipt }) };
        if self.state.unscreened_steer == Some(receipt) {
            self.pending = Some(PendingOutcome::Fail(FailureKind::Hook, refusal.clone()));
            return;
        }
        // A stop or the session's end may have cleared it meanwhile.
        let mail = self.inbox.first_after(MailKind::Message, receipt - 1).filter(|(id, _)| *id == receipt);
        let Some(mail) = mail.map(|(_, mail)| Arc::clone(mail)) else { return };
        let (Mail::Message { text, .. } | Mail::Answer { text }) = &*mail else { return };
        let refusal = Some(refusal.clone());
        self.consume(receipt, Record::Cleared { text: text.clone(), receipt, too_late: false, refusal });
        if matches!(*mail, Mail::Answer { .. }) {
            self.end_question();
        }
    }

    /// Whoever answered counts the question as settled, so no other answer would come.
    fn end_question(&mut self) {
        let asking = self.state.calls.values().find(|open| {
            open.stage != Stage::Pending && self.env.setup.builtin(&open.call.name) == Some(Builtin::Ask)
        });
        if let Some(call) = asking.map(|open| Arc::clone(&open.call)) {
            self.finish_call(&call, Err(format!("A guard refused the answer. {USE_JUDGMENT}")));
        }
    }
}
