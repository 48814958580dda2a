//! Converts a tool's schema into the JSON Schema that all the APIs accept: draft 2020-12, with one plain object at
//! the root, `items` on every array, and as few references as possible.
//!
//! The result may allow more than the original. The tool still checks its own arguments.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

type Schema = Map<String, Value>;

/// Once a schema has this many subschemas or levels, no more references are expanded.
const MAX_SUBSCHEMAS: usize = 1_000;
const MAX_EXPANSION_DEPTH: usize = 16;
const TYPES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];
const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// OpenAI or Anthropic refuses these at the root, as well as the combinators.
const NOT_AT_ROOT: [&str; 6] = ["not", "enum", "const", "if", "then", "else"];

pub(super) struct Portable {
    pub(super) schema: Schema,
    /// What the root's alternatives required, in words for the tool's description.
    pub(super) note: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Unusable {
    #[error("its schema cannot be read: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error("its schema does not describe an object")]
    NoObject,
    #[error("its schema is a reference to `{0}`, which is not part of it")]
    Unresolved(String),
}

/// A reference that cannot be expanded is kept if `keeps_references` is set, and otherwise allows any value of its
/// type.
pub(super) fn convert(root: &Value, keeps_references: bool) -> Result<Portable, Unusable> {
    let mut converter =
        Converter { root, keeps_references, path: vec!["#"], kept: Vec::new(), subschemas: 0 };
    if let Some(reference) = root["$ref"].as_str().filter(|reference| converter.target(reference).is_none()) {
        return Err(Unusable::Unresolved(reference.into()));
    }
    let mut schema = converter.convert(root, 0);
    if !may_be_object(&schema) {
        return Err(Unusable::NoObject);
    }
    let note = fold(&mut schema);
    schema.retain(|keyword, _| !NOT_AT_ROOT.contains(&keyword.as_str()) && keyword != "$ref");
    schema.insert("type".into(), "object".into());
    schema.entry("properties").or_insert(json!({}));

    let mut definitions = Schema::new();
    while let Some(reference) = converter.kept.get(definitions.len()).copied() {
        converter.path = vec![reference];
        let definition = converter.target(reference).map(|target| converter.convert(target, 0));
        definitions.insert(definition_name(definitions.len()), definition.unwrap_or_default().into());
    }
    if !definitions.is_empty() {
        schema.insert("$defs".into(), definitions.into());
    }
    Ok(Portable { schema, note })
}

struct Converter<'a> {
    root: &'a Value,
    keeps_references: bool,
    /// The references that are being expanded.
    path: Vec<&'a str>,
    /// The references that stay, in the order of their definitions.
    kept: Vec<&'a str>,
    subschemas: usize,
}

