//! Calls observer hooks after a commit. No session waits for them.

use std::sync::Arc;

use tokio::task::JoinHandle;

use super::hook_context::HookContext;
use super::hooks::arguments_as_json;
use crate::Moment;
use crate::machine::{Machine, Record};
use crate::runtime::components::Runtime;

/// Keeps the observers of one session in commit order.
#[derive(Default)]
pub(crate) struct ObserverQueue {
    last: Option<JoinHandle<()>>,
}

impl ObserverQueue {
    /// `machine` must not have applied the records yet.
    pub(crate) fn push(
        &mut self,
        runtime: &Arc<Runtime>,
        machine: &Machine,
        records: &[Record],
        is_first_commit: bool,
    ) {
        if !runtime.catalog.hooks.has_observers() {
            return;
        }
        let mut moments = moments(machine, records, is_first_commit);
        moments.retain(|moment| runtime.catalog.hooks.has(moment.point()));
        if moments.is_empty() {
            return;
        }
        let cx = HookContext::detached(runtime, machine.spec());
        let previous = self.last.take();
        self.last = Some(runtime.calls.spawn(async move {
            if let Some(previous) = previous {
                let _ = previous.await;
            }
            let _permit = cx.runtime.observer_permits.acquire().await;
            for moment in &moments {
                cx.notify(moment).await;
            }
        }));
    }
}

fn moments(machine: &Machine, records: &[Record], is_first_commit: bool) -> Vec<Moment> {
    let mut moments = Vec::new();
    if is_first_commit {
        moments.push(Moment::SessionStart {});
    }
    let mut calls: Vec<_> = machine.open_calls().collect();
    let mut has_task = machine.progress().outcome.is_none();
    for record in records {
        match record {
            Record::Replied { calls: new, .. } => calls.extend(new),
            Record::Reopened(_) => has_task = true,
            Record::ToolEnded { call, name, status, output, .. } => {
                let call = calls.iter().find(|open| open.id == *call);
                moments.push(Moment::AfterToolCall {
                    tool: name.clone(),
                    arguments: call.map(|call| arguments_as_json(&call.arguments)).unwrap_or_default(),
                    status: *status,
                    output: output.clone(),
                });
            }
            Record::Compacted(compaction) => moments.push(Moment::AfterCompaction {
                result: compaction.result,
                tokens_before: compaction.tokens_before,
                tokens_after: compaction.tokens_after,
                note: compaction.edit.as_ref().and_then(|edit| edit.note.clone()),
            }),
            Record::Spawned { child, title, .. } => {
                moments.push(Moment::SubagentSpawned { child: *child, title: title.clone() })
            }
            Record::Idled(outcome) | Record::Ended(outcome) => {
                if std::mem::take(&mut has_task) {
                    moments.push(Moment::AgentEnd { outcome: outcome.clone() });
                    if machine.spec().parent.is_some() {
                        moments.push(Moment::SubagentEnded { outcome: outcome.clone() });
                    }
                }
                if matches!(record, Record::Ended(_)) {
                    moments.push(Moment::SessionEnd { outcome: outcome.clone() });
                }
            }
            _ => {}
        }
    }
    moments
}
