use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Record;
use super::record::Nudge;
use super::repetition::Repetition;
use crate::model::estimate_tokens;
use crate::{CallId, Outcome, Progress, SessionId, Status, Timestamp, ToolCall, ToolStatus};

/// What the log adds up to, without the history. It does not grow with the length of the session,
/// so a decision can work on a copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    pub(super) status: Status,
    pub(super) progress: Progress,
    /// The outcome that it will have, once its children are gone.
    pub(super) ending: Option<Outcome>,
    /// Children whose announcement it has not heard.
    pub(super) children: BTreeSet<SessionId>,
    /// The calls of the last reply that have no result.
    pub(super) calls: BTreeMap<CallId, OpenCall>,
    /// The estimate of the model call that was started and not closed.
    pub(super) request: Option<u64>,
    pub(super) last: Last,
    /// Replies ever recorded.
    pub(super) replies: u32,
    /// The tokens of the history.
    pub(super) context_tokens: u64,
    /// Whether those come from a reply's usage, and so include the prompt and tools.
    pub(super) context_is_whole: bool,
    pub(super) task: Task,
}

/// What starts afresh with each task of a session that stays open.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Task {
    pub(super) turns: u32,
    /// Failed calls since the last reply, and how many of them were passing faults.
    pub(super) failures: u32,
    pub(super) retries: u32,
    /// Empty or cut-off replies since the last good one.
    pub(super) nudges: u32,
    pub(super) repetition: Repetition,
    /// The last thing that the model said.
    pub(super) said: Option<Arc<str>>,
}

/// How the history ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Last {
    /// It is empty: the task has not been told.
    #[default]
    Nothing,
    /// With something that the model has not replied to.
    Prompt,
    Answer,
    Unusable(Nudge),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct OpenCall {
    pub(super) call: Arc<ToolCall>,
    pub(super) stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Stage {
    Pending,
    Started { replay_safe: bool },
}

/// What a message costs beyond its text: its role, ids and framing.
const MESSAGE_OVERHEAD_BYTES: usize = 60;
const ANNOUNCEMENT_OVERHEAD_BYTES: usize = 400;

impl State {
    pub(super) fn apply(&mut self, record: &Record, at: Timestamp) {
        match record {
            Record::Queued => self.enter(Status::Queued),
            Record::Running => self.enter(Status::Running),
            Record::Started { deadline } => {
                self.enter(Status::Running);
                self.progress.started_at = Some(at);
                self.progress.deadline = *deadline;
            }
            Record::Waiting(wait) => {
                self.enter(Status::Waiting);
                self.progress.waiting = Some(*wait);
            }
            Record::Received { text } => self.hear_news(text.len()),
            Record::Steered { text } => {
                self.hear_news(text.len());
                (self.task.failures, self.task.retries) = (0, 0);
            }
            Record::Announced { child, outcome, .. } => {
                self.children.remove(child);
                self.hear_news(outcome.result.as_ref().map_or(0, String::len) + ANNOUNCEMENT_OVERHEAD_BYTES);
            }
            Record::Nudged(nudge) => {
                self.hear(nudge.text().len());
                match nudge {
                    Nudge::Repeating => self.task.repetition.warned(),
                    Nudge::Empty | Nudge::CutOff => self.task.nudges += 1,
                }
            }
            Record::Requested { estimate } => self.request = Some(*estimate),
            Record::Replied { text, calls, cut_off, usage } => {
                self.close_request(0);
                self.progress.usage += *usage;
                self.progress.attempts = 0;
                (self.context_tokens, self.context_is_whole) = (usage.total(), true);
                self.take_reply(text, calls, *cut_off);
            }
            Record::Abandoned { assumed, spent_turn } => {
                self.close_request(*assumed);
                self.task.turns += u32::from(*spent_turn);
            }
            Record::ModelFailed { class, assumed, .. } => {
                self.close_request(*assumed);
                self.task.failures += 1;
                self.task.retries += u32::from(class.is_passing());
            }
            Record::ToolStarted { call, replay_safe, .. } => {
                if let Some(open) = self.calls.get_mut(call) {
                    open.stage = Stage::Started { replay_safe: *replay_safe };
                }
            }
            Record::ToolEnded { call, status, output, .. } => self.take_result(*call, *status, output),
            Record::Spawned { child, .. } => drop(self.children.insert(*child)),
            Record::Superseded { .. } | Record::Cleared { .. } | Record::Reconfigured(_) => {}
            Record::Restarted => {
                self.enter(Status::Queued);
                self.progress.attempts += 1;
            }
            Record::Suspended => {
                if self.status == Status::Running {
                    self.enter(Status::Queued);
                }
                self.progress.attempts = 0;
            }
            Record::Ending(outcome) => self.ending = Some(outcome.clone()),
            Record::Idled(outcome) => self.settle(Status::Idle, outcome, at),
            Record::Ended(outcome) => self.settle(Status::Ended, outcome, at),
            Record::Reopened => {
                self.enter(Status::Queued);
                let Progress { usage, assumed_tokens, .. } = self.progress;
                self.progress = Progress { usage, assumed_tokens, ..Progress::default() };
            }
        }
    }

    fn enter(&mut self, status: Status) {
        self.status = status;
        self.progress.waiting = None;
    }

    fn hear(&mut self, bytes: usize) {
        self.last = Last::Prompt;
        self.context_tokens =
            self.context_tokens.saturating_add(estimate_tokens(bytes + MESSAGE_OVERHEAD_BYTES));
    }

    fn hear_news(&mut self, bytes: usize) {
        self.hear(bytes);
        self.task.repetition.progressed();
    }

    fn close_request(&mut self, assumed: u64) {
        self.request = None;
        self.progress.assumed_tokens = self.progress.assumed_tokens.saturating_add(assumed);
    }

    fn take_reply(&mut self, text: &Arc<str>, calls: &[Arc<ToolCall>], cut_off: bool) {
        let is_blank = text.trim().is_empty();
        self.replies += 1;
        self.last = match (cut_off, calls.is_empty(), is_blank) {
            (true, ..) => Last::Unusable(Nudge::CutOff),
            (_, false, _) => Last::Prompt,
            (.., true) => Last::Unusable(Nudge::Empty),
            _ => Last::Answer,
        };
        let open =
            |call: &Arc<ToolCall>| (call.id, OpenCall { call: Arc::clone(call), stage: Stage::Pending });
        self.calls = calls.iter().map(open).collect();

        let task = &mut self.task;
        task.turns += 1;
        (task.failures, task.retries) = (0, 0);
        if !matches!(self.last, Last::Unusable(_)) {
            task.nudges = 0;
        }
        if !is_blank {
            task.said = Some(Arc::clone(text));
        }
        if !calls.is_empty() {
            task.repetition.called();
        }
    }

    fn take_result(&mut self, call: CallId, status: ToolStatus, output: &str) {
        self.hear(output.len());
        if let Some(open) = self.calls.remove(&call) {
            self.task.repetition.observe(&open.call, output);
        }
        if matches!(status, ToolStatus::Ok | ToolStatus::Error) {
            self.progress.attempts = 0;
        }
    }

    fn settle(&mut self, status: Status, outcome: &Outcome, at: Timestamp) {
        self.enter(status);
        self.ending = None;
        self.task = Task::default();
        self.progress.outcome = Some(outcome.clone());
        self.progress.ended_at = Some(at);
    }
}
