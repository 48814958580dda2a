//! Checking an answer against a JSON Schema.
//!
//! A model may have written both. So a schema is measured before it is compiled, and a check has a fixed allowance of work.

#[cfg(feature = "schema")]
mod expansion;
#[cfg(feature = "schema")]
mod metered;
#[cfg(feature = "schema")]
mod validation;

use serde_json::Value;

#[cfg(feature = "schema")]
use self::validation::faults;
use crate::limits::{MAX_SCHEMA_BYTES, MAX_SCHEMA_DEPTH};

/// Why a value was not accepted, in words for a model.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Rejection {
    /// Another value may do better.
    #[error("{0}")]
    Value(String),
    /// No value would.
    #[error("{0}")]
    Schema(String),
}

/// The answer as bare JSON.
pub(crate) async fn conform(schema: Value, answer: String) -> Result<String, Rejection> {
    in_background(move || conform_now(&schema, &answer)).await
}

/// Holds a tool's arguments to its schema.
#[cfg(feature = "schema")]
pub(crate) async fn check_arguments(schema: Value, arguments: Value) -> Result<(), Rejection> {
    match in_background(move || faults(&schema, &arguments)).await?.as_slice() {
        [] => Ok(()),
        faults => Err(Rejection::Value(format!("Bad arguments:\n{}", faults.join("\n")))),
    }
}

/// The runtime may have only one thread, which every other session needs.
async fn in_background<T: Send + 'static>(
    check: impl FnOnce() -> Result<T, Rejection> + Send + 'static,
) -> Result<T, Rejection> {
    let result = tokio::task::spawn_blocking(check).await;
    result.map_err(|error| Rejection::Schema(format!("the check crashed: {error}")))?
}

fn conform_now(schema: &Value, answer: &str) -> Result<String, Rejection> {
    let fenced = || {
        let (_, opened) = answer.split_once("```")?;
        Some(opened.split_once('\n')?.1.rsplit_once("```")?.0)
    };
    let parse = |text: &str| serde_json::from_str::<Value>(text).map(|value| (text.trim().to_owned(), value));
    let (text, value) = parse(answer)
        .or_else(|error| fenced().map_or(Err(error), parse))
        .map_err(|error| Rejection::Value(format!("The answer must be JSON and nothing else: {error}.")))?;
    let mut plain = value.clone();
    make_whole(&mut plain);
    match faults(schema, &value)?.as_slice() {
        [] => Ok(if plain == value { text } else { plain.to_string() }),
        faults => {
            Err(Rejection::Value(format!("The answer does not match the schema:\n{}", faults.join("\n"))))
        }
    }
}

/// A schema takes `7.0` for an integer, and those who read the answer may not.
fn make_whole(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(make_whole),
        Value::Object(fields) => fields.values_mut().for_each(make_whole),
        _ => {
            let exact = value.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 2f64.powi(53));
            exact.into_iter().for_each(|number| *value = (number as i64).into());
        }
    }
}

/// The schema of a type, with the bounds of the integers that schemars gives only as a format.
#[cfg(feature = "schema")]
pub(crate) fn of<T: schemars::JsonSchema>() -> Value {
    let bound = |schema: &mut schemars::Schema| {
        let (least, most): (Value, Value) = match schema.get("format").and_then(Value::as_str) {
            Some("int32") => (i32::MIN.into(), i32::MAX.into()),
            Some("uint32") => (0.into(), u32::MAX.into()),
            Some("int64" | "int") => (i64::MIN.into(), i64::MAX.into()),
            Some("uint64" | "uint") => (0.into(), u64::MAX.into()),
            _ => return,
        };
        schema.ensure_object().entry("minimum").or_insert(least);
        schema.ensure_object().entry("maximum").or_insert(most);
    };
    let settings =
        schemars::generate::SchemaSettings::draft2020_12().with(|settings| settings.meta_schema = None);
    let settings = settings.with_transform(schemars::transform::RecursiveTransform(bound));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// Whether answers can be checked against this.
pub(crate) fn vet(schema: &Value) -> Result<(), String> {
    crate::json::check_depth(schema, MAX_SCHEMA_DEPTH)
        .map_err(|error| format!("the schema is not valid: {error}"))?;
    if schema.to_string().len() > MAX_SCHEMA_BYTES {
        return Err(format!("a schema may have at most {MAX_SCHEMA_BYTES} bytes"));
    }
    faults(schema, &Value::Null).map(drop).map_err(|rejection| rejection.to_string())
}

#[cfg(not(feature = "schema"))]
fn faults(_: &Value, _: &Value) -> Result<Vec<String>, Rejection> {
    Err(Rejection::Schema("a schema needs the Cargo feature `schema`".into()))
}
