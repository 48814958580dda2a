//! Helpers for provider JSON, in which any field may be missing or have an unexpected type.

use serde_json::{Map, Value};

/// Returns a string value, or an empty string for any other type.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// Appends to a string field of an object.
pub(super) fn append(object: &mut Value, field: &str, more: &str) {
    match object.as_object_mut().map(|fields| fields.entry(field).or_insert(Value::Null)) {
        Some(Value::String(text)) => *text += more,
        Some(other) => *other = more.into(),
        None => {}
    }
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Removes null and empty fields. It does not descend into arrays, whose schemas and arguments may need a null.
pub(super) fn prune(fields: &mut Map<String, Value>) {
    fields.retain(|_, value| match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(inner) => {
            prune(inner);
            !inner.is_empty()
        }
        _ => true,
    });
}

/// Merges objects recursively. Any other value in `over` replaces the one in `fields`.
pub(super) fn merge(fields: &mut Map<String, Value>, over: Map<String, Value>) {
    for (name, value) in over {
        match (fields.get_mut(&name), value) {
            (Some(Value::Object(inner)), Value::Object(value)) => merge(inner, value),
            (_, value) => drop(fields.insert(name, value)),
        }
    }
}
