//! Finds the JSON types that a schema allows at each place in a value, without validating anything.

use serde_json::{Map, Value};

/// The limit on the subschemas that are visited for one place. It also ends a cycle of references.
const MAX_SUBSCHEMAS: usize = 256;

/// A JSON type, as one bit of a set.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Type {
    Null = 1,
    Boolean = 2,
    Integer = 4,
    /// A number that is written with a fraction or an exponent.
    Decimal = 8,
    String = 16,
    Array = 32,
    Object = 64,
}

const ANY_TYPE: u8 = u8::MAX;

impl Type {
    pub(crate) fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.is_f64() => Self::Decimal,
            Value::Number(_) => Self::Integer,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::Array,
            Value::Object(_) => Self::Object,
        }
    }
}

/// What a schema says about one place in a value. Where it is unclear, everything is allowed.
pub(crate) struct Shape<'a> {
    root: &'a Value,
    /// The subschemas that may apply here, through references and combinators.
    schemas: Vec<&'a Map<String, Value>>,
    types: u8,
}

impl<'a> Shape<'a> {
    pub(crate) fn new(root: &'a Value) -> Self {
        Self::any_of(root, [root])
    }

    fn any_of(root: &'a Value, alternatives: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut shape = Self { root, schemas: Vec::new(), types: 0 };
        let types = alternatives.into_iter().fold(0, |types, schema| types | shape.visit(schema));
        Self { types: if types == 0 { ANY_TYPE } else { types }, ..shape }
    }

    /// Collects a schema and those that it includes, and returns the types that it allows.
    fn visit(&mut self, schema: &'a Value) -> u8 {
        let Some(schema) = schema.as_object().filter(|_| self.schemas.len() < MAX_SUBSCHEMAS) else {
            return ANY_TYPE;
        };
        self.schemas.push(schema);
        let list = |keyword: &str| schema.get(keyword).and_then(Value::as_array);
        let mut types = schema.get("type").map_or(ANY_TYPE, named_types);
        if let Some(values) =
            list("enum").map(Vec::as_slice).or(schema.get("const").map(std::slice::from_ref))
        {
            types &= values.iter().fold(0, |types, value| types | Type::of(value) as u8);
        }
        let reference = schema.get("$ref").and_then(Value::as_str);
        let target = reference.and_then(|reference| self.root.pointer(reference.strip_prefix('#')?));
        for part in target.into_iter().chain(list("allOf").into_iter().flatten()) {
            types &= self.visit(part);
        }
        for alternatives in [list("anyOf"), list("oneOf")].into_iter().flatten() {
            types &= alternatives.iter().fold(0, |types, schema| types | self.visit(schema));
        }
        if schema.get("nullable") == Some(&Value::Bool(true)) { types | Type::Null as u8 } else { types }
    }

    pub(crate) fn allows(&self, kind: Type) -> bool {
        self.types & kind as u8 != 0
    }

    /// Whether the empty string is certain to be invalid here.
    pub(crate) fn refuses_empty_string(&self) -> bool {
        let refuses = |schema: &Map<String, Value>| {
            schema.get("enum").and_then(Value::as_array).is_some_and(|values| !values.contains(&"".into()))
                || schema.get("const").is_some_and(|value| value != "")
                || schema.get("minLength").and_then(Value::as_u64).is_some_and(|length| length > 0)
                || schema.get("format").and_then(Value::as_str).is_some_and(|format| {
                    ["date", "date-time", "time", "duration", "email", "uri", "uuid"].contains(&format)
                })
        };
        let mut for_strings = self.schemas.iter().filter(|schema| {
            !["$ref", "allOf", "anyOf", "oneOf"].iter().any(|keyword| schema.contains_key(*keyword))
                && schema.get("type").map_or(ANY_TYPE, named_types) & Type::String as u8 != 0
        });
        !self.allows(Type::String) || (self.types != ANY_TYPE && for_strings.all(|schema| refuses(schema)))
    }

    fn keyword(&self, keyword: &'static str) -> impl Iterator<Item = &'a Value> {
        self.schemas.iter().filter_map(move |schema| schema.get(keyword))
    }

    pub(crate) fn property_names(&self) -> impl Iterator<Item = &'a str> {
        self.keyword("properties").filter_map(Value::as_object).flat_map(Map::keys).map(String::as_str)
    }

    pub(crate) fn has_property(&self, name: &str) -> bool {
        self.keyword("properties").any(|properties| properties.get(name).is_some())
    }

    /// Whether the schema gives a meaning to properties that it does not name.
    pub(crate) fn is_map(&self) -> bool {
        self.keyword("additionalProperties")
            .chain(self.keyword("patternProperties"))
            .any(|rest| rest != false)
    }

    /// Whether the outermost schema requires the property. One alternative's requirement does not count.
    pub(crate) fn requires(&self, name: &str) -> bool {
        let required = self.schemas.first().and_then(|schema| schema.get("required")?.as_array());
        required.is_some_and(|names| names.iter().any(|required| required == name))
    }

    pub(crate) fn property(&self, name: &str) -> Self {
        if self.has_property(name) || self.keyword("patternProperties").next().is_some() {
            Self::any_of(self.root, self.keyword("properties").filter_map(|properties| properties.get(name)))
        } else {
            Self::any_of(self.root, self.keyword("additionalProperties"))
        }
    }

    pub(crate) fn item(&self, index: usize) -> Self {
        let of_item = |schema: &&'a Map<String, Value>| {
            let schema = *schema;
            let in_tuple = |keyword: &str| schema.get(keyword)?.get(index);
            in_tuple("prefixItems").or(in_tuple("items")).or(schema.get("items"))
        };
        Self::any_of(self.root, self.schemas.iter().filter_map(of_item))
    }
}

fn named_types(names: &Value) -> u8 {
    let named = |name: &Value| match name.as_str() {
        Some("null") => Type::Null as u8,
        Some("boolean") => Type::Boolean as u8,
        Some("integer") => Type::Integer as u8,
        Some("number") => Type::Integer as u8 | Type::Decimal as u8,
        Some("string") => Type::String as u8,
        Some("array") => Type::Array as u8,
        Some("object") => Type::Object as u8,
        _ => ANY_TYPE,
    };
    names.as_array().map_or_else(|| named(names), |names| names.iter().fold(0, |all, name| all | named(name)))
}
