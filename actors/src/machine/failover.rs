//! What to try after a model call fails, cheapest first: the same again, another key, less thinking,
//! a shorter history, another model.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{ErrorClass, ModelError, Thinking};

const MAX_RETRIES: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_millis(1500);
/// A provider that asks for longer than this is left for another model, if there is one.
const LONGEST_WAIT_WITH_A_CHOICE: Duration = Duration::from_secs(60);
/// Compactions with no reply between them. Each aims at half, so they reach a thirty-second.
const MAX_COMPACTIONS: u32 = 5;
const MAX_COMPACTIONS_FOR_TIMEOUTS: u32 = 2;
/// A timeout may come of the prompt's size if that is over this share of the window.
const LARGE_PROMPT_PERCENT: u64 = 65;
pub(super) const ASSUMED_WINDOW: u64 = 200_000;
/// The room kept free for the reply, or a quarter of the window if that is less.
const RESERVE_TOKENS: u64 = 20_000;

/// What a session has tried for its next reply, and what it has learnt of its models.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failover {
    tried: BTreeMap<String, Tried>,
    compactions: u32,
    /// The size that the last compaction left.
    compacted_to: u64,
    /// How many levels of thinking each model has refused.
    thinking_steps: BTreeMap<String, u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Tried {
    failures: u32,
    retries: u32,
    given_up: Option<(ErrorClass, String)>,
}

/// It is recorded with the failure, so that replaying a log does not depend on these rules.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FailoverAction {
    /// After a backoff.
    Retry,
    /// At once: the pool has rested the key, or its token is being renewed.
    Rotate,
    StepDown,
    Compact,
    FallBack,
    Stop,
}

/// What else bears on a failure.
#[derive(Clone, Copy, Default)]
pub(crate) struct FailureContext {
    pub(crate) keys: usize,
    pub(crate) has_other_model: bool,
    /// The model was down when last tried.
    pub(crate) was_down: bool,
    /// It has lately answered other sessions, so it is flaky and not down.
    pub(crate) serves_others: bool,
    pub(crate) thinking: Option<Thinking>,
    pub(crate) input_tokens: u64,
    pub(crate) window: Option<u64>,
}

impl Failover {
    pub(crate) fn action_for(
        &self,
        model: &str,
        error: &ModelError,
        facts: FailureContext,
    ) -> FailoverAction {
        let Tried { failures, retries, .. } = self.tried.get(model).cloned().unwrap_or_default();
        let may_compact = self.compactions < MAX_COMPACTIONS;
        let is_large =
            facts.input_tokens > facts.window.unwrap_or(ASSUMED_WINDOW) / 100 * LARGE_PROMPT_PERCENT;
        match error.class {
            _ if error.is_local && retries < MAX_RETRIES => FailoverAction::Retry,
            _ if error.is_local => FailoverAction::Stop,
            ErrorClass::ContentFilter => FailoverAction::Stop,
            _ if failures as usize + 1 >= (24 + 8 * facts.keys).clamp(32, 160) => FailoverAction::FallBack,
            // Another key may have a higher limit.
            _ if error.is_too_large && (retries as usize) < facts.keys => FailoverAction::Retry,
            _ if error.is_too_large && may_compact && !facts.has_other_model => FailoverAction::Compact,
            _ if error.is_too_large => FailoverAction::FallBack,
            class if class.blames_key() => FailoverAction::Rotate,
            ErrorClass::ThinkingUnsupported if facts.thinking.is_some() => FailoverAction::StepDown,
            ErrorClass::ContextOverflow if may_compact => FailoverAction::Compact,
            ErrorClass::Timeout if is_large && self.compactions < MAX_COMPACTIONS_FOR_TIMEOUTS => {
                FailoverAction::Compact
            }
            _ if error.is_passing && retries < patience(error, facts) => FailoverAction::Retry,
            _ => FailoverAction::FallBack,
        }
    }

    pub(crate) fn failed(&mut self, model: &str, class: ErrorClass, message: &str, remedy: FailoverAction) {
        let tried = self.tried.entry(model.into()).or_default();
        tried.failures += 1;
        match remedy {
            FailoverAction::Retry => tried.retries += 1,
            FailoverAction::StepDown => *self.thinking_steps.entry(model.into()).or_default() += 1,
            FailoverAction::FallBack | FailoverAction::Stop => tried.given_up = Some((class, message.into())),
            FailoverAction::Rotate | FailoverAction::Compact => {}
        }
    }

    /// After a reply, a steer or the end of a task, the first model gets its turn again.
    pub(super) fn start_over(&mut self) {
        self.tried.clear();
        self.compactions = 0;
    }

    /// Waiting out a rate limit is not failing, and a server that was down may be back after it.
    pub(super) fn waited(&mut self) {
        let is_passing = |(class, _): &(ErrorClass, String)| ModelError::new(*class, "").is_passing;
        self.tried.retain(|_, tried| !tried.given_up.as_ref().is_some_and(is_passing));
        self.tried.values_mut().filter(|tried| tried.given_up.is_none()).for_each(|tried| tried.failures = 0);
    }

    pub(super) fn compacted(&mut self, tokens: u64, has_shrunk: bool) {
        self.compactions = if has_shrunk { self.compactions + 1 } else { MAX_COMPACTIONS };
        self.compacted_to = tokens;
    }

    /// A history that was just compacted as far as it would go is not compacted again at each turn.
    pub(crate) fn is_near_window(&self, input_tokens: u64, window: u64) -> bool {
        input_tokens > window - RESERVE_TOKENS.min(window / 4)
            && input_tokens > self.compacted_to.saturating_add(window / 10)
            && self.compactions < MAX_COMPACTIONS
    }

    pub(crate) fn thinking(&self, model: &str, wanted: Option<Thinking>) -> Option<Thinking> {
        wanted?.lowered(self.thinking_steps.get(model).copied().unwrap_or(0))
    }

    pub(super) fn retries(&self, model: &str) -> u32 {
        self.tried.get(model).map_or(0, |tried| tried.retries)
    }

    /// The wait after its latest failure, before any jitter.
    pub(crate) fn backoff(&self, model: &str) -> Duration {
        crate::types::time::exponential_backoff(
            FIRST_BACKOFF,
            self.retries(model).saturating_sub(1),
            LONGEST_BACKOFF,
        )
    }

    /// Why the session has given this model up, if it has.
    pub(crate) fn given_up(&self, model: &str) -> Option<String> {
        let Tried { failures, given_up, .. } = self.tried.get(model)?;
        let (class, message) = given_up.as_ref()?;
        let times = if *failures > 1 { format!(" {failures} times") } else { String::new() };
        let is_too_long = *class == ErrorClass::ContextOverflow;
        let advice =
            if is_too_long { " (shorten the task, or use a model with a larger window)" } else { "" };
        Some(format!("{model} failed{times} ({class}): {message}{advice}"))
    }
}

/// How many retries a passing fault gets.
fn patience(error: &ModelError, facts: FailureContext) -> u32 {
    let asks_too_long = error.retry_after.is_some_and(|delay| delay > LONGEST_WAIT_WITH_A_CHOICE);
    match facts.has_other_model {
        true if facts.was_down || asks_too_long => 0,
        // Each one costs a whole timeout.
        true if error.class == ErrorClass::Timeout => 1,
        // In a large tree, chance alone gives some session four faults in a row.
        false if facts.serves_others => u32::MAX,
        _ => MAX_RETRIES,
    }
}
