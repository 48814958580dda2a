//! The causes and results of a compaction, which shortens the history that the model sees.
//!
//! The log is never shortened. A compaction is one more record, which describes the change.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::display_as_stored;

/// Why a history is compacted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CompactionCause {
    /// The history has nearly filled the model's context window.
    Window,
    /// The provider refused the request as too large.
    Overflow,
    /// A call with a large prompt timed out.
    Timeout,
    /// A user or a program requested it.
    Requested,
}

/// What a compaction did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CompactionResult {
    /// Long texts were truncated, and no turn was dropped.
    Trimmed,
    /// Earlier turns were replaced by a summary.
    Summarised,
    /// Earlier turns were dropped, because no summary could be produced.
    Truncated,
    /// Nothing could be removed, or a requested compaction could not get a summary.
    Unchanged,
    /// The compaction was postponed or interrupted, and changed nothing.
    Aborted,
}

display_as_stored!(CompactionCause, CompactionResult);