impl<'a> Converter<'a> {
    fn target(&self, reference: &str) -> Option<&'a Value> {
        self.root.pointer(reference.strip_prefix('#')?)
    }

    fn convert(&mut self, schema: &'a Value, depth: usize) -> Schema {
        self.subschemas += 1;
        let mut converted = schema["$ref"].as_str().map(|it| self.expand(it, depth)).unwrap_or_default();
        // Some servers refuse any keyword beside a reference.
        if converted.contains_key("$ref") {
            return converted;
        }
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            if let Some(value) = self.convert_keyword(keyword, value, depth + 1) {
                add(&mut converted, keyword, value);
            }
        }
        if let Some(tuple) = schema["items"].as_array().filter(|tuple| !tuple.is_empty()) {
            converted.insert("prefixItems".into(), self.convert_all(tuple, depth + 1));
        }
        // Draft 4 has a flag beside the bound.
        for (exclusive, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
            if schema[exclusive] == true
                && let Some(bound) = converted.remove(bound)
            {
                converted.insert(exclusive.into(), bound);
            }
        }
        // Draft 3 has a flag on each property.
        let properties = schema["properties"].as_object().into_iter().flatten();
        for (name, _) in properties.filter(|(_, property)| property["required"] == true) {
            add(&mut converted, "required", json!([name]));
        }
        if converted.get("type").is_some_and(|types| has_type(types, "array")) {
            converted.entry("items").or_insert(json!({}));
        }
        converted
    }

    fn convert_all(&mut self, schemas: &'a [Value], depth: usize) -> Value {
        schemas.iter().map(|schema| Value::Object(self.convert(schema, depth))).collect()
    }

    fn expand(&mut self, reference: &'a str, depth: usize) -> Schema {
        let Some(target) = self.target(reference) else { return Schema::new() };
        if !self.path.contains(&reference) && self.subschemas < MAX_SUBSCHEMAS && depth < MAX_EXPANSION_DEPTH
        {
            self.path.push(reference);
            let expanded = self.convert(target, depth + 1);
            self.path.pop();
            return expanded;
        }
        if !self.keeps_references {
            let kind = target["type"].as_str().filter(|kind| TYPES.contains(kind));
            let items = (kind == Some("array")).then(|| ("items".to_owned(), json!({})));
            return kind.map(|kind| ("type".to_owned(), json!(kind))).into_iter().chain(items).collect();
        }
        let number = self.kept.iter().position(|kept| *kept == reference).unwrap_or(self.kept.len());
        if number == self.kept.len() {
            self.kept.push(reference);
        }
        Schema::from_iter([("$ref".to_owned(), json!(format!("#/$defs/{}", definition_name(number))))])
    }

    /// Returns `None` for a keyword to drop: one that only concerns references or dialects, or has an invalid value.
    fn convert_keyword(&mut self, keyword: &str, value: &'a Value, depth: usize) -> Option<Value> {
        match keyword {
            "definitions" | "id" | "dependencies" | "additionalItems" => None,
            _ if keyword.starts_with('$') => None,
            "type" => known_types(value),
            "properties" | "patternProperties" | "dependentSchemas" => {
                let schemas = value.as_object()?.iter().filter(|(_, schema)| **schema != false);
                Some(
                    schemas
                        .map(|(name, it)| (name.clone(), Value::Object(self.convert(it, depth))))
                        .collect(),
                )
            }
            "allOf" | "anyOf" | "oneOf" | "prefixItems" => {
                value.as_array().filter(|it| !it.is_empty()).map(|schemas| self.convert_all(schemas, depth))
            }
            "additionalProperties" | "unevaluatedProperties" if value.is_boolean() => Some(value.clone()),
            "additionalProperties"
            | "unevaluatedProperties"
            | "unevaluatedItems"
            | "items"
            | "contains"
            | "propertyNames"
            | "not"
            | "if"
            | "then"
            | "else" => value.is_object().then(|| self.convert(value, depth).into()),
            "required" => Some(value.as_array()?.iter().filter(|name| name.is_string()).cloned().collect()),
            "enum" | "examples" => {
                value.as_array().filter(|values| !values.is_empty()).map(|_| value.clone())
            }
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" | "minLength"
            | "maxLength" | "minItems" | "maxItems" => value.is_number().then(|| value.clone()),
            "description" | "title" | "format" | "pattern" => value.is_string().then(|| value.clone()),
            _ => Some(value.clone()),
        }
    }
}

fn definition_name(number: usize) -> String {
    format!("type{}", number + 1)
}

fn known_types(types: &Value) -> Option<Value> {
    let known = |name: &Value| {
        TYPES.into_iter().find(|known| name.as_str().is_some_and(|it| it.eq_ignore_ascii_case(known)))
    };
    match types.as_array() {
        Some(names) if !names.is_empty() => {
            names.iter().map(known).collect::<Option<Vec<_>>>().map(Value::from)
        }
        _ => known(types).map(Value::from),
    }
}

fn has_type(types: &Value, name: &str) -> bool {
    types == name || types.as_array().is_some_and(|types| types.iter().any(|it| it == name))
}

fn may_be_object(schema: &Schema) -> bool {
    schema.get("type").is_none_or(|types| has_type(types, "object"))
}

