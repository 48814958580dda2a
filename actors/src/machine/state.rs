use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::children::Children;
use super::loop_detection::LoopDetector;
use super::record::{Nudge, Reopening};
use super::{Announcement, Compaction, Failover, PromptSetup, Record};
use crate::types::message::estimate_message;
use crate::types::time::millis;
use crate::{
    Approval, CallId, CompactionCause, CompactionResult, Consent, Image, Outcome, Progress, Settings, Spec,
    Spend, Status, Timestamp, ToolCall, ToolStatus, WaitReason, Worktree,
};

/// What the log adds up to, without the history. It does not grow with the length of the session,
/// so a decision can work on a copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    pub(super) status: Status,
    pub(super) status_since: Timestamp,
    pub(super) progress: Progress,
    /// How many of its attempts do not count as early failures. It may include the one under way.
    pub(super) excused_attempts: u32,
    /// How many of its attempts ended in a panic.
    pub(super) panics: u32,
    pub(super) ending: Option<Ending>,
    #[serde(rename = "family")]
    pub(super) children: Children,
    /// The calls of the last reply that have no result.
    pub(super) calls: BTreeMap<CallId, OpenCall>,
    /// Requests for approval ever made.
    pub(super) approvals: u32,
    /// Those that were granted, until their calls end.
    pub(super) granted: Vec<Approval>,
    /// The estimate of the model call that was started and not closed.
    pub(super) request: Option<u64>,
    /// The cause of the compaction that was started and not closed.
    pub(super) compacting: Option<CompactionCause>,
    #[serde(rename = "routing")]
    pub(super) failover: Failover,
    pub(super) last: LastMessage,
    /// Replies ever recorded.
    pub(super) replies: u32,
    /// The tokens of the history.
    pub(super) context_tokens: u64,
    /// Whether those come from a reply's usage, and so include the prompt and tools.
    pub(super) context_is_whole: bool,
    /// The tokens of what a restart would keep of the history, at most.
    kept_tokens: u64,
    pub(super) task: Task,
    /// When it began the restarts that count against its policy.
    pub(super) restarts: VecDeque<Timestamp>,
    pub(super) worktree: WorktreeState,
    pub(super) worktree_settings: Settings,
    /// A worker's last checkpoint.
    pub(super) checkpoint: Option<Arc<str>>,
    /// A worker's latest steer.
    pub(super) instruction: Option<Arc<str>>,
    /// The receipt of the latest steer, until the guards have passed it.
    pub(super) unscreened_steer: Option<u64>,
    /// The receipt of the last message or answer that they have passed. They judge those in order.
    pub(super) screened_mail: u64,
    /// Whether it ended when it last settled.
    pub(super) has_ended: bool,
    is_worker: bool,
}

/// What follows once its calls have stopped and its children are gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Ending {
    Settle { outcome: Outcome, is_final: bool },
    StartOver { cause: String, not_before: Timestamp },
}

/// Where its worktree stands, if it is to have one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum WorktreeState {
    /// A crash may have left it half made.
    #[default]
    Unknown,
    Open,
    Closed(Option<Worktree>),
}

/// What starts afresh with each task of a session that stays open.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Task {
    pub(super) turns: u32,
    /// Without its context, once that has been told.
    pub(super) briefing: Option<Arc<PromptSetup>>,
    /// Empty or cut-off replies since the last good one.
    pub(super) nudges: u32,
    #[serde(rename = "repetition")]
    pub(super) loop_detector: LoopDetector,
    /// The last thing that the model said, or until then the result that a retry set out from.
    pub(super) said: Option<Arc<str>>,
    /// What its children have reported, to be handed over if it fails.
    pub(super) reports: Arc<String>,
    pub(super) rejections: u32,
    pub(super) last_panic: Option<String>,
    pub(super) knows_time_is_short: bool,
    pub(super) knows_turns_are_few: bool,
    /// The join that is open has killed the rest.
    pub(super) has_dismissed: bool,
}

