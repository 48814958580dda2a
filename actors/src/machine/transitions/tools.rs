//! The tool calls of a reply: in which order they run, and how each gets exactly one result.

use std::sync::Arc;

use crate::catalog::ToolHandler;
use crate::catalog::builtin::{Action, Builtin, SubagentsArguments};
use crate::machine::decide::{DecisionBuilder, Flow};
use crate::machine::state::{OpenCall, Stage};
use crate::machine::{Effect, Record, ToolOutcome};
use crate::traits::tool::ToolExtras;
use crate::{Arguments, CallId, ToolCall, ToolStatus};

/// The most replay-safe calls of one session that run together.
const MAX_TOGETHER: usize = 16;

const MAY_HAVE_RUN: &str = "It may have done all, part or none of its work. Check before you repeat it.";

impl DecisionBuilder<'_> {
    /// Starts the next call, or the next run of replay-safe neighbours. Yields come last.
    pub(crate) fn run_calls(&mut self) -> Flow {
        let setup = self.env.setup;
        let is = |open: &OpenCall, builtin| setup.builtin(&open.call.name) == Some(builtin);
        let (yields, others): (Vec<_>, Vec<_>) =
            self.state.calls.values().cloned().partition(|open| is(open, Builtin::Yield));
        match (others.first(), yields.first()) {
            (Some(first), _) | (None, Some(first)) if self.needs_vetting(first) => {
                if self.take_slot() {
                    // A call that may not run beside others is judged only when those before it have run.
                    let is_together =
                        |open: &&OpenCall| self.needs_vetting(open) && setup.is_replay_safe(&open.call.name);
                    let count = others.iter().take(MAX_TOGETHER).take_while(is_together).count();
                    let calls = [first].into_iter().chain(others.iter().take(count).skip(1));
                    self.decision.effects.extend(calls.map(|open| Effect::GuardCall(Arc::clone(&open.call))));
                }
                return Flow::Rest;
            }
            (None, Some(first)) => return self.run_yield(first),
            (Some(first), _) if is(first, Builtin::Ask) => return self.run_ask(first),
            _ => {}
        }
        if !self.take_slot() {
            return Flow::Rest;
        }
        let mut started = 0;
        for open in others {
            if self.needs_vetting(&open) {
                break;
            }
            let OpenCall { call, stage, .. } = open;
            let (handler, replay_safe) = match setup.handler(&call.name) {
                Some(ToolHandler::Tool(tool)) => {
                    (Some(ToolHandler::Tool(Arc::clone(tool))), tool.replay_safe)
                }
                Some(ToolHandler::Builtin(Builtin::Ask)) => break,
                Some(ToolHandler::Builtin(Builtin::Subagents)) if answer_in(&call).is_some() => (None, true),
                Some(ToolHandler::Builtin(Builtin::Spawn | Builtin::Yield)) | None => (None, true),
                Some(ToolHandler::Builtin(builtin)) => {
                    (Some(ToolHandler::Builtin(*builtin)), builtin.only_reads())
                }
            };
            if matches!(stage, Stage::Started { replay_safe: was, .. } if !(was && replay_safe)) {
                let output = format!("Outcome unknown: a restart interrupted this call. {MAY_HAVE_RUN}");
                self.end_call(&call, ToolStatus::Unknown, output);
                continue;
            }
            if started == MAX_TOGETHER || (started > 0 && !replay_safe) {
                break;
            }
            self.start_call(&call, replay_safe);
            let Some(handler) = handler else {
                self.run_at_once(&call);
                continue;
            };
            self.decision.effects.push(Effect::RunTool(call, handler));
            started += 1;
            if !replay_safe {
                break;
            }
        }
        if started > 0 { Flow::Rest } else { Flow::Continue }
    }

    /// A spawn, an answer or a refusal needs nothing from outside, so its result commits with its start.
    fn run_at_once(&mut self, call: &ToolCall) {
        let result = match self.env.setup.builtin(&call.name) {
            Some(Builtin::Spawn) => self.spawn(call),
            Some(_) if let Some(answer) = answer_in(call) => {
                self.answer_child(answer).map_err(|error| error.to_string())
            }
            _ => Err(self.env.setup.refusal(&call.name)),
        };
        self.finish_call(call, result);
    }

    pub(crate) fn close_call(&mut self, id: CallId, outcome: &ToolOutcome) {
        let Some(OpenCall { call, stage, .. }) = self.state.calls.get(&id).cloned() else { return };
        match outcome {
            ToolOutcome::Finished(output, extras) => {
                let (name, output, ToolExtras { images, memos, presented }) =
                    (call.name.clone(), output.clone(), extras.clone());
                self.record(Record::ToolEnded {
                    call: id,
                    name,
                    status: ToolStatus::Ok,
                    output,
                    images,
                    memos,
                    presented,
                });
            }
            ToolOutcome::Failed(output) | ToolOutcome::Refused(output) => {
                self.end_call(&call, ToolStatus::Error, output.clone())
            }
            ToolOutcome::Panicked(cause) => {
                let output = format!("Outcome unknown: the tool crashed ({cause}). {MAY_HAVE_RUN}");
                self.end_call(&call, ToolStatus::Unknown, output);
            }
            ToolOutcome::NotStarted => self.record(Record::ToolPostponed { call: id }),
            ToolOutcome::NeedsApproval(permission) => {
                self.record(Record::ToolPostponed { call: id });
                self.ask_approval(Some(id), permission);
            }
            // It stays open: whatever cancelled it closes it, and after a shutdown it runs again.
            _ if matches!(stage, Stage::Started { replay_safe: true, .. }) => {}
            ToolOutcome::Aborted(detail) => {
                let detail = detail.as_ref().map(|detail| format!("\n{detail}")).unwrap_or_default();
                let output = format!("Outcome unknown: this call was interrupted. {MAY_HAVE_RUN}{detail}");
                self.end_call(&call, ToolStatus::Unknown, output);
            }
        }
    }

    /// Gives every open call its result, so that the history stays valid.
    pub(crate) fn cancel_calls(&mut self, cause: &str) {
        for OpenCall { call, stage, .. } in self.state.calls.clone().into_values() {
            let is_wait = matches!(self.env.setup.builtin(&call.name), Some(Builtin::Yield | Builtin::Ask));
            let (status, output) = match stage {
                Stage::Pending => {
                    (ToolStatus::NotStarted, format!("Not started: {cause} cancelled this call."))
                }
                Stage::Started { .. } if is_wait => {
                    (ToolStatus::Error, format!("The wait was ended by {cause}."))
                }
                Stage::Started { .. } => (
                    ToolStatus::Unknown,
                    format!("Outcome unknown: {cause} interrupted this call. {MAY_HAVE_RUN}"),
                ),
            };
            self.end_call(&call, status, output);
        }
    }

    pub(crate) fn start_call(&mut self, call: &ToolCall, replay_safe: bool) {
        self.record(Record::ToolStarted { call: call.id, name: call.name.clone(), replay_safe });
    }

    pub(crate) fn finish_call(&mut self, call: &ToolCall, result: Result<String, String>) {
        match result {
            Ok(output) => self.end_call(call, ToolStatus::Ok, output),
            Err(output) => self.end_call(call, ToolStatus::Error, output),
        }
    }

    fn end_call(&mut self, call: &ToolCall, status: ToolStatus, output: String) {
        self.record(Record::ToolEnded {
            call: call.id,
            name: call.name.clone(),
            status,
            output,
            images: Vec::new(),
            memos: Default::default(),
            presented: None,
        });
    }
}

fn answer_in(call: &ToolCall) -> Option<SubagentsArguments> {
    Arguments(&call.arguments)
        .parse()
        .ok()
        .filter(|arguments: &SubagentsArguments| arguments.action == Action::Answer)
}
