//! The config's JSON Schema, and the messages that it gives for a file which serde has refused.
//!
//! Serde's messages speak of Rust types and suggest nothing. The schema knows the keys of each table, so it can name the
//! one that was probably meant.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// These top-level keys land in the last table when someone adds them at the end of the file.
const OFTEN_APPENDED: [&str; 9] = [
    "currency",
    "embedded_tools",
    "exchange_rate",
    "model",
    "subagent_model",
    "fallbacks",
    "state",
    "store",
    "workspace",
];
/// Parts of keys that other programs have, each with what applies here.
const ELSEWHERE: [(&str, &str); 2] = [
    ("concurren", "`subagent` in [lanes] sets how many subagents run at once"),
    ("retries", "the number of retries cannot be set"),
];
/// The Jaro-Winkler similarity, in millionths, from which a key is suggested.
const SIMILAR: u32 = 750_000;

pub(super) fn generate<T: JsonSchema>() -> Value {
    // The derived defaults are those of the Rust fields, mostly `null`, and not the ones that take effect.
    let without_defaults = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("default")));
    let settings = SchemaSettings::draft2020_12().with_transform(without_defaults);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// The offset of a mistake in `text` and a message for it, if the schema has a better one than serde, which stopped at
/// `refused_at`.
pub(super) fn explain(schema: &Value, text: &str, refused_at: usize) -> Option<(usize, String)> {
    let document = DeTable::parse(text).ok()?;
    let mut search = Search { root: schema, refused_at, found: Vec::new() };
    search.table(schema, document.get_ref());
    search.found.into_iter().min_by_key(|(offset, _)| (*offset != refused_at, *offset))
}

/// Walks a document and its schema together.
struct Search<'a> {
    root: &'a Value,
    refused_at: usize,
    found: Vec<(usize, String)>,
}

impl Search<'_> {
    fn value(&mut self, schema: &Value, value: &Spanned<DeValue<'_>>) {
        if let Some(target) = schema["$ref"].as_str().and_then(|name| self.root.pointer(&name[1..])) {
            self.value(target, value);
        }
        for alternative in schema["anyOf"].as_array().into_iter().flatten() {
            self.value(alternative, value);
        }
        match value.get_ref() {
            DeValue::Table(table) => self.table(schema, table),
            DeValue::Array(items) => items.iter().for_each(|item| self.entry(&schema["items"], item)),
            _ => {}
        }
    }

    /// Checks the value of one key, or one item of a list.
    fn entry(&mut self, schema: &Value, value: &Spanned<DeValue<'_>>) {
        self.value(schema, value);
        if value.span().start == self.refused_at
            && let Some(expected) = self.expected(schema, value.get_ref())
        {
            self.found.push((self.refused_at, format!("expected {expected}")));
        }
    }

    /// What a Rust struct, map, list or number accepts, in plain words. Only numbers have a `format` in the schema.
    fn expected(&self, schema: &Value, found: &DeValue<'_>) -> Option<&'static str> {
        if let Some(name) = schema["$ref"].as_str() {
            return self.expected(self.root.pointer(&name[1..])?, found);
        }
        // This is an `Option`. A type that has several forms of its own words its refusal itself.
        if schema["anyOf"][1]["type"] == "null" {
            return self.expected(&schema["anyOf"][0], found);
        }
        match schema["format"].as_str().or(schema["type"].as_str())? {
            "uint" | "uint32" | "uint64" if schema["minimum"] == 1 => Some("a positive whole number"),
            "uint" | "uint32" | "uint64" => Some("a whole number"),
            "float" | "double" if !matches!(found, DeValue::Integer(_) | DeValue::Float(_)) => {
                Some("a number")
            }
            // A type with an example gives that in its own refusal.
            "object" if !found.is_table() && schema["examples"].is_null() => Some("a table"),
            "array" if !found.is_array() => Some("a list"),
            _ => None,
        }
    }

    fn table(&mut self, schema: &Value, table: &DeTable<'_>) {
        let known = schema["properties"].as_object();
        let others = &schema["additionalProperties"];
        for (key, value) in table {
            let name: &str = key.get_ref();
            match known.and_then(|known| known.get(name)) {
                Some(property) => self.entry(property, value),
                None if *others == false => {
                    let valid: Vec<_> = known.into_iter().flatten().map(|(name, _)| name.as_str()).collect();
                    self.found.push((key.span().start, unknown_key(name, &valid)));
                }
                None => self.entry(others, value),
            }
        }
    }
}

/// The message for a key that is not among the valid ones.
pub(super) fn unknown_key(unknown: &str, valid: &[&str]) -> String {
    format!("unknown key `{unknown}`{} The keys here are: {}.", suggestion(unknown, valid), valid.join(", "))
}

fn suggestion(unknown: &str, valid: &[&str]) -> String {
    if OFTEN_APPENDED.contains(&unknown) {
        return "; it belongs above the first [table].".into();
    }
    let unknown = unknown.to_lowercase();
    if unknown.ends_with("key") && valid.contains(&"keys") {
        return "; did you mean `keys`?".into();
    }
    if let Some((_, advice)) = ELSEWHERE.iter().find(|(part, _)| unknown.contains(part)) {
        return format!("; {advice}.");
    }
    // The edit distance finds typos, and the similarity finds names that were cut short.
    let is_typo = |name: &str| strsim::damerau_levenshtein(&unknown, name) <= 1;
    let similarity = |name: &str| (strsim::jaro_winkler(&unknown, name) * 1e6) as u32;
    let Some(nearest) = valid.iter().max_by_key(|name| (is_typo(name), similarity(name))) else {
        return ".".into();
    };
    if is_typo(nearest) || similarity(nearest) >= SIMILAR {
        return format!("; did you mean `{nearest}`?");
    }
    let has_word = |name: &str, word: &str| name.split('_').any(|part| part == word);
    match valid.iter().find(|name| has_word(name, &unknown) || has_word(&unknown, name)) {
        Some(related) => format!("; did you mean `{related}`?"),
        None => ".".into(),
    }
}
