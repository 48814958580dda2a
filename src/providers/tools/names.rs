//! Replaces the names of arguments that Anthropic refuses, such as `filter[name]` and `$top`.

use serde_json::{Map, Value};

const MAX_NAME_CHARS: usize = 64;
/// Room for the number that tells two similar names apart.
const SUFFIX_CHARS: usize = 6;

/// Each name that the model sees, with the tool's own.
#[derive(Debug)]
pub(super) struct Renames(Vec<(String, String)>);

impl Renames {
    pub(super) fn apply(schema: &mut Map<String, Value>) -> Self {
        let mut renames = Vec::new();
        if let Some(Value::Object(properties)) = schema.get_mut("properties") {
            let is_odd =
                |name: &&String| !(1..=MAX_NAME_CHARS).contains(&name.len()) || !name.chars().all(is_valid);
            for own in properties.keys().filter(is_odd).cloned().collect::<Vec<_>>() {
                let Some(mut property) = properties.remove(&own) else { continue };
                let shown = free_name(&own, properties);
                if property.get("description").is_none() && property.get("$ref").is_none() {
                    property["description"] = own.as_str().into();
                }
                properties.insert(shown.clone(), property);
                renames.push((shown, own));
            }
        }
        for required in schema.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some((shown, _)) = renames.iter().find(|(_, own)| required.as_str() == Some(own.as_str()))
            {
                *required = shown.as_str().into();
            }
        }
        Self(renames)
    }

    pub(super) fn restore(&self, arguments: &mut String) {
        if !self.0.is_empty()
            && let Ok(mut fields) = serde_json::from_str::<Map<String, Value>>(arguments)
        {
            for (shown, own) in &self.0 {
                if let Some(value) = fields.remove(shown) {
                    fields.insert(own.clone(), value);
                }
            }
            *arguments = Value::Object(fields).to_string();
        }
    }
}

fn is_valid(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

fn free_name(own: &str, taken: &Map<String, Value>) -> String {
    let words: Vec<_> = own.split(|c| !is_valid(c)).filter(|word| !word.is_empty()).collect();
    let mut stem = if words.is_empty() { "argument".into() } else { words.join("_") };
    stem.truncate(MAX_NAME_CHARS - SUFFIX_CHARS);
    let mut name = stem.clone();
    for number in 2_usize.. {
        if !taken.contains_key(&name) {
            break;
        }
        name = format!("{stem}_{number}");
    }
    name
}
