//! One item, as every kind of source yields it.

use serde_json::Value;

use crate::app::batch::error::RowError;

const MAX_SHOWN_BYTES: usize = 4_096;

pub(in crate::app::batch) struct Item {
    /// Its line in the list, if the list has lines.
    pub(in crate::app::batch) line: Option<usize>,
    /// For a bad row, this is what could be read of it.
    pub(in crate::app::batch) value: Value,
    pub(in crate::app::batch) error: Option<RowError>,
}

/// Takes an item, and returns whether to go on.
pub(super) type Visit<'a> = dyn FnMut(Item) -> bool + 'a;

impl Item {
    /// If the row could not be parsed, the start of its `text` stands for it, so that it can be found in the list.
    pub(super) fn new(line: Option<usize>, parsed: Result<Value, RowError>, text: &[u8]) -> Self {
        match parsed {
            Ok(value) => Self { line, value, error: None },
            Err(error) => {
                let start = String::from_utf8_lossy(&text[..text.len().min(MAX_SHOWN_BYTES)]);
                Self { line, value: start.trim().into(), error: Some(error) }
            }
        }
    }
}
