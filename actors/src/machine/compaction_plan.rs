//! Chooses what a compaction removes from a history.
//!
//! The cheapest step comes first. Old, large tool results are truncated. Then everything before the last
//! three turns is replaced by a summary. Finally those turns are truncated, and then dropped. The task and
//! the latest steer are always kept.

use super::history::History;
use super::record::HistoryEdit;
use crate::Message;
use crate::types::message::estimate_tokens;

const TURNS_KEPT: usize = 3;
/// An old tool result is truncated to this size, keeping its start and its end.
const OLD_RESULT_BYTES: usize = 3_000;
/// Recent text is never truncated below this size.
const MIN_RECENT_BYTES: usize = 600;
const MAX_SUMMARY_BYTES: usize = 16_000;

/// An edit whose note has yet to be written.
pub(crate) struct CompactionPlan {
    pub(crate) edit: HistoryEdit,
    /// The size allowed for the summary. The list of children may take as much again.
    pub(crate) note_bytes: usize,
}

/// Returns the smallest edit that reduces the history to `goal` tokens, or the largest edit if none does.
/// With `must_summarise`, truncation alone is not enough when there are turns to summarise.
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
        usize::try_from(goal / 2).unwrap_or(usize::MAX).clamp(MIN_RECENT_BYTES, MAX_SUMMARY_BYTES);

    // A cut falls before a reply or after the last reply's results, never between a call and its result.
    let is_user = |message: &&Message| matches!(message, Message::User { .. });
    let end = messages.len() - messages.iter().rev().take_while(is_user).count();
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
    let halves = |bytes: &usize| (*bytes > MIN_RECENT_BYTES).then(|| (bytes / 2).max(MIN_RECENT_BYTES));
    let size_limits = || [None].into_iter().chain(std::iter::successors(Some(longest), halves).map(Some));
    let edits = cuts.iter().flat_map(|cut| {
        size_limits().map(|recent_bytes| HistoryEdit { cut: *cut, recent_bytes, ..trimming.clone() })
    });
    let edit = edits.clone().find(fits).or_else(|| edits.last()).unwrap_or(trimming);
    CompactionPlan { edit, note_bytes }
}
