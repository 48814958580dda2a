//! Making a history shorter. The log stays whole: a compaction is one more record, which says how the
//! model's view of it changes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::display_as_stored;

/// Why a history is compacted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CompactionCause {
    /// It is near the model's window.
    Window,
    /// The provider refused it as too large.
    Overflow,
    /// A call with a large prompt timed out.
    Timeout,
    /// Someone asked for it.
    Requested,
}

/// What a compaction did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CompactionResult {
    /// Only long texts were cut.
    Trimmed,
    /// Earlier turns gave way to a summary.
    Summarised,
    /// Earlier turns were dropped, as no summary could be had.
    Truncated,
    /// There was nothing that could go, or one that was asked for could get no summary.
    Unchanged,
    /// It was held back or cut short, and changed nothing.
    Aborted,
}

display_as_stored!(CompactionCause, CompactionResult);
