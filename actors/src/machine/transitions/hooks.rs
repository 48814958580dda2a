//! Where a session waits for its guards: at the start of a task, and before a call. Their spawn_results are records, so
//! nothing that follows them, such as a restart or a wait for approval, asks them again.

use std::sync::Arc;

use crate::catalog::builtin::Builtin;
use crate::machine::decide::{DecisionBuilder, PendingOutcome};
use crate::machine::state::{OpenCall, Stage};
use crate::machine::{Effect, PromptSetup, Record};
use crate::store::MailKind;
use crate::{CallId, FailureKind, HookPoint};

impl DecisionBuilder<'_> {
    /// If it is not, the guards are on their way.
    pub(crate) fn is_briefed(&mut self) -> bool {
        if self.state.task.briefing.is_some()
            || self.env.catalog.task_guard_points(&self.spec).next().is_none()
        {
            return true;
        }
        // Into the history first, so that the guards judge exactly what the model would be sent.
        self.tell_task();
        self.hear(&[MailKind::Message]);
        self.decision.effects.push(Effect::GuardTask);
        false
    }

    pub(crate) fn take_briefing(&mut self, briefing: &Result<PromptSetup, String>) {
        match briefing {
            Ok(briefing) => self.record(Record::Briefed(briefing.clone())),
            Err(refusal) => self.pending = Some(PendingOutcome::Fail(FailureKind::Hook, refusal.clone())),
        }
    }

    pub(crate) fn tell_context(&mut self) {
        if let Some(briefing) = self.state.task.briefing.as_ref().filter(|it| !it.context.is_empty()) {
            self.record(Record::Informed { text: briefing.context.join("\n\n") });
        }
    }

    pub(crate) fn needs_vetting(&self, OpenCall { call, stage, is_vetted }: &OpenCall) -> bool {
        let hooks = &self.env.catalog.hooks;
        let is_guarded = hooks.has(HookPoint::BeforeToolCall)
            || (hooks.has(HookPoint::SubagentSpawning) && call.name == Builtin::Spawn.name());
        is_guarded && !is_vetted && *stage == Stage::Pending && self.env.setup.handler(&call.name).is_some()
    }

    pub(crate) fn take_vetting(&mut self, id: CallId, verdict: &Result<Option<String>, String>) {
        let Some(call) = self.state.calls.get(&id).map(|open| Arc::clone(&open.call)) else { return };
        match verdict {
            Ok(arguments) => self.record(Record::Vetted { call: id, arguments: arguments.clone() }),
            Err(refusal) => self.finish_call(&call, Err(format!("Not run: {refusal}"))),
        }
    }
}
