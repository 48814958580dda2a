//! Reduces a portable schema to the keywords that even the strictest servers accept.

use serde_json::{Map, Value, json};

/// The result has one type in each place. Of several alternatives, it keeps the first that is not null.
pub(super) fn convert(schema: &Value) -> Value {
    let alternatives =
        ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|keyword| schema[keyword].as_array());
    let chosen = alternatives.flatten().find(|it| it["type"] != "null").filter(|_| schema["type"].is_null());
    let mut plain = chosen.map_or_else(|| convert_own(schema), convert);
    if schema["description"].is_string() {
        plain["description"] = schema["description"].clone();
    }
    plain
}

fn convert_own(schema: &Value) -> Value {
    let values =
        schema["enum"].as_array().map(Vec::as_slice).or(schema.get("const").map(std::slice::from_ref));
    let values = values.unwrap_or_default();
    let listed = schema["type"].as_array().and_then(|names| names.iter().find(|name| *name != "null"));
    let implied = match values.first() {
        _ if schema.get("properties").is_some() => "object",
        _ if schema.get("items").is_some() => "array",
        Some(Value::Number(_)) => "number",
        Some(Value::Bool(_)) => "boolean",
        _ => "string",
    };
    let kind = listed.unwrap_or(&schema["type"]).as_str().unwrap_or(implied);
    let mut plain = json!({"type": kind});
    match kind {
        "object" => {
            let properties = schema["properties"].as_object().into_iter().flatten();
            let properties: Map<_, _> = properties.map(|(name, it)| (name.clone(), convert(it))).collect();
            let is_listed = |name: &&Value| name.as_str().is_some_and(|name| properties.contains_key(name));
            let required: Vec<_> =
                schema["required"].as_array().into_iter().flatten().filter(is_listed).collect();
            if !required.is_empty() {
                plain["required"] = json!(required);
            }
            plain["properties"] = properties.into();
        }
        "array" => plain["items"] = convert(&schema["items"]),
        "string" if values.iter().any(is_word) => {
            plain["enum"] = values.iter().filter(|it| is_word(it)).cloned().collect()
        }
        _ => {}
    }
    plain
}

fn is_word(value: &Value) -> bool {
    value.as_str().is_some_and(|word| !word.is_empty())
}
