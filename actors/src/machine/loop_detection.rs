use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::ToolCall;

/// Replies in a row that brought nothing new, before the model is warned, and before it is stopped.
const WARN_AFTER: u32 = 4;
pub(super) const STOP_AFTER: u32 = 8;
/// A cycle of more distinct calls than this is left to `max_turns`.
const REMEMBERED: usize = 128;

/// Notices a model that goes round in circles: every call in its replies, with the result that it
/// got, has been seen before. That covers one call repeated and several in alternation, and spares
/// a poll whose answer changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct LoopDetector {
    seen: VecDeque<u64>,
    stale_replies: u32,
    warned: bool,
}

impl LoopDetector {
    /// A reply with calls is stale until one of their results shows otherwise.
    pub(super) fn called(&mut self) {
        self.stale_replies += 1;
    }

    pub(super) fn observe(&mut self, call: &ToolCall, output: impl Hash) {
        let mut hasher = DefaultHasher::new();
        (&call.name, &call.arguments, output).hash(&mut hasher);
        let fingerprint = hasher.finish();
        if !self.seen.contains(&fingerprint) {
            self.progressed();
            if self.seen.len() == REMEMBERED {
                self.seen.pop_front();
            }
            self.seen.push_back(fingerprint);
        }
    }

    pub(super) fn progressed(&mut self) {
        (self.stale_replies, self.warned) = (0, false);
    }

    pub(super) fn warned(&mut self) {
        self.warned = true;
    }

    pub(super) fn needs_warning(&self) -> bool {
        self.stale_replies >= WARN_AFTER && !self.warned
    }

    pub(super) fn is_loop(&self) -> bool {
        self.stale_replies >= STOP_AFTER
    }
}
