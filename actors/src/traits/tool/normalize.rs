//! Brings a call's arguments into the form that its tool's schema describes, where only one reading is possible.
//!
//! This happens once, before the call is recorded. So the log, hooks, approvals and the tool all see the same
//! arguments. What cannot be read is left as it is, for the tool to refuse.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::ToolDefinition;
use crate::schema::shape::{Shape, Type};

/// Strings within strings could nest more deeply than the parser allows, so nothing below this level is read.
const MAX_DEPTH: usize = 32;
/// A float holds this many decimal digits exactly.
const EXACT_DIGITS: u32 = 15;

/// What a definition accepts besides the arguments that its schema lists.
#[derive(Clone, Debug, Default)]
pub(super) struct Leniency {
    /// The schema as it was derived, with its unlisted fields and its nullable types.
    pub(super) full_schema: Option<Arc<Value>>,
    /// Each field with its other names.
    aliases: Vec<(&'static str, &'static [&'static str])>,
    rewrite: Option<fn(&mut Map<String, Value>)>,
    ignores_blanks: bool,
}

impl ToolDefinition {
    /// Accepts other names for a field, at any depth. Hooks and the tool see only the field's own name, which
    /// is not so with `#[serde(alias)]`. Names that differ only in case, `_` or `-` need no alias.
    pub fn alias(mut self, field: &'static str, names: &'static [&'static str]) -> Self {
        self.leniency.aliases.push((field, names));
        self
    }

    /// Accepts another layout of the arguments, which the function converts before hooks and the tool see
    /// them. It must be quick, and must not panic.
    pub fn rewrite(mut self, rewrite: fn(&mut Map<String, Value>)) -> Self {
        self.leniency.rewrite = Some(rewrite);
        self
    }

    /// Takes a blank string for an optional argument as its absence, although the schema allows it.
    pub fn ignoring_blanks(mut self) -> Self {
        self.leniency.ignores_blanks = true;
        self
    }

    /// Returns the normalized arguments, or `None` if they need no change.
    pub(crate) fn normalize(&self, arguments: &str) -> Option<String> {
        let written: Map<String, Value> = serde_json::from_str(arguments).ok()?;
        let schema = match &self.leniency.full_schema {
            Some(schema) => Arc::clone(schema),
            None => Arc::new(serde_json::from_str(self.parameters.get()).ok()?),
        };
        let shape = Shape::new(&schema);
        let mut fields = written.clone();
        self.leniency.read_object(&shape, &mut fields, 0);
        if let Some(rewrite) = self.leniency.rewrite {
            rewrite(&mut fields);
            self.leniency.read_object(&shape, &mut fields, 0);
        }
        if fields == written { None } else { crate::json::encode(&fields).ok() }
    }
}

impl Leniency {
    fn read(&self, shape: &Shape<'_>, value: &mut Value, depth: usize) {
        if let Some(text) = value.as_str().filter(|_| !shape.allows(Type::String))
            && let Some(decoded) = decode(text).map(|decoded| whole_if_needed(shape, decoded))
            && shape.allows(Type::of(&decoded))
        {
            *value = decoded;
        }
        match value {
            _ if depth == MAX_DEPTH => {}
            Value::Object(fields) => self.read_object(shape, fields, depth + 1),
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.read(&shape.item(index), item, depth + 1);
                }
            }
            _ => *value = whole_if_needed(shape, value.take()),
        }
    }

    fn read_object(&self, shape: &Shape<'_>, fields: &mut Map<String, Value>, depth: usize) {
        self.rename(shape, fields);
        fields.retain(|name, value| {
            let field = shape.property(name);
            self.read(&field, value, depth);
            let is_absent = match &*value {
                Value::Null => !field.allows(Type::Null),
                Value::String(text) if text.trim().is_empty() && self.ignores_blanks && depth == 0 => true,
                Value::String(text) if text.is_empty() => field.refuses_empty_string(),
                Value::String(text) => {
                    !field.allows(Type::String) && matches!(text.trim(), "" | "null" | "None")
                }
                _ => false,
            };
            !is_absent || shape.requires(name) || !shape.has_property(name)
        });
    }

    /// Gives fields their own names. Two different values for one field are both left as they are.
    fn rename(&self, shape: &Shape<'_>, fields: &mut Map<String, Value>) {
        let unknown: Vec<_> = fields.keys().filter(|name| !shape.has_property(name)).cloned().collect();
        for name in unknown {
            if let Some(own) = self.own_name(shape, &name)
                && fields.get(own).is_none_or(|value| value.is_null() || Some(value) == fields.get(&name))
                && let Some(value) = fields.remove(&name)
            {
                fields.insert(own.into(), value);
            }
        }
    }

    fn own_name<'a>(&self, shape: &Shape<'a>, name: &str) -> Option<&'a str> {
        let is_alike = |other: &str| letters(other).eq(letters(name));
        let has_alias = |names: &[&str]| names.iter().any(|alias| is_alike(alias));
        let aliased =
            self.aliases.iter().find(|(field, names)| has_alias(names) && shape.has_property(field));
        if let Some((field, _)) = aliased {
            return Some(field);
        }
        let mut alike = shape.property_names().filter(|own| is_alike(own));
        alike.next().filter(|first| !shape.is_map() && alike.all(|other| other == *first))
    }
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| !matches!(c, '_' | '-')).map(|c| c.to_ascii_lowercase())
}

/// Reads the JSON in a string, or Python's name for a constant. A number that would be rounded is not read.
fn decode(text: &str) -> Option<Value> {
    let value = match text.trim() {
        "True" | "TRUE" => true.into(),
        "False" | "FALSE" => false.into(),
        "None" => Value::Null,
        json => serde_json::from_str(json).ok()?,
    };
    let digits = || text.trim_matches(['0', '.', '-', ' ']).bytes().filter(u8::is_ascii_digit).count();
    let written_back = || value.to_string();
    (!value.is_f64() || digits() <= EXACT_DIGITS as usize || written_back() == text).then_some(value)
}

/// Makes an integer of a number such as `2.0`, if the schema allows no fraction.
fn whole_if_needed(shape: &Shape<'_>, value: Value) -> Value {
    let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() < 10_i64.pow(EXACT_DIGITS) as f64;
    match value.as_f64().filter(is_whole) {
        Some(number) if value.is_f64() && !shape.allows(Type::Decimal) => (number as i64).into(),
        _ => value,
    }
}
