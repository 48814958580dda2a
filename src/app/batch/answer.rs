//! Carries an answer as JSON text, since a `Value` would round its long numbers.

use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// Returns an answer as a value and as one line of JSON. `json` is the answer if it passed a schema.
pub(super) fn read(json: Option<&str>, text: Option<&str>) -> (Value, Box<RawValue>) {
    let parse =
        |json: &str| Some((serde_json::from_str(json).ok()?, RawValue::from_string(compact(json)).ok()?));
    json.and_then(parse).unwrap_or_else(|| (text.into(), to_raw_value(&text).unwrap_or_default()))
}

/// Removes the white space outside strings.
fn compact(json: &str) -> String {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_kept = |next: &char| {
        is_quoted ^= *next == '"' && !is_escaped;
        is_escaped = *next == '\\' && !is_escaped;
        is_quoted || !next.is_ascii_whitespace()
    };
    json.chars().filter(is_kept).collect()
}
