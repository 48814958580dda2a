//! Calling hooks: guards before what they guard, and observers after the commit that they are told of.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::Value;
use tokio::task::JoinHandle;

use super::{Runtime, Site, panic_message};
use crate::catalog::builtin::{Builtin, SpawnArguments};
use crate::machine::{Machine, Record};
use crate::text::clip;
use crate::traits::hook::RegisteredHook;
use crate::types::error::with_causes;
use crate::{Advice, Arguments, Error, HookContext, HookPoint, Moment, Spec, ToolCall};

/// At once, in one process. A thousand children that end together must not start a thousand programs.
pub(super) const MAX_OBSERVERS: usize = 16;
const MAX_REASON_BYTES: usize = 4_000;

impl HookContext {
    pub(super) fn at(site: Site) -> Self {
        Self { runtime: Arc::clone(&site.runtime), spec: Arc::clone(&site.spec), site: Some(Arc::new(site)) }
    }

    /// An error is a refusal, in words for the model.
    pub(super) async fn ask(&self, hooked: &RegisteredHook, moment: &Moment) -> Result<Advice, String> {
        let call = AssertUnwindSafe(hooked.hook.call(moment, self)).catch_unwind();
        let why = match tokio::time::timeout(hooked.timeout, call).await {
            Ok(Ok(Ok(Advice { refusal: Some(reason), .. }))) if moment.point().is_guard() => {
                format!("refused: {reason}")
            }
            Ok(Ok(Ok(advice))) => return Ok(advice),
            Ok(Ok(Err(error))) => format!("failed: {}", with_causes(&error)),
            Ok(Err(panic)) => format!("crashed: {}", panic_message(&*panic)),
            Err(_) => format!("passed its timeout of {:?}", hooked.timeout),
        };
        Err(clip(
            &self.runtime.catalog.secrets.redacted(format!("the hook `{}` {why}", hooked.name)),
            MAX_REASON_BYTES,
        ))
    }

    pub(super) async fn notify(&self, moment: &Moment) {
        for hooked in self.runtime.catalog.hooks.at(moment.point()) {
            if let Err(failure) = self.ask(hooked, moment).await {
                tracing::warn!(session = %self.spec.id, "at {}, {failure}", moment.point());
            }
        }
    }

    /// The arguments that the guards want in place of the call's, if any.
    pub(super) async fn vet_call(&self, call: &ToolCall) -> Result<Option<String>, String> {
        let (catalog, mut changed) = (&self.runtime.catalog, None::<String>);
        for hooked in catalog.hooks.at(HookPoint::BeforeToolCall) {
            let arguments = as_json(changed.as_ref().unwrap_or(&call.arguments));
            let advice =
                self.ask(hooked, &Moment::BeforeToolCall { tool: call.name.clone(), arguments }).await?;
            changed =
                advice.arguments.map(|arguments| catalog.secrets.redacted(arguments.to_string())).or(changed);
        }
        // One that does not parse spawns nothing.
        if call.name == Builtin::Spawn.name()
            && let Ok(spawn) =
                Arguments(changed.as_ref().unwrap_or(&call.arguments)).parse::<SpawnArguments>()
        {
            self.vet_spawn(spawn.agent(&self.spec), spawn.task, spawn.label).await?;
        }
        Ok(changed)
    }

    async fn vet_spawn(&self, agent: String, task: String, label: Option<String>) -> Result<(), String> {
        let moment = Moment::SubagentSpawning { agent, task, label };
        for hooked in self.runtime.catalog.hooks.at(moment.point()) {
            drop(self.ask(hooked, &moment).await?);
        }
        Ok(())
    }
}

impl Runtime {
    /// For a worker's spawn.
    pub(crate) async fn vet_birth(self: &Arc<Self>, parent: &Arc<Spec>, child: &Spec) -> Result<(), Error> {
        if !self.catalog.hooks.has(HookPoint::SubagentSpawning) {
            return Ok(());
        }
        let cx = HookContext { runtime: Arc::clone(self), spec: Arc::clone(parent), site: None };
        Box::pin(cx.vet_spawn(child.agent.clone(), child.task.clone(), child.label.clone()))
            .await
            .map_err(Error::Forbidden)
    }

    /// Tells the observers of a commit that is stored and not yet applied, once those of `earlier` are done.
    pub(super) fn observe(
        self: &Arc<Self>,
        machine: &Machine,
        records: &[Record],
        is_first: bool,
        earlier: &mut Option<JoinHandle<()>>,
    ) {
        let mut moments = moments(machine, records, is_first);
        moments.retain(|moment| self.catalog.hooks.has(moment.point()));
        if moments.is_empty() {
            return;
        }
        let (cx, before) = (
            HookContext { runtime: Arc::clone(self), spec: Arc::clone(machine.spec()), site: None },
            earlier.take(),
        );
        *earlier = Some(self.calls.spawn(async move {
            if let Some(before) = before {
                let _ = before.await;
            }
            let _turn = cx.runtime.observers.acquire().await;
            for moment in &moments {
                cx.notify(moment).await;
            }
        }));
    }
}

fn moments(machine: &Machine, records: &[Record], is_first: bool) -> Vec<Moment> {
    let mut moments = Vec::from_iter(is_first.then_some(Moment::SessionStart {}));
    let (mut calls, mut has_task): (Vec<_>, _) =
        (machine.open_calls().collect(), machine.progress().outcome.is_none());
    for record in records {
        match record {
            Record::Replied { calls: new, .. } => calls.extend(new),
            Record::Reopened(_) => has_task = true,
            Record::ToolEnded { call, name, status, output, .. } => {
                let arguments =
                    calls.iter().find(|open| open.id == *call).map(|open| as_json(&open.arguments));
                let (tool, status, output) = (name.clone(), *status, output.clone());
                moments.push(Moment::AfterToolCall {
                    tool,
                    arguments: arguments.unwrap_or_default(),
                    status,
                    output,
                });
            }
            Record::Compacted(it) => moments.push(Moment::AfterCompaction {
                result: it.result,
                tokens_before: it.tokens_before,
                tokens_after: it.tokens_after,
                note: it.edit.as_ref().and_then(|edit| edit.note.clone()),
            }),
            Record::Spawned { child, title, .. } => {
                moments.push(Moment::SubagentSpawned { child: *child, title: title.clone() })
            }
            Record::Idled(outcome) | Record::Ended(outcome) => {
                if std::mem::take(&mut has_task) {
                    moments.push(Moment::AgentEnd { outcome: outcome.clone() });
                    moments.extend(
                        machine.spec().parent.map(|_| Moment::SubagentEnded { outcome: outcome.clone() }),
                    );
                }
                moments.extend(
                    matches!(record, Record::Ended(_))
                        .then(|| Moment::SessionEnd { outcome: outcome.clone() }),
                );
            }
            _ => {}
        }
    }
    moments
}

/// As the tool would read them, or as a string where it would not.
fn as_json(arguments: &str) -> Value {
    Arguments(arguments).parse().unwrap_or_else(|_| arguments.into())
}
