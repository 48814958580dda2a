//! The tool calls of a reply: in which order they run, and how each gets exactly one result.

use std::sync::Arc;

use super::draft::{Draft, Flow};
use super::state::{OpenCall, Stage};
use super::{Effect, Job, Record, ToolOutcome};
use crate::catalog::Handler;
use crate::catalog::builtin::{Until, YieldArguments};
use crate::store::MailKind;
use crate::{Arguments, CallId, ToolCall, ToolStatus};

/// The most replay-safe calls of one session that run together.
const MAX_TOGETHER: usize = 16;

const MAY_HAVE_RUN: &str = "It may have done all, part or none of its work. Check before you repeat it.";

impl Draft<'_> {
    /// Starts the next call, or the next run of replay-safe neighbours. Yields come last.
    pub(super) fn run_calls(&mut self) -> Flow {
        let menu = self.situation.menu;
        let is_yield = |open: &OpenCall| matches!(menu.handler(&open.call.name), Some(Handler::Yield));
        let (yields, others): (Vec<_>, Vec<_>) = self.state.calls.values().cloned().partition(is_yield);
        if let (Some(first), []) = (yields.first(), others.as_slice()) {
            return self.run_yield(first);
        }
        if !self.take_slot() {
            return Flow::Rest;
        }
        let mut started = 0;
        for OpenCall { call, stage } in others {
            let (job, replay_safe) = match menu.handler(&call.name) {
                Some(Handler::Tool(tool)) => (Some(Job::Tool(Arc::clone(tool))), tool.replay_safe),
                Some(Handler::Subagents) => (Some(Job::Subagents), false),
                Some(Handler::Spawn | Handler::Yield) | None => (None, true),
            };
            if matches!(stage, Stage::Started { replay_safe: was } if !(was && replay_safe)) {
                let output = format!("Outcome unknown: a restart interrupted this call. {MAY_HAVE_RUN}");
                self.end_call(&call, ToolStatus::Unknown, output);
                continue;
            }
            if started == MAX_TOGETHER || (started > 0 && !replay_safe) {
                break;
            }
            self.start_call(&call, replay_safe);
            let Some(job) = job else {
                self.run_at_once(&call);
                continue;
            };
            self.decision.effects.push(Effect::RunTool(call, job));
            started += 1;
            if !replay_safe {
                break;
            }
        }
        if started > 0 { Flow::Rest } else { Flow::Continue }
    }

    /// A spawn or a refusal needs nothing from outside, so its result commits with its start.
    fn run_at_once(&mut self, call: &ToolCall) {
        let result = match self.situation.menu.handler(&call.name) {
            Some(Handler::Spawn) => self.spawn(call),
            _ => Err(self.situation.menu.refusal(&call.name)),
        };
        self.finish_call(call, result);
    }

    fn run_yield(&mut self, open: &OpenCall) -> Flow {
        if open.stage == Stage::Pending {
            self.start_call(&open.call, true);
        }
        let (ended, live) = (self.inbox.count(MailKind::Announcement), self.live_children());
        let result = match Arguments(&open.call.arguments).parse() {
            Ok(YieldArguments { until }) => {
                let has_enough = matches!(until, Until::Results(wanted) if ended >= wanted);
                if !(has_enough || live == 0 || self.inbox.has(MailKind::Message)) {
                    return self.wait_for_children();
                }
                Ok(format!("{ended} subagent(s) ended and {live} still running. Any results follow."))
            }
            Err(error) => Err(error.to_string()),
        };
        self.finish_call(&open.call, result);
        Flow::Continue
    }

    pub(super) fn close_call(&mut self, id: CallId, outcome: &ToolOutcome) {
        let Some(OpenCall { call, stage }) = self.state.calls.get(&id).cloned() else { return };
        match outcome {
            ToolOutcome::Finished(Ok(output), images) => {
                let (name, output, images) = (call.name.clone(), output.clone(), images.clone());
                self.record(Record::ToolEnded { call: id, name, status: ToolStatus::Ok, output, images });
            }
            ToolOutcome::Finished(Err(output), _) => self.end_call(&call, ToolStatus::Error, output.clone()),
            ToolOutcome::Panicked(cause) => {
                let output = format!("Outcome unknown: the tool crashed ({cause}). {MAY_HAVE_RUN}");
                self.end_call(&call, ToolStatus::Unknown, output);
            }
            ToolOutcome::NotStarted => self.record(Record::ToolPostponed { call: id }),
            // It stays open: whatever cancelled it closes it, and after a shutdown it runs again.
            _ if stage == (Stage::Started { replay_safe: true }) => {}
            ToolOutcome::Aborted(detail) => {
                let detail = detail.as_ref().map(|detail| format!("\n{detail}")).unwrap_or_default();
                let output = format!("Outcome unknown: this call was interrupted. {MAY_HAVE_RUN}{detail}");
                self.end_call(&call, ToolStatus::Unknown, output);
            }
        }
    }

    /// Gives every open call its result, so that the history stays valid.
    pub(super) fn cancel_calls(&mut self, cause: &str) {
        for OpenCall { call, stage } in self.state.calls.clone().into_values() {
            let is_yield = matches!(self.situation.menu.handler(&call.name), Some(Handler::Yield));
            let (status, output) = match stage {
                Stage::Pending => {
                    (ToolStatus::NotStarted, format!("Not started: {cause} cancelled this call."))
                }
                Stage::Started { .. } if is_yield => {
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

    fn start_call(&mut self, call: &ToolCall, replay_safe: bool) {
        self.record(Record::ToolStarted { call: call.id, name: call.name.clone(), replay_safe });
    }

    fn finish_call(&mut self, call: &ToolCall, result: Result<String, String>) {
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
        });
    }
}
