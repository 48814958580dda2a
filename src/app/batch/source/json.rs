//! Reading the rows of JSONL, and the elements of a JSON array one at a time.

use std::collections::HashMap;
use std::fmt;
use std::io::Read;

use serde::Deserializer as _;
use serde::de::{SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::item::{Item, Visit};
use crate::app::batch::error::{ListError, RowError};

/// A number that would not be spelt the same again, such as a long id, is kept as its text.
pub(super) fn parse_row(text: &str) -> Result<Value, RowError> {
    let mut row: Value = serde_json::from_str(text)
        .map_err(|error| RowError::NotJson { cause: error.to_string().replace("line 1 ", "") })?;
    if is_respelled(&row, text) {
        return Ok(text.into());
    }
    for (name, raw) in serde_json::from_str::<HashMap<String, &RawValue>>(text).unwrap_or_default() {
        if is_respelled(&row[&name], raw.get()) {
            row[name] = raw.get().into();
        }
    }
    Ok(row)
}

fn is_respelled(value: &Value, text: &str) -> bool {
    value.is_f64() && serde_json::to_string(value).is_ok_and(|spelling| spelling != text)
}

pub(super) fn read_array(text: impl Read, visit: &mut Visit<'_>) -> Result<(), ListError> {
    let mut has_stopped = false;
    let mut parser = serde_json::Deserializer::from_reader(text);
    let result = parser.deserialize_seq(Elements { visit, has_stopped: &mut has_stopped });
    if has_stopped {
        return Ok(());
    }
    result.and_then(|()| parser.end()).map_err(ListError::NotArray)
}

struct Elements<'a, 'b> {
    visit: &'a mut Visit<'b>,
    has_stopped: &'a mut bool,
}

impl<'de> Visitor<'de> for Elements<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of items (`jq .items` takes one out of an object)")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        while let Some(element) = elements.next_element::<Box<RawValue>>()? {
            if !(self.visit)(Item::new(None, parse_row(element.get()), element.get().as_bytes())) {
                *self.has_stopped = true;
                break;
            }
        }
        Ok(())
    }
}
