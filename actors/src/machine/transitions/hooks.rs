//! Runs guard hooks at the start of a task and before a tool call.
//!
//! Their verdicts are recorded, so the hooks are not asked again after a crash or a wait for approval.

use std::sync::Arc;

use crate::catalog::builtin::Builtin;
use crate::machine::builder::{DecisionBuilder, PendingOutcome};
use crate::machine::state::{OpenCall, Stage};
use crate::machine::{Effect, PromptSetup, Record};
use crate::store::MailKind;
use crate::{CallId, FailureKind, HookPoint};

impl DecisionBuilder<'_> {
    /// Whether the task has passed its guard hooks. If it has not, this starts them.
    pub(crate) fn guard_task(&mut self) -> bool {
        if self.state.task.prompt_setup.is_some()
            || self.env.catalog.task_guard_points(&self.spec).next().is_none()
        {
            return true;
        }
        // The input enters the history first, so that the guards see exactly what the model would be sent.
        self.deliver_task();
        self.read_mail(&[MailKind::Message]);
        self.decision.effects.push(Effect::GuardTask);
        false
    }

    pub(crate) fn handle_task_verdict(&mut self, verdict: &Result<PromptSetup, String>) {
        match verdict {
            Ok(setup) => self.record(Record::Briefed(setup.clone())),
            Err(refusal) => self.pending = Some(PendingOutcome::fail(FailureKind::Hook, refusal.clone())),
        }
    }

    /// Adds the context that the guard hooks supplied to the history, once.
    pub(crate) fn deliver_context(&mut self) {
        if let Some(setup) = &self.state.task.prompt_setup
            && !setup.context.is_empty()
        {
            self.record(Record::Informed { text: setup.context.join("\n\n") });
        }
    }

    pub(crate) fn needs_guards(&self, OpenCall { call, stage, is_vetted }: &OpenCall) -> bool {
        let hooks = &self.env.catalog.hooks;
        let is_guarded = hooks.has(HookPoint::BeforeToolCall)
            || (hooks.has(HookPoint::SubagentSpawning) && call.name == Builtin::Spawn.name());
        is_guarded && !is_vetted && *stage == Stage::Pending && self.env.setup.handler(&call.name).is_some()
    }

    pub(crate) fn handle_call_verdict(&mut self, id: CallId, verdict: &Result<Option<String>, String>) {
        let Some(call) = self.state.calls.get(&id).map(|open| Arc::clone(&open.call)) else { return };
        match verdict {
            Ok(arguments) => self.record(Record::Vetted { call: id, arguments: arguments.clone() }),
            Err(refusal) => self.finish_call(&call, Err(format!("Not run: {refusal}"))),
        }
    }
}
