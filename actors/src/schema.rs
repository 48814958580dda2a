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
    match faults(schema, &value)?.as_slice() {
        [] => Ok(text),
        faults => Err(format!("The answer does not match the schema:\n{}", faults.join("\n"))),
    }
}

/// Whether answers can be checked against this.
pub(crate) fn vet(schema: &Value) -> Result<(), String> {
    faults(schema, &Value::Null).map(drop)
}

/// A model may have written the schema, so it fetches nothing and its patterns run in linear time.
#[cfg(feature = "schema")]
fn faults(schema: &Value, value: &Value) -> Result<Vec<String>, String> {
    const MAX_FAULTS: usize = 10;
    const MAX_FAULT_BYTES: usize = 400;
    let validator = jsonschema::options()
        .with_pattern_options(jsonschema::PatternOptions::regex())
        .build(schema)
        .map_err(|error| format!("the schema is not valid: {error}"))?;
    let fault = |error: jsonschema::ValidationError<'_>| {
        format!(
            "- at `{}`: {}",
            error.instance_path(),
            crate::compaction::clip(&error.to_string(), MAX_FAULT_BYTES)
        )
    };
    Ok(validator.iter_errors(value).take(MAX_FAULTS).map(fault).collect())
}

#[cfg(not(feature = "schema"))]
fn faults(_: &Value, _: &Value) -> Result<Vec<String>, String> {
    Err("a schema needs the Cargo feature `schema`".into())
}
