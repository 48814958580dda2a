use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::record::Nudge;
use super::repetition::Repetition;
use super::{Compaction, Record, Routing};
use crate::model::estimate_message;
use crate::{
    CallId, CompactionCause, CompactionResult, Image, Outcome, Progress, SessionId, Status, Timestamp,
    ToolCall, ToolStatus, WaitReason,
};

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
    /// The cause of the compaction that was started and not closed.
    pub(super) compacting: Option<CompactionCause>,
    pub(super) routing: Routing,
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
                if wait.reason == WaitReason::Cooldown {
                    self.routing.waited();
                }
            }
            Record::Received { text, images } => self.hear_news(text.len(), images.len()),
            Record::Steered { text } => {
                self.hear_news(text.len(), 0);
                self.routing.start_over();
            }
            Record::Announced { child, outcome, .. } => {
                self.children.remove(child);
                self.hear_news(
                    outcome.result.as_ref().map_or(0, String::len) + ANNOUNCEMENT_OVERHEAD_BYTES,
                    0,
                );
            }
            Record::Nudged(nudge) => {
                self.hear(nudge.text().len(), 0);
                match nudge {
                    Nudge::Repeating => self.task.repetition.warned(),
                    Nudge::Empty | Nudge::CutOff => self.task.nudges += 1,
                }
            }
            Record::Requested { estimate } => self.request = Some(*estimate),
            Record::Replied { text, calls, cut_off, usage, .. } => {
                self.routing.start_over();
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
            Record::ModelFailed { model, class, message, remedy, assumed } => {
                self.close_request(*assumed);
                self.routing.failed(model, *class, message, *remedy);
            }
            Record::Compacting { cause } => self.compacting = Some(*cause),
            Record::Compacted(compaction) => self.take_compaction(compaction),
            Record::ToolStarted { call, replay_safe, .. } => {
                self.stage(*call, Stage::Started { replay_safe: *replay_safe })
            }
            Record::ToolPostponed { call } => self.stage(*call, Stage::Pending),
            Record::ToolEnded { call, status, output, images, .. } => {
                self.take_result(*call, *status, output, images)
            }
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

    fn stage(&mut self, call: CallId, stage: Stage) {
        self.calls.entry(call).and_modify(|open| open.stage = stage);
    }

    fn hear(&mut self, bytes: usize, images: usize) {
        self.last = Last::Prompt;
        self.context_tokens = self.context_tokens.saturating_add(estimate_message(bytes, images));
    }

    fn hear_news(&mut self, bytes: usize, images: usize) {
        self.hear(bytes, images);
        self.task.repetition.progressed();
    }

    fn take_compaction(&mut self, compaction: &Compaction) {
        let cause = self.compacting.take();
        self.close_request(compaction.assumed);
        self.progress.usage += compaction.usage;
        if compaction.result != CompactionResult::Aborted {
            self.progress.attempts = 0;
            // One that was asked for answers no failure, so it uses up none of the tries.
            if cause != Some(CompactionCause::Requested) {
                self.routing.compacted(compaction.tokens_after, compaction.edit.is_some());
            }
        }
        if compaction.edit.is_some() {
            (self.context_tokens, self.context_is_whole) = (compaction.tokens_after, true);
        }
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

    fn take_result(&mut self, call: CallId, status: ToolStatus, output: &str, images: &[Image]) {
        self.hear(output.len(), images.len());
        if let Some(open) = self.calls.remove(&call) {
            self.task.repetition.observe(&open.call, (output, images));
        }
        if matches!(status, ToolStatus::Ok | ToolStatus::Error) {
            self.progress.attempts = 0;
        }
    }

    fn settle(&mut self, status: Status, outcome: &Outcome, at: Timestamp) {
        self.enter(status);
        self.ending = None;
        self.task = Task::default();
        self.routing.start_over();
        (self.progress.deadline, self.progress.attempts) = (None, 0);
        self.progress.outcome = Some(outcome.clone());
        self.progress.ended_at = Some(at);
    }
}
