//! Asking the model, and what follows from its reply or its failure.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use crate::machine::decide::{DecisionBuilder, Flow, PendingOutcome};
use crate::machine::loop_detection::STOP_AFTER;
use crate::machine::record::Nudge;
use crate::machine::state::{LastMessage, WorktreeState};
use crate::machine::{Compaction, Effect, FailoverAction, ModelOutcome, NotSent, Record};
use crate::store::MailKind;
use crate::{
    CallId, CompactionCause, ErrorClass, FailureKind, ModelError, Money, Reply, Settings, Spend, Timestamp,
    ToolCall, Wait, WaitReason,
};

const MAX_NUDGES: u32 = 2;
const JITTER: f64 = 0.2;

const NEWS: [MailKind; 3] = [MailKind::Message, MailKind::Announcement, MailKind::Question];

impl DecisionBuilder<'_> {
    /// No call is open: ask the model if it has anything to reply to, else judge its last reply.
    pub(crate) fn take_turn(&mut self) -> Flow {
        let has_children = self.live_children() > 0;
        let has_news = self.inbox.has(MailKind::Message)
            || self.inbox.has_word_from_children()
            || (has_children && self.time_warning().is_some());
        let has_answered = matches!(self.state.last, LastMessage::Answer | LastMessage::Accepted);
        let is_over = has_answered && !has_news && !has_children && !self.spec.stays_open;
        match self.state.last {
            _ if self.inbox.has(MailKind::Compact) && !is_over => {
                self.compact(CompactionCause::Requested, None)
            }
            _ if has_news => self.ask_model(),
            LastMessage::Prompt if self.state.task.loop_detector.is_loop() => {
                let message =
                    format!("the model repeated the same calls {STOP_AFTER} times with no new result");
                self.fail(FailureKind::Loop, message)
            }
            LastMessage::Nothing | LastMessage::Prompt => self.ask_model(),
            LastMessage::Answer | LastMessage::Accepted | LastMessage::Unusable(Nudge::Empty)
                if has_children =>
            {
                self.wait_for_children()
            }
            LastMessage::Answer | LastMessage::Accepted => self.conclude(),
            LastMessage::Unusable(nudge) if self.state.task.nudges < MAX_NUDGES => {
                self.record(Record::Nudged(nudge));
                Flow::Continue
            }
            LastMessage::Unusable(nudge) => {
                let fault = if nudge == Nudge::CutOff { "cut off by the output limit" } else { "empty" };
                self.fail(
                    FailureKind::NoAnswer,
                    format!("the model's reply was still {fault} after {MAX_NUDGES} nudges"),
                )
            }
        }
    }

    fn ask_model(&mut self) -> Flow {
        let max_turns = self.env.catalog.limits.max_turns;
        if self.state.task.turns >= max_turns {
            return self.fail(
                FailureKind::TurnLimit,
                format!("it needed more than max_turns ({max_turns}) model calls"),
            );
        }
        self.reconfigure();
        if self.get_ready() {
            self.hear(&NEWS);
            self.tell_context();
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
        Flow::Rest
    }

    /// Whether it has a slot, its worktree, its prompt and its task. If not, it is on its way to them.
    pub(crate) fn get_ready(&mut self) -> bool {
        if !self.take_slot() {
            return false;
        }
        if self.spec.worktree && self.state.worktree != WorktreeState::Open {
            self.decision.effects.push(Effect::OpenWorktree);
            return false;
        }
        if !self.is_briefed() {
            return false;
        }
        self.tell_task();
        true
    }

    pub(crate) fn take_worktree(&mut self, opened: &Result<Settings, String>) {
        match opened {
            Ok(settings) => self.record(Record::WorktreeOpened { settings: settings.clone() }),
            Err(cause) => self.pending = Some(PendingOutcome::Fail(FailureKind::Worktree, cause.clone())),
        }
    }

    pub(crate) fn time_warning(&self) -> Option<Nudge> {
        let now = self.env.now;
        self.state.time_to_warn(&self.spec).filter(|at| *at <= now)?;
        Some(Nudge::SecondsLeft(self.state.progress.deadline?.since(now).as_secs()))
    }

    fn turns_warning(&self) -> Option<Nudge> {
        let (most, task) = (self.env.catalog.limits.max_turns, &self.state.task);
        let left = most - task.turns;
        (task.turns > 0 && left <= (most / 10).clamp(1, 3) && !task.knows_turns_are_few)
            .then_some(Nudge::TurnsLeft(left))
    }

    /// The input tokens of the next request.
    pub(crate) fn estimate(&self) -> u64 {
        let setup = if self.state.context_is_whole { 0 } else { self.env.setup.tokens };
        self.state.context_tokens.saturating_add(setup)
    }

    pub(crate) fn close_request(&mut self, outcome: &ModelOutcome) {
        match outcome {
            ModelOutcome::Replied { model, reply, cost } => self.record_reply(model, reply, *cost),
            ModelOutcome::Compacted(compaction) => self.close_compaction(compaction.clone()),
            ModelOutcome::Failed { model, error, remedy, assumed, window } => {
                let (class, message) = (error.class, error.message.clone());
                self.record(Record::ModelFailed {
                    model: model.clone(),
                    class,
                    message,
                    remedy: *remedy,
                    assumed: *assumed,
                });
                self.pending = self.after_failure(model, error, *remedy, *window);
            }
            ModelOutcome::Aborted { assumed } => self.abandon(*assumed, self.inbox.has(MailKind::Steer)),
            ModelOutcome::NotSent(why) => {
                self.abandon(Spend::default(), false);
                self.pending = match why {
                    NotSent::Cancelled => None,
                    NotSent::HeldBack(reason) => Some(wait(*reason, None)),
                    NotSent::RateLimited(until) => Some(wait(WaitReason::Cooldown, Some(*until))),
                    NotSent::NearWindow(window) => {
                        Some(PendingOutcome::Compact(CompactionCause::Window, Some(*window)))
                    }
                    NotSent::OverBudget(message) => {
                        Some(PendingOutcome::Fail(FailureKind::Budget, message.clone()))
                    }
                    NotSent::NoRoute(message) => {
                        Some(PendingOutcome::Fail(FailureKind::Provider, message.clone()))
                    }
                };
            }
        }
    }

    /// Closes the model call or the compaction that is open, if one is, with nothing to show for it.
    pub(crate) fn abandon(&mut self, assumed: Spend, spent_turn: bool) {
        if self.state.compacting.is_some() {
            self.close_compaction(Compaction::aborted(self.estimate(), assumed));
        } else if self.state.request.is_some() {
            self.record(Record::Abandoned { assumed, spent_turn });
        }
    }

    fn record_reply(&mut self, model: &str, reply: &Reply, cost: Option<Money>) {
        let number = self.state.replies + 1;
        // A cut-off call may parse and still be the wrong call, so none of them is kept.
        let calls = reply.calls.iter().filter(|_| !reply.cut_off).zip(0..=u16::MAX);
        let calls =
            calls.map(|(call, index)| Arc::new(ToolCall { id: CallId::new(number, index), ..call.clone() }));
        self.record(Record::Replied {
            model: model.into(),
            text: reply.text.as_str().into(),
            calls: calls.collect(),
            thinking: reply.thinking.clone(),
            native: reply.native.clone().filter(|_| !reply.cut_off),
            cut_off: reply.cut_off,
            usage: reply.usage,
            cost,
        });
    }

    /// `None` means to try again at once, by whatever route is left.
    fn after_failure(
        &self,
        model: &str,
        error: &ModelError,
        remedy: FailoverAction,
        window: Option<u64>,
    ) -> Option<PendingOutcome> {
        let failover = &self.state.failover;
        match remedy {
            FailoverAction::Rotate | FailoverAction::StepDown => None,
            FailoverAction::Retry => {
                let delay = error.retry_after.unwrap_or_else(|| self.backoff(model));
                Some(wait(WaitReason::Backoff, Some(self.env.now + delay)))
            }
            FailoverAction::Compact if error.class == ErrorClass::Timeout => {
                Some(PendingOutcome::Compact(CompactionCause::Timeout, window))
            }
            FailoverAction::Compact => Some(PendingOutcome::Compact(CompactionCause::Overflow, window)),
            FailoverAction::Stop => {
                Some(PendingOutcome::Fail(FailureKind::Provider, failover.given_up(model)?))
            }
            FailoverAction::FallBack => {
                let routes = self.env.setup.routes(&self.spec);
                let tried: Option<Vec<_>> = routes.map(|route| failover.given_up(route)).collect();
                Some(PendingOutcome::Fail(FailureKind::Provider, tried?.join("; then ")))
            }
        }
    }

    /// The jitter comes from the session's id, which spreads siblings and keeps deciding pure.
    fn backoff(&self, model: &str) -> Duration {
        let mut hasher = DefaultHasher::new();
        (self.spec.id, self.state.replies, self.state.failover.retries(model)).hash(&mut hasher);
        let spread = fastrand::Rng::with_seed(hasher.finish()).f64() * 2.0 - 1.0;
        self.state.failover.backoff(model).mul_f64(1.0 + JITTER * spread)
    }
}

fn wait(reason: WaitReason, until: Option<Timestamp>) -> PendingOutcome {
    PendingOutcome::Wait(Wait { reason, until })
}