/// How the history ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum LastMessage {
    /// It is empty: the task has not been told.
    #[default]
    Nothing,
    /// With something that the model has not replied to.
    Prompt,
    Answer,
    /// With an answer that has passed its schema and its check.
    Accepted,
    Unusable(Nudge),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct OpenCall {
    pub(super) call: Arc<ToolCall>,
    pub(super) stage: Stage,
    pub(super) is_vetted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Stage {
    Pending,
    Started { replay_safe: bool, at: Timestamp },
}

const ANNOUNCEMENT_OVERHEAD_BYTES: usize = 400;
/// Past this, further reports are only in the children's rows.
const MAX_REPORTS_BYTES: usize = 64 << 10;

impl State {
    pub(super) fn new(spec: &Spec) -> Self {
        let progress = Progress { queued_at: Some(spec.created_at), ..Progress::default() };
        Self { progress, is_worker: spec.is_worker, ..Self::default() }
    }

    pub(super) fn apply(&mut self, record: &Record, at: Timestamp) {
        self.progress.changed_at = Some(at);
        match record {
            Record::Queued => self.enter(Status::Queued, at),
            Record::Running => self.enter(Status::Running, at),
            Record::Started { deadline } => {
                self.enter(Status::Running, at);
                self.progress.started_at = Some(at);
                self.progress.deadline = *deadline;
            }
            Record::Waiting(wait) => {
                self.enter(Status::Waiting, at);
                self.progress.waiting = Some(*wait);
                if wait.reason == WaitReason::Cooldown {
                    self.failover.waited();
                }
            }
            Record::Received { text, images, .. } => self.take_orders(text, images.len()),
            Record::Forked(fork) => {
                self.replies = fork.replies;
                self.context_tokens = fork.messages.iter().map(crate::Message::tokens).sum();
                self.kept_tokens = self.context_tokens;
            }
            Record::Screened { receipt } if self.unscreened_steer == Some(*receipt) => {
                self.unscreened_steer = None
            }
            Record::Screened { receipt } => self.screened_mail = *receipt,
            Record::Steered { text, receipt } => {
                self.unscreened_steer = Some(*receipt);
                self.forget_approvals();
                self.take_orders(text, 0);
                self.failover.start_over();
                self.instruction = self.is_worker.then(|| text.as_str().into());
            }
            Record::Announced { announcement, excerpt } => self.take_announcement(announcement, *excerpt),
            Record::Nudged(nudge) => {
                self.hear(nudge.text().len(), 0);
                match nudge {
                    Nudge::Repeating => self.task.loop_detector.warned(),
                    Nudge::Empty | Nudge::CutOff => self.task.nudges += 1,
                    Nudge::SecondsLeft(_) => self.task.knows_time_is_short = true,
                    Nudge::TurnsLeft(_) => self.task.knows_turns_are_few = true,
                }
            }
            Record::Requested { estimate } => {
                self.request = Some(*estimate);
                // Where there were no guards, a steer has been sent as it was.
                self.unscreened_steer = None;
            }
            Record::Replied { text, calls, cut_off, usage, cost, .. } => {
                self.failover.start_over();
                self.close_request(Spend::default());
                self.progress.bill(*usage, *cost);
                self.reset_attempts();
                (self.context_tokens, self.context_is_whole) = (usage.total(), true);
                self.take_reply(text, calls, *cut_off);
            }
            Record::Abandoned { assumed, spent_turn } => {
                self.close_request(*assumed);
                self.task.turns += u32::from(*spent_turn);
            }
            Record::ModelFailed { model, class, message, remedy, assumed } => {
                self.close_request(*assumed);
                self.failover.failed(model, *class, message, *remedy);
            }
            Record::Compacting { cause } => self.compacting = Some(*cause),
            Record::Compacted(compaction) => self.take_compaction(compaction),
            Record::ToolStarted { call, replay_safe, .. } => {
                self.stage(*call, Stage::Started { replay_safe: *replay_safe, at })
            }
            Record::ToolPostponed { call } => self.stage(*call, Stage::Pending),
            Record::ToolEnded { call, status, output, images, .. } => {
                self.take_result(*call, *status, output, images)
            }
            Record::Briefed(briefing) => {
                self.task.briefing = Some(Arc::new(briefing.clone()));
                // An agent's briefing judges every order that it has not yet sent.
                if !self.is_worker {
                    self.unscreened_steer = None;
                }
            }
            Record::Informed { text } => {
                self.hear(text.len(), 0);
                self.task.briefing.iter_mut().for_each(|briefing| Arc::make_mut(briefing).context.clear());
            }
            Record::Vetted { call, arguments } => {
                if let Some(open) = self.calls.get_mut(call) {
                    open.is_vetted = true;
                    arguments
                        .iter()
                        .for_each(|arguments| Arc::make_mut(&mut open.call).arguments.clone_from(arguments));
                }
            }
            Record::Consulted(bill) => {
                self.progress.bill(bill.usage, bill.cost);
                self.progress.assumed += bill.assumed;
            }
            Record::ApprovalAsked(approval) => {
                (self.approvals, self.progress.approval) = (approval.number, Some(Box::new(approval.clone())))
            }
            Record::ApprovalAnswered { consent, too_late: false, .. } => {
                let asked = self.progress.approval.take().filter(|_| *consent != Consent::Deny);
                self.granted.extend(asked.map(|approval| *approval));
            }
            Record::Spawned { child, is_disposable, .. } => {
                self.children.expect(*child);
                self.reset_attempts();
                if *is_disposable {
                    Arc::make_mut(&mut self.children.disposable).push(*child);
                }
            }
            Record::Recalled { child } => self.children.expect(*child),
            Record::Dismissed => self.task.has_dismissed = true,
            Record::Asked { question } => self.progress.question = Some(question.clone()),
            Record::QuestionHeard { .. } if self.is_worker => {}
            Record::QuestionHeard { child, label, question } => {
                self.children.asking.insert(*child, label.clone());
                self.hear_news(question.len() + ANNOUNCEMENT_OVERHEAD_BYTES, 0);
            }
            Record::AnswerSent { child, .. } => drop(self.children.asking.remove(child)),
            Record::Accepted { answer } => {
                self.forget_approvals();
                (self.last, self.task.said) = (LastMessage::Accepted, Some(Arc::clone(answer)))
            }
            Record::Rejected { reason } => {
                self.forget_approvals();
                self.hear_news(reason.len(), 0);
                self.task.rejections += 1;
            }
            // Storing the same again is no progress, or a worker could panic after it for ever.
            Record::Checkpointed { value } if self.checkpoint.as_ref() == Some(value) => {}
            Record::Checkpointed { value } => {
                self.checkpoint = Some(Arc::clone(value));
                self.reset_attempts();
            }
            Record::Returned { output } => {
                self.last = LastMessage::Answer;
                self.task.said = Some(Arc::clone(output));
                self.reset_attempts();
            }
            Record::WorktreeOpened { settings } => {
                (self.worktree, self.worktree_settings) = (WorktreeState::Open, settings.clone())
            }
            Record::WorktreeClosed { kept } => self.worktree = WorktreeState::Closed(kept.clone()),
            Record::Restarting { cause, not_before, earlier } => {
                self.forget_approvals();
                self.ending = Some(Ending::StartOver { cause: cause.clone(), not_before: *not_before });
                if let Some(earlier) = earlier {
                    self.restarts.push_front(at);
                    self.restarts.truncate(*earlier as usize + 1);
                }
            }
            Record::StartedOver { cause } => {
                self.begin_again(at);
                self.progress.restarts += 1;
                self.context_tokens =
                    self.context_tokens.min(self.kept_tokens) + estimate_message(cause.len(), 0);
                self.context_is_whole = false;
            }
            Record::Recovered { panic } => {
                self.task.last_panic.clone_from(panic);
                self.enter(Status::Queued, at);
                self.progress.attempts += 1;
                self.panics += u32::from(panic.is_some());
            }
            Record::Stabilized => self.excused_attempts = self.progress.attempts + 1,
            Record::ClockSetBack { by_ms } => self.set_back(Duration::from_millis(*by_ms)),
            Record::Suspended => {
                if self.status == Status::Running {
                    self.enter(Status::Queued, at);
                }
                self.reset_attempts();
            }
            Record::Ending { outcome, is_final } => {
                self.forget_approvals();
                self.ending = Some(Ending::Settle { outcome: outcome.clone(), is_final: *is_final })
            }
            Record::Idled(outcome) => self.settle(Status::Idle, outcome, at),
            Record::Ended(outcome) => self.settle(Status::Ended, outcome, at),
            Record::Reopened(why) => {
                let earlier = self.progress.outcome.take().and_then(|outcome| outcome.result);
                self.begin_again(at);
                self.task.said = earlier.filter(|_| *why != Reopening::Task).map(Into::into);
                self.progress.restarts += u32::from(*why == Reopening::Retry);
                self.worktree = WorktreeState::Unknown;
                self.restarts.clear();
                if *why == Reopening::Task {
                    self.kept_tokens = self.context_tokens;
                }
            }
            Record::Superseded { .. }
            | Record::Cleared { .. }
            | Record::Answered { .. }
            | Record::ApprovalAnswered { .. }
            | Record::Attached { .. }
            | Record::Checking
            | Record::Imported { .. }
            | Record::RestartedAll { .. }
            | Record::Reconfigured(_) => {}
        }
    }

    /// When an agent is told that its time runs out: with a fifth of it left.
    pub(super) fn time_to_warn(&self, spec: &Spec) -> Option<Timestamp> {
        let is_unwarned = !self.task.knows_time_is_short && !self.is_worker && self.ending.is_none();
        let deadline = self.progress.deadline.filter(|_| is_unwarned)?;
        Some(Timestamp::from_millis(deadline.as_millis().saturating_sub(spec.timeout_ms? / 5)))
    }

    fn enter(&mut self, status: Status, at: Timestamp) {
        let progress = &mut self.progress;
        progress.queued_ms += progress.queued_at.map_or(0, |since| millis(at.since(since)));
        progress.queued_at = (status == Status::Queued).then_some(at);
        (self.status, progress.waiting) = (status, None);
        self.status_since = at;
    }

    /// It has made progress, or has stopped cleanly.
    fn reset_attempts(&mut self) {
        self.progress.attempts = 0;
        self.excused_attempts = 0;
        self.panics = 0;
    }

    fn begin_again(&mut self, at: Timestamp) {
        self.leave_task(Status::Queued, at);
        (self.progress.outcome, self.progress.started_at, self.progress.ended_at) = (None, None, None);
        if self.last != LastMessage::Nothing {
            self.last = LastMessage::Prompt;
        }
    }

    fn take_orders(&mut self, text: &str, images: usize) {
        self.hear_news(text.len(), images);
        self.kept_tokens = self.kept_tokens.saturating_add(estimate_message(text.len(), images));
    }

    fn take_announcement(&mut self, announcement: &Announcement, excerpt: Option<usize>) {
        self.children.hear(announcement);
        if self.is_worker {
            // A function's work may be all in its children.
            self.reset_attempts();
            return;
        }
        if announcement.is_quiet {
            self.context_tokens =
                self.context_tokens.saturating_add(estimate_message(ANNOUNCEMENT_OVERHEAD_BYTES, 0));
            return;
        }
        let shown = announcement.shown(excerpt);
        self.hear_news(shown.map_or(0, str::len) + ANNOUNCEMENT_OVERHEAD_BYTES, 0);
        if let Some(shown) = shown.filter(|_| self.task.reports.len() < MAX_REPORTS_BYTES) {
            let name = announcement.label.clone().unwrap_or_else(|| announcement.child.short());
            let reason = announcement.outcome.end_reason;
            *Arc::make_mut(&mut self.task.reports) +=
                &format!("\n\n[From the subagent {name} ({reason})]\n{shown}");
        }
    }

    fn forget_approvals(&mut self) {
        (self.progress.approval, self.granted) = (None, Vec::new());
    }

    fn stage(&mut self, call: CallId, stage: Stage) {
        self.calls.entry(call).and_modify(|open| open.stage = stage);
        self.name_tool();
    }

    /// Calls start in order, so those under way are at the front, behind a few yields at most.
    fn name_tool(&mut self) {
        let started = self.calls.values().take(16).find(|open| open.stage != Stage::Pending);
        self.progress.tool = started.map(|open| open.call.name.clone());
    }

    fn hear(&mut self, bytes: usize, images: usize) {
        self.last = LastMessage::Prompt;
        self.context_tokens = self.context_tokens.saturating_add(estimate_message(bytes, images));
    }

    fn hear_news(&mut self, bytes: usize, images: usize) {
        self.hear(bytes, images);
        self.task.loop_detector.progressed();
    }

    fn take_compaction(&mut self, compaction: &Compaction) {
        let cause = self.compacting.take();
        self.close_request(compaction.assumed);
        self.progress.bill(compaction.usage, compaction.cost);
        if compaction.result != CompactionResult::Aborted {
            self.reset_attempts();
            // One that was asked for answers no failure, so it uses up none of the tries.
            if cause != Some(CompactionCause::Requested) {
                self.failover.compacted(compaction.tokens_after, compaction.edit.is_some());
            }
        }
        if compaction.edit.is_some() {
            (self.context_tokens, self.context_is_whole) = (compaction.tokens_after, true);
        }
    }

    fn close_request(&mut self, assumed: Spend) {
        self.request = None;
        self.progress.assumed += assumed;
    }

    fn take_reply(&mut self, text: &Arc<str>, calls: &[Arc<ToolCall>], cut_off: bool) {
        let is_blank = text.trim().is_empty();
        self.replies += 1;
        self.last = match (cut_off, calls.is_empty(), is_blank) {
            (true, ..) => LastMessage::Unusable(Nudge::CutOff),
            (_, false, _) => LastMessage::Prompt,
            (.., true) => LastMessage::Unusable(Nudge::Empty),
            _ => LastMessage::Answer,
        };
        let open = |call: &Arc<ToolCall>| {
            (call.id, OpenCall { call: Arc::clone(call), stage: Stage::Pending, is_vetted: false })
        };
        self.calls = calls.iter().map(open).collect();

        let task = &mut self.task;
        task.turns += 1;
        if !matches!(self.last, LastMessage::Unusable(_)) {
            task.nudges = 0;
        }
        if !is_blank {
            task.said = Some(Arc::clone(text));
        }
        if !calls.is_empty() {
            task.loop_detector.called();
        }
    }

    fn take_result(&mut self, call: CallId, status: ToolStatus, output: &str, images: &[Image]) {
        self.hear(output.len(), images.len());
        (self.progress.question, self.task.has_dismissed) = (None, false);
        self.granted.retain(|approval| approval.call != Some(call));
        if let Some(open) = self.calls.remove(&call) {
            self.task.loop_detector.observe(&open.call, (output, images));
        }
        self.name_tool();
        if matches!(status, ToolStatus::Ok | ToolStatus::Error) {
            self.reset_attempts();
        }
    }

    fn settle(&mut self, status: Status, outcome: &Outcome, at: Timestamp) {
        self.leave_task(status, at);
        (self.children.disposable, self.has_ended) = (Arc::default(), status == Status::Ended);
        self.progress.outcome = Some(outcome.clone());
        self.progress.ended_at.get_or_insert(at);
    }

    fn leave_task(&mut self, status: Status, at: Timestamp) {
        self.enter(status, at);
        (self.ending, self.task) = (None, Task::default());
        self.failover.start_over();
        self.progress.deadline = None;
        self.reset_attempts();
    }
}
