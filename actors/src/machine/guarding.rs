//! Where a session waits for its guards: at the start of a task, and before a call. Their verdicts are records, so
//! nothing that follows them, such as a restart or a wait for approval, asks them again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::draft::{Draft, Setback};
use super::state::{OpenCall, Stage};
use super::{Effect, Record};
use crate::catalog::builtin::Builtin;
use crate::store::MailKind;
use crate::{CallId, FailureKind, HookPoint, Settings, Spec, is_default};

/// What the guards at the start of a task have set. Its JSON is part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Briefing {
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) version: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) model: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) settings: Settings,
    /// It is told after the task.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) context: Vec<String>,
}

impl Briefing {
    pub(crate) fn apply_to(&self, spec: &mut Spec) {
        spec.briefing.clone_from(&self.version);
        self.model.iter().for_each(|model| spec.switch_model(model.clone()));
        spec.settings.extend(self.settings.clone());
    }
}

impl Draft<'_> {
    /// If it is not, the guards are on their way.
    pub(super) fn is_briefed(&mut self) -> bool {
        if self.state.task.briefing.is_some()
            || self.situation.catalog.briefing_points(&self.spec).next().is_none()
        {
            return true;
        }
        // Into the history first, so that the guards judge exactly what the model would be sent.
        self.tell_task();
        self.hear(&[MailKind::Message]);
        self.decision.effects.push(Effect::Brief);
        false
    }

    pub(super) fn take_briefing(&mut self, briefing: &Result<Briefing, String>) {
        match briefing {
            Ok(briefing) => self.record(Record::Briefed(briefing.clone())),
            Err(refusal) => self.setback = Some(Setback::Fail(FailureKind::Hook, refusal.clone())),
        }
    }

    pub(super) fn tell_context(&mut self) {
        if let Some(briefing) = self.state.task.briefing.as_ref().filter(|it| !it.context.is_empty()) {
            self.record(Record::Informed { text: briefing.context.join("\n\n") });
        }
    }

    pub(super) fn needs_vetting(&self, OpenCall { call, stage, is_vetted }: &OpenCall) -> bool {
        let hooks = &self.situation.catalog.hooks;
        let is_guarded = hooks.has(HookPoint::BeforeToolCall)
            || (hooks.has(HookPoint::SubagentSpawning) && call.name == Builtin::Spawn.name());
        is_guarded
            && !is_vetted
            && *stage == Stage::Pending
            && self.situation.menu.handler(&call.name).is_some()
    }

    pub(super) fn take_vetting(&mut self, id: CallId, verdict: &Result<Option<String>, String>) {
        let Some(call) = self.state.calls.get(&id).map(|open| Arc::clone(&open.call)) else { return };
        match verdict {
            Ok(arguments) => self.record(Record::Vetted { call: id, arguments: arguments.clone() }),
            Err(refusal) => self.finish_call(&call, Err(format!("Not run: {refusal}"))),
        }
    }
}