/// Sets a keyword. Properties and required names are added to those that the schema has.
fn add(schema: &mut Schema, keyword: &str, value: Value) {
    match (keyword, value) {
        ("required", Value::Array(names)) => {
            if let Value::Array(required) = schema.entry(keyword).or_insert(json!([])) {
                for name in names {
                    if !required.contains(&name) {
                        required.push(name);
                    }
                }
            }
        }
        ("properties", Value::Object(more)) => {
            if let Value::Object(properties) = schema.entry(keyword).or_insert(json!({})) {
                for (name, property) in more {
                    match (properties.get_mut(&name), property) {
                        (Some(Value::Object(known)), Value::Object(more)) => known.extend(more),
                        (_, property) => drop(properties.insert(name, property)),
                    }
                }
            }
        }
        (_, value) => drop(schema.insert(keyword.into(), value)),
    }
}

/// Merges the combinators of an object's schema into it, and returns a note on what its alternatives required.
fn fold(schema: &mut Schema) -> Option<String> {
    let mut note = None;
    for combinator in COMBINATORS {
        let Some(Value::Array(parts)) = schema.remove(combinator) else { continue };
        let as_object = |part: Value| if let Value::Object(part) = part { Some(part) } else { None };
        let mut parts: Vec<_> = parts.into_iter().filter_map(as_object).filter(may_be_object).collect();
        for part in &mut parts {
            note = fold(part).or(note);
        }
        if combinator != "allOf" {
            note = describe(&parts).or(note);
            parts = vec![union(&parts, schema)];
        }
        for (keyword, value) in parts.into_iter().flatten() {
            if keyword == "properties"
                || value.as_array().is_some_and(|it| keyword == "required" && !it.is_empty())
            {
                add(schema, &keyword, value);
            }
        }
    }
    note
}

fn required(schema: &Schema) -> &[Value] {
    schema.get("required").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn properties(schema: &Schema) -> impl Iterator<Item = (&String, &Value)> {
    schema.get("properties").and_then(Value::as_object).into_iter().flatten()
}

/// Returns the properties that the alternatives add to their parent's, and the names that all of them require.
fn union(alternatives: &[Schema], parent: &Schema) -> Schema {
    let mut variants = BTreeMap::<&String, Vec<&Value>>::new();
    let is_new =
        |name: &String| properties(parent).all(|(known, schema)| known != name || *schema == json!({}));
    for (name, property) in alternatives.iter().flat_map(properties).filter(|(name, _)| is_new(name)) {
        let known = variants.entry(name).or_default();
        if !known.contains(&property) {
            known.push(property);
        }
    }
    let merged = variants.into_iter().map(|(name, variants)| match variants.as_slice() {
        [only] => (name.clone(), Value::clone(only)),
        _ => (name.clone(), json!({"anyOf": variants})),
    });
    let is_common = |name: &&Value| alternatives.iter().all(|it| required(it).contains(name));
    let common = alternatives.first().map(required).unwrap_or_default().iter().filter(is_common);
    Schema::from_iter([
        ("properties".to_owned(), merged.collect()),
        ("required".to_owned(), common.cloned().collect()),
    ])
}

fn describe(alternatives: &[Schema]) -> Option<String> {
    let set = |alternative: &Schema| {
        let argument = |name: &str| {
            let fixed =
                properties(alternative).find(|(it, _)| *it == name).and_then(|(_, it)| it.get("const"));
            fixed.map_or(name.to_owned(), |value| format!("{name} = {value}"))
        };
        let names: Vec<_> = required(alternative).iter().filter_map(Value::as_str).map(argument).collect();
        format!("({})", names.join(", "))
    };
    let sets: Vec<_> = alternatives.iter().map(set).collect();
    let differ = sets.windows(2).any(|pair| pair[0] != pair[1]);
    differ.then(|| format!("Give one of these sets of arguments: {}.", sets.join(" or ")))
}
