//! Asking the model, and what follows from its reply or its failure.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use super::draft::{Draft, Flow, Setback};
use super::record::Nudge;
use super::repetition::STOP_AFTER;
use super::state::Last;
use super::{Effect, ModelOutcome, NotSent, Record};
use crate::model::estimate_tokens;
use crate::store::MailKind;
use crate::{CallId, FailureKind, ModelError, Reply, Timestamp, ToolCall, Usage, Wait, WaitReason};

const MAX_NUDGES: u32 = 2;
const MAX_RETRIES: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_millis(1500);
const JITTER: f64 = 0.2;

const NEWS: [MailKind; 2] = [MailKind::Message, MailKind::Announcement];

impl Draft<'_> {
    /// No call is open: ask the model if it has anything to reply to, else judge its last reply.
    pub(super) fn take_turn(&mut self) -> Flow {
        let has_news = NEWS.iter().any(|kind| self.inbox.has(*kind));
        let has_children = !self.state.children.is_empty();
        match self.state.last {
            _ if has_news => self.ask_model(),
            Last::Prompt if self.state.task.repetition.is_loop() => {
                let message =
                    format!("the model repeated the same calls {STOP_AFTER} times with no new result");
                self.fail(FailureKind::Loop, message)
            }
            Last::Nothing | Last::Prompt => self.ask_model(),
            Last::Answer | Last::Unusable(Nudge::Empty) if has_children => self.wait_for_children(),
            Last::Answer => self.complete(),
            Last::Unusable(nudge) if self.state.task.nudges < MAX_NUDGES => {
                self.record(Record::Nudged(nudge));
                Flow::Continue
            }
            Last::Unusable(nudge) => {
                let fault = if nudge == Nudge::CutOff { "cut off by the output limit" } else { "empty" };
                self.fail(
                    FailureKind::NoAnswer,
                    format!("the model's reply was still {fault} after {MAX_NUDGES} nudges"),
                )
            }
        }
    }

    fn ask_model(&mut self) -> Flow {
        let max_turns = self.situation.catalog.limits.max_turns;
        if self.state.task.turns >= max_turns {
            return self.fail(
                FailureKind::TurnLimit,
                format!("it needed more than max_turns ({max_turns}) model calls"),
            );
        }
        self.reconfigure();
        if self.take_slot() {
            self.tell_task();
            self.hear(&NEWS);
            if self.state.task.repetition.needs_warning() {
                self.record(Record::Nudged(Nudge::Repeating));
            }
            let estimate = self.estimate();
            self.record(Record::Requested { estimate });
            self.decision.effects.push(Effect::CallModel { estimate });
        }
        Flow::Rest
    }

    /// The input tokens of the next request.
    pub(super) fn estimate(&self) -> u64 {
        let menu = if self.state.context_is_whole { 0 } else { self.situation.menu.tokens };
        self.state.context_tokens.saturating_add(menu)
    }

    pub(super) fn close_request(&mut self, outcome: &ModelOutcome) {
        match outcome {
            ModelOutcome::Replied(reply) => self.record_reply(reply),
            ModelOutcome::Failed { error, assumed, keys } => {
                let (class, message) = (error.class, error.message.clone());
                self.record(Record::ModelFailed { class, message, assumed: *assumed });
                self.setback = self.after_failure(error, *keys);
            }
            ModelOutcome::Aborted { assumed } => {
                let spent_turn = self.inbox.has(MailKind::Steer);
                self.record(Record::Abandoned { assumed: *assumed, spent_turn });
            }
            ModelOutcome::NotSent(why) => {
                self.record(Record::Abandoned { assumed: 0, spent_turn: false });
                self.setback = match why {
                    NotSent::Cancelled => None,
                    NotSent::HeldBack => Some(wait(WaitReason::Budget, None)),
                    NotSent::Cooling(until) => Some(wait(WaitReason::Cooldown, Some(*until))),
                    NotSent::OverBudget(message) => Some(Setback::Fail(FailureKind::Budget, message.clone())),
                    NotSent::NoRoute(message) => Some(Setback::Fail(FailureKind::Provider, message.clone())),
                };
            }
        }
    }

    fn record_reply(&mut self, reply: &Reply) {
        let number = self.state.replies + 1;
        // A cut-off call may parse and still be the wrong call, so none of them is kept.
        let calls = reply.calls.iter().filter(|_| !reply.cut_off).zip(0..=u16::MAX);
        let calls =
            calls.map(|(call, index)| Arc::new(ToolCall { id: CallId::new(number, index), ..call.clone() }));
        let usage = match reply.usage.total() {
            0 => Usage { input_tokens: self.estimate(), output_tokens: estimate_tokens(reply.bytes()) },
            _ => reply.usage,
        };
        let text = reply.text.as_str().into();
        self.record(Record::Replied { text, calls: calls.collect(), cut_off: reply.cut_off, usage });
    }

    /// `None` means to try again at once: the pool has benched the key, and will offer another.
    fn after_failure(&self, error: &ModelError, keys: usize) -> Option<Setback> {
        let task = &self.state.task;
        let max_failures = (24 + 8 * keys).clamp(32, 160);
        if error.class.blames_key() && (task.failures as usize) < max_failures {
            return None;
        }
        if error.class.is_passing() && task.retries <= MAX_RETRIES {
            let delay = error.retry_after.unwrap_or_else(|| self.backoff());
            return Some(wait(WaitReason::Backoff, Some(self.situation.now + delay)));
        }
        let tries = if task.failures > 1 { format!(" {} times", task.failures) } else { String::new() };
        let message = format!("{} failed{tries} ({}): {}", self.spec.model, error.class, error.message);
        Some(Setback::Fail(FailureKind::Provider, message))
    }

    /// The jitter comes from the session's id, which spreads siblings and keeps deciding pure.
    fn backoff(&self) -> Duration {
        let retries = self.state.task.retries;
        let mut hasher = DefaultHasher::new();
        (self.spec.id, self.state.replies, retries).hash(&mut hasher);
        let spread = fastrand::Rng::with_seed(hasher.finish()).f64() * 2.0 - 1.0;
        (FIRST_BACKOFF * 2u32.pow(retries - 1)).min(LONGEST_BACKOFF).mul_f64(1.0 + JITTER * spread)
    }
}

fn wait(reason: WaitReason, until: Option<Timestamp>) -> Setback {
    Setback::Wait(Wait { reason, until })
}
