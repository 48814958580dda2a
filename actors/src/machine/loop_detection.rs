//! Detects a model that keeps repeating the same tool calls with the same results.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::ToolCall;

/// The model is warned after this many consecutive replies that produced no new result.
const WARN_AFTER: u32 = 4;
/// The task fails after this many.
pub(super) const STOP_AFTER: u32 = 8;
/// How many recent calls are remembered. A longer cycle is left to `max_turns`.
const MAX_FINGERPRINTS: usize = 128;

/// Counts replies in which every call, together with its result, has been seen before. This catches one
/// repeated call and several alternating ones, but not a poll whose result changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct LoopDetector {
    seen: VecDeque<u64>,
    stale_replies: u32,
    warned: bool,
}

impl LoopDetector {
    /// A reply with calls is stale until one of their results shows otherwise.
    pub(super) fn count_reply(&mut self) {
        self.stale_replies += 1;
    }

    pub(super) fn observe(&mut self, call: &ToolCall, output: impl Hash) {
        let mut hasher = DefaultHasher::new();
        (&call.name, &call.arguments, output).hash(&mut hasher);
        let fingerprint = hasher.finish();
        if !self.seen.contains(&fingerprint) {
            self.reset();
            if self.seen.len() == MAX_FINGERPRINTS {
                self.seen.pop_front();
            }
            self.seen.push_back(fingerprint);
        }
    }

    pub(super) fn reset(&mut self) {
        self.stale_replies = 0;
        self.warned = false;
    }

    pub(super) fn mark_warned(&mut self) {
        self.warned = true;
    }

    pub(super) fn needs_warning(&self) -> bool {
        self.stale_replies >= WARN_AFTER && !self.warned
    }

    pub(super) fn is_loop(&self) -> bool {
        self.stale_replies >= STOP_AFTER
    }
}
