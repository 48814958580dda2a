//! What a compaction takes out of a history.
//!
//! Cheapest first: old, large tool results are trimmed; then all before the last three turns gives
//! way to a summary; then those turns are trimmed, and dropped. The task and the latest steer stay.

use serde::{Deserialize, Serialize};

use super::History;
use crate::Message;
use crate::text::clip;
use crate::types::message::{estimate_message, estimate_tokens};

const TURNS_KEPT: usize = 3;
/// What is left of an old tool result: its start and its end.
const OLD_RESULT_BYTES: usize = 3_000;
/// No recent text is trimmed to less.
const LEAST_RECENT_BYTES: usize = 600;
const MAX_SUMMARY_BYTES: usize = 16_000;

/// A change to a history. Its JSON is part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct HistoryEdit {
    /// The messages before this one go, but for the task and the latest steer.
    pub(crate) cut: usize,
    /// What stands in their place.
    pub(crate) note: Option<String>,
    /// Tool results before this message are old.
    pub(crate) recent: usize,
    pub(crate) old_bytes: usize,
    /// The most that any other text keeps. With it set, tools' images go too.
    pub(crate) recent_bytes: Option<usize>,
}

/// An edit that still lacks its note.
pub(crate) struct CompactionPlan {
    pub(crate) edit: HistoryEdit,
    /// The room for the summary, and as much again for the roster.
    pub(crate) note_bytes: usize,
}

impl HistoryEdit {
    /// The most bytes that the text of this message keeps, and whether its images stay.
    fn allowance(&self, history: &History, index: usize) -> (usize, bool) {
        let most = self.recent_bytes.unwrap_or(usize::MAX);
        match history.messages[index] {
            _ if history.is_pinned(index) => (usize::MAX, true),
            Message::Tool { .. } if index < self.recent => (self.old_bytes.min(most), false),
            Message::Tool { .. } => (most, self.recent_bytes.is_none()),
            _ => (most, true),
        }
    }

    fn keeps(&self, history: &History, index: usize) -> bool {
        index >= self.cut || history.is_pinned(index)
    }

    /// The message as it is after the edit. Signed thinking is bound to all that came before it, so
    /// none survives.
    pub(crate) fn rewrite(&self, history: &History, index: usize) -> Option<Message> {
        let (bytes, keeps_images) = self.allowance(history, index);
        let mut message = self.keeps(history, index).then(|| history.messages[index].clone())?;
        let (Message::User { text, .. } | Message::Assistant { text, .. } | Message::Tool { text, .. }) =
            &mut message;
        *text = clip(text, bytes);
        match &mut message {
            Message::Assistant { native, .. } => *native = None,
            Message::Tool { text, images, .. } if !keeps_images && !images.is_empty() => {
                images.clear();
                *text += "\n[Its image is no longer shown.]";
            }
            _ => {}
        }
        Some(message)
    }

    /// The estimated tokens of the history after the edit.
    pub(crate) fn tokens(&self, history: &History) -> u64 {
        let kept = history.messages.iter().enumerate().filter(|(index, _)| self.keeps(history, *index));
        let tokens = kept.map(|(index, message)| {
            let (bytes, keeps_images) = self.allowance(history, index);
            let calls: usize =
                message.calls().iter().map(|call| call.name.len() + call.arguments.len()).sum();
            estimate_message(
                message.text().len().min(bytes) + calls,
                if keeps_images { message.images().len() } else { 0 },
            )
        });
        tokens.chain(self.note.iter().map(|note| estimate_message(note.len(), 0))).sum()
    }
}

/// The lightest edit that brings the history down to `goal` tokens, or else the heaviest that there
/// is. With `must_summarise`, trimming alone is not enough where there are turns to summarise.
pub(crate) fn plan_compaction(history: &History, goal: u64, must_summarise: bool) -> CompactionPlan {
    let messages = &history.messages;
    let is_reply = |index: &usize| matches!(messages[*index], Message::Assistant { .. });
    let replies: Vec<_> = (0..messages.len()).filter(is_reply).collect();
    let turns = &replies[replies.len().saturating_sub(TURNS_KEPT)..];
    let trimming = HistoryEdit {
        recent: turns.first().copied().unwrap_or(0),
        old_bytes: OLD_RESULT_BYTES,
        ..HistoryEdit::default()
    };
    let note_bytes =
        usize::try_from(goal / 2).unwrap_or(usize::MAX).clamp(LEAST_RECENT_BYTES, MAX_SUMMARY_BYTES);

    // A cut comes before a reply or after the last one's results, never between a call and its result.
    let is_told = |message: &&Message| matches!(message, Message::User { .. });
    let end = messages.len() - messages.iter().rev().take_while(is_told).count();
    let has_content = |cut: &usize| (0..*cut).any(|index| !history.is_pinned(index));
    let cuts: Vec<_> =
        turns.iter().copied().chain([end]).map(|cut| Some(cut).filter(has_content).unwrap_or(0)).collect();
    let fits = |edit: &HistoryEdit| {
        edit.tokens(history) + if edit.cut > 0 { estimate_tokens(note_bytes) } else { 0 } <= goal
    };
    if fits(&trimming) && !must_summarise {
        return CompactionPlan { edit: trimming, note_bytes };
    }
    let longest = messages.iter().map(|message| message.text().len()).max().unwrap_or(0);
    let halves = |bytes: &usize| (*bytes > LEAST_RECENT_BYTES).then(|| (bytes / 2).max(LEAST_RECENT_BYTES));
    let allowances = || [None].into_iter().chain(std::iter::successors(Some(longest), halves).map(Some));
    let edits = cuts.iter().flat_map(|cut| {
        allowances().map(|recent_bytes| HistoryEdit { cut: *cut, recent_bytes, ..trimming.clone() })
    });
    let edit = edits.clone().find(fits).or_else(|| edits.last()).unwrap_or(trimming);
    CompactionPlan { edit, note_bytes }
}
