//! Calls a hook with its timeout, and runs the guards on tool calls and spawns.
//!
//! A guard that fails, panics or times out refuses.

use serde_json::Value;

use super::hook_context::HookContext;
use crate::catalog::builtin::{Builtin, SpawnArguments};
use crate::machine::GuardRefusal;
use crate::runtime::panics::catch_panic;
use crate::text::clip;
use crate::traits::hook::RegisteredHook;
use crate::types::error::with_causes;
use crate::{Advice, Arguments, HookPoint, Moment, ToolCall};

const MAX_REASON_BYTES: usize = 4_000;

impl HookContext {
    pub(super) async fn call_hook(
        &self,
        hook: &RegisteredHook,
        moment: &Moment,
    ) -> Result<Advice, GuardRefusal> {
        let reason = match tokio::time::timeout(hook.timeout, catch_panic(hook.hook.call(moment, self))).await
        {
            Ok(Ok(Ok(Advice { refusal: Some(reason), .. }))) if moment.point().is_guard() => {
                format!("refused: {reason}")
            }
            Ok(Ok(Ok(advice))) => return Ok(advice),
            Ok(Ok(Err(error))) => format!("failed: {}", with_causes(&error)),
            Ok(Err(panic)) => format!("crashed: {panic}"),
            Err(_) => format!("passed its timeout of {:?}", hook.timeout),
        };
        let refusal = self.runtime.catalog.secrets.redacted(format!("the hook `{}` {reason}", hook.name));
        Err(GuardRefusal(clip(&refusal, MAX_REASON_BYTES)))
    }

    /// Calls the observers of this moment. Their failures are only logged.
    pub(super) async fn notify(&self, moment: &Moment) {
        for hook in self.runtime.catalog.hooks.at(moment.point()) {
            if let Err(failure) = self.call_hook(hook, moment).await {
                tracing::warn!(session = %self.spec.id, "at {}, {failure}", moment.point());
            }
        }
    }

    /// Returns the arguments that the guards want in place of the call's, if any.
    pub(crate) async fn guard_call(&self, call: &ToolCall) -> Result<Option<String>, GuardRefusal> {
        let catalog = &self.runtime.catalog;
        let mut changed: Option<String> = None;
        for hook in catalog.hooks.at(HookPoint::BeforeToolCall) {
            let arguments = arguments_as_json(changed.as_ref().unwrap_or(&call.arguments));
            let moment = Moment::BeforeToolCall { tool: call.name.clone(), arguments };
            if let Some(arguments) = self.call_hook(hook, &moment).await?.arguments {
                // A guard's arguments are read as a model's are, before the next guard sees them.
                let written =
                    ToolCall { id: call.id, name: call.name.clone(), arguments: arguments.to_string() };
                let read = self.scope.as_ref().map(|scope| scope.setup.normalized_arguments(&written));
                changed = Some(catalog.secrets.redacted(read.unwrap_or(written.arguments)));
            }
        }
        // A spawn whose arguments do not parse starts nothing, and so needs no guard.
        if call.name == Builtin::Spawn.name()
            && let Ok(spawn) =
                Arguments(changed.as_ref().unwrap_or(&call.arguments)).parse::<SpawnArguments>()
        {
            self.guard_spawn(spawn.agent(&self.spec), spawn.task, spawn.label).await?;
        }
        Ok(changed)
    }

    pub(crate) async fn guard_spawn(
        &self,
        agent: String,
        task: String,
        label: Option<String>,
    ) -> Result<(), GuardRefusal> {
        let moment = Moment::SubagentSpawning { agent, task, label };
        for hook in self.runtime.catalog.hooks.at(moment.point()) {
            drop(self.call_hook(hook, &moment).await?);
        }
        Ok(())
    }
}

/// Parses the arguments as the tool would. If they do not parse, they become a JSON string.
pub(super) fn arguments_as_json(arguments: &str) -> Value {
    Arguments(arguments).parse().unwrap_or_else(|_| arguments.into())
}
