//! How much output a session's next reply may need, judging by its earlier ones.

use serde::{Deserialize, Serialize};

/// The least room for a reply, indexed by how many unusable replies came just before it.
const LEAST_ROOM: [u64; 3] = [8_192, 32_768, 131_072];

/// What a session's replies have shown about their length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReplyLengths {
    /// The output tokens of the longest reply.
    longest: u64,
    was_cut_off: bool,
}

/// The room that a call waits for, rather than start with less and be cut off.
#[derive(Clone, Copy)]
pub(crate) struct OutputNeed {
    pub(crate) tokens: u64,
    /// Whether an output limit has truncated one of the session's replies.
    pub(crate) was_cut_off: bool,
}

impl ReplyLengths {
    pub(crate) fn observe(&mut self, output_tokens: u64, is_cut_off: bool) {
        self.longest = self.longest.max(output_tokens);
        self.was_cut_off |= is_cut_off;
    }

    /// A session that was cut off once keeps the larger room, since a reply that is cut off is paid for twice.
    pub(crate) fn need(self, unusable_replies: u32) -> OutputNeed {
        let step = (unusable_replies as usize).clamp(self.was_cut_off.into(), LEAST_ROOM.len() - 1);
        let tokens = LEAST_ROOM[step].max(self.longest.saturating_mul(2));
        OutputNeed { tokens, was_cut_off: self.was_cut_off }
    }
}

impl Default for OutputNeed {
    fn default() -> Self {
        ReplyLengths::default().need(0)
    }
}
