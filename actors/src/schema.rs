//! Checking an answer against a JSON Schema.

use serde_json::Value;

/// The answer as bare JSON, or what is wrong with it, in words for the model.
pub(crate) fn conform(schema: &Value, answer: &str) -> Result<String, String> {
    let fenced = || {
        let (_, opened) = answer.split_once("```")?;
        Some(opened.split_once('\n')?.1.rsplit_once("```")?.0)
    };
    let parse = |text: &str| serde_json::from_str::<Value>(text).map(|value| (text.trim().to_owned(), value));
    let (text, value) = parse(answer)
        .or_else(|error| fenced().map_or(Err(error), parse))
        .map_err(|error| format!("The answer must be JSON and nothing else: {error}."))?;
    let mut plain = value.clone();
    make_whole(&mut plain);
    match faults(schema, &value)?.as_slice() {
        [] => Ok(if plain == value { text } else { plain.to_string() }),
        faults => Err(format!("The answer does not match the schema:\n{}", faults.join("\n"))),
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
    faults(schema, &Value::Null).map(drop)
}

/// A model may have written the schema, so it fetches nothing and its patterns run in linear time.
#[cfg(feature = "schema")]
pub(crate) fn faults(schema: &Value, value: &Value) -> Result<Vec<String>, String> {
    const MAX_FAULTS: usize = 10;
    const MAX_FAULT_BYTES: usize = 400;
    let validator = jsonschema::options()
        .with_pattern_options(jsonschema::PatternOptions::regex())
        .build(schema)
        .map_err(|error| {
            let is_pattern = error.to_string().contains("regex");
            let note = if is_pattern { " (a pattern cannot look around or refer back)" } else { "" };
            format!("the schema is not valid: {error}{note}")
        })?;
    let fault = |error: jsonschema::ValidationError<'_>| {
        format!(
            "- at `{}`: {}",
            error.instance_path(),
            crate::text::clip(&error.to_string(), MAX_FAULT_BYTES)
        )
    };
    Ok(validator.iter_errors(value).take(MAX_FAULTS).map(fault).collect())
}

#[cfg(not(feature = "schema"))]
fn faults(_: &Value, _: &Value) -> Result<Vec<String>, String> {
    Err("a schema needs the Cargo feature `schema`".into())
}
