//! Calls the model and handles its reply or its failure.

use std::sync::Arc;

use crate::machine::builder::{DecisionBuilder, Flow, PendingOutcome};
use crate::machine::call_as_text::ends_with_call;
use crate::machine::loop_detection::STOP_AFTER;
use crate::machine::record::Nudge;
use crate::machine::state::{LastMessage, WorktreeState};
use crate::machine::{Compaction, Effect, ModelOutcome, NotSent, Record};
use crate::store::MailKind;
use crate::{
    CallId, CompactionCause, ErrorClass, Failure, FailureKind, Money, Reply, Settings, Spend, ToolCall, Wait,
    WaitReason,
};

const MAX_NUDGES: u32 = 2;

const MODEL_INPUT: [MailKind; 3] = [MailKind::Message, MailKind::Announcement, MailKind::Question];

impl DecisionBuilder<'_> {
    /// Calls the model if it has input to reply to, and otherwise acts on its last reply. No tool call is
    /// open.
    pub(crate) fn take_turn(&mut self) -> Flow {
        let has_children = self.live_children() > 0;
        let has_input = self.inbox.has(MailKind::Message)
            || self.inbox.has_child_input()
            || (has_children && self.time_warning().is_some());
        let has_answered = matches!(self.state.last, LastMessage::Answer | LastMessage::Accepted);
        let is_over = has_answered && !has_input && !has_children && !self.spec.stays_open;
        match self.state.last {
            _ if self.inbox.has(MailKind::Compact) && !is_over => {
                self.compact(CompactionCause::Requested, None)
            }
            _ if has_input => self.call_model(),
            LastMessage::Prompt if self.state.task.loop_detector.is_loop() => {
                let message =
                    format!("the model repeated the same calls {STOP_AFTER} times with no new result");
                self.fail(FailureKind::Loop, message)
            }
            LastMessage::Nothing | LastMessage::Prompt => self.call_model(),
            LastMessage::Answer | LastMessage::Accepted | LastMessage::Unusable(Nudge::Empty)
                if has_children =>
            {
                self.wait_for_children()
            }
            LastMessage::Answer | LastMessage::Accepted => self.complete_or_check(),
            LastMessage::Unusable(nudge) if self.state.task.nudges < MAX_NUDGES => {
                self.record(Record::Nudged(nudge));
                Flow::Continue
            }
            LastMessage::Unusable(nudge) => {
                let problem = match nudge {
                    Nudge::CutOff => "cut off by the output limit",
                    Nudge::CallAsText => {
                        "a tool call written as text (check the server's chat template and tool-call parser)"
                    }
                    _ => "empty",
                };
                self.fail(
                    FailureKind::NoAnswer,
                    format!("the model's reply was still {problem} after {MAX_NUDGES} nudges"),
                )
            }
        }
    }

    fn call_model(&mut self) -> Flow {
        let max_turns = self.env.catalog.limits.max_turns;
        if self.state.task.turns >= max_turns {
            return self.fail(
                FailureKind::TurnLimit,
                format!("it needed more than max_turns ({max_turns}) model calls"),
            );
        }
        self.reconfigure();
        if self.prepare_to_run() {
            self.read_mail(&MODEL_INPUT);
            self.deliver_context();
            for warning in [self.time_warning(), self.turns_warning()].into_iter().flatten() {
                self.record(Record::Nudged(warning));
            }
            if self.state.task.loop_detector.needs_warning() {
                self.record(Record::Nudged(Nudge::Repeating));
            }
            let estimate = self.estimate();
            self.record(Record::Requested { estimate });
            self.decision.effects.push(Effect::CallModel { estimate });
        }
        Flow::Done
    }

    /// Whether the session has its lane slot, its worktree and its guards' consent. If not, this requests the
    /// first that is missing. Otherwise it delivers the task.
    pub(crate) fn prepare_to_run(&mut self) -> bool {
        if !self.take_slot() {
            return false;
        }
        if self.spec.worktree && self.state.worktree != WorktreeState::Open {
            self.decision.effects.push(Effect::OpenWorktree);
            return false;
        }
        if self.begin_rebase() || !self.guard_task() {
            return false;
        }
        self.deliver_task();
        true
    }

    pub(crate) fn handle_worktree_opened(&mut self, opened: &Result<Settings, Failure>) {
        match opened {
            Ok(settings) => self.record(Record::WorktreeOpened { settings: settings.clone() }),
            Err(failure) => self.pending = Some(PendingOutcome::Fail(failure.clone())),
        }
    }

    pub(crate) fn time_warning(&self) -> Option<Nudge> {
        let now = self.env.now;
        self.state.time_to_warn(&self.spec).filter(|at| *at <= now)?;
        Some(Nudge::SecondsLeft(self.state.progress.deadline?.since(now).as_secs()))
    }

    fn turns_warning(&self) -> Option<Nudge> {
        let max_turns = self.env.catalog.limits.max_turns;
        let task = &self.state.task;
        let left = max_turns - task.turns;
        (task.turns > 0 && left <= (max_turns / 10).clamp(1, 3) && !task.is_warned_of_turns)
            .then_some(Nudge::TurnsLeft(left))
    }

    /// The estimated input tokens of the next request.
    pub(crate) fn estimate(&self) -> u64 {
        let setup = if self.state.context_includes_prompt { 0 } else { self.env.setup.tokens };
        self.state.context_tokens.saturating_add(setup)
    }

    pub(crate) fn handle_model_outcome(&mut self, outcome: &ModelOutcome) {
        match outcome {
            ModelOutcome::Replied { model, reply, cost } => self.record_reply(model, reply, *cost),
            ModelOutcome::Compacted(compaction) => self.finish_compaction(compaction.clone()),
            ModelOutcome::Failed { model, error, remedy, usage, cost, assumed, window } => {
                self.record(Record::ModelFailed {
                    model: model.clone(),
                    class: error.class,
                    message: error.message.clone(),
                    remedy: *remedy,
                    assumed: *assumed,
                    usage: *usage,
                    cost: *cost,
                });
                self.pending = self.after_failure(model, error, *remedy, *window);
            }
            ModelOutcome::Aborted { assumed } => self.abandon(*assumed, self.inbox.has(MailKind::Steer)),
            ModelOutcome::NotSent(why) => {
                self.abandon(Spend::default(), false);
                self.pending = match why {
                    NotSent::Cancelled => None,
                    NotSent::HeldBack(reason) => Some(PendingOutcome::Wait(Wait::new(*reason, None))),
                    NotSent::RateLimited(until) => {
                        Some(PendingOutcome::wait_out(ErrorClass::RateLimit, WaitReason::Cooldown, *until))
                    }
                    NotSent::NearWindow(window) => {
                        Some(PendingOutcome::Compact(CompactionCause::Window, Some(*window)))
                    }
                    NotSent::OverBudget(error) => Some(PendingOutcome::Fail(error.into())),
                    NotSent::NoRoute(message) => Some(self.out_of_models(message.clone(), None)),
                };
            }
        }
    }

    /// Records that the model call or compaction in progress, if any, ended without a result.
    pub(crate) fn abandon(&mut self, assumed: Spend, spent_turn: bool) {
        if self.state.compacting.is_some() {
            self.finish_compaction(Compaction::aborted(self.estimate(), assumed));
        } else if self.state.request.is_some() {
            self.record(Record::Abandoned { assumed, spent_turn });
        }
    }

    fn record_reply(&mut self, model: &str, reply: &Reply, cost: Option<Money>) {
        let number = self.state.replies + 1;
        // A truncated call may parse and still be wrong, so no call of a truncated reply is kept.
        let calls = reply.calls.iter().filter(|_| !reply.cut_off).zip(0..=u16::MAX);
        let setup = self.env.setup;
        let calls = calls.map(|(call, index)| {
            let arguments = setup.normalized_arguments(call);
            Arc::new(ToolCall { id: CallId::new(number, index), name: call.name.clone(), arguments })
        });
        let call_as_text = reply.calls.is_empty()
            && ends_with_call(&reply.text, &setup.definitions, self.spec.output_schema.is_some());
        self.record(Record::Replied {
            model: model.into(),
            text: reply.text.as_str().into(),
            calls: calls.collect(),
            thinking: reply.thinking.clone(),
            native: reply.native.clone().filter(|_| !reply.cut_off),
            native_refused: reply.native_refused,
            cut_off: reply.cut_off,
            call_as_text,
            usage: reply.usage,
            cost,
        });
    }
}
