//! Compiles a schema and validates a value, with a bound on the memory, the stack and the work that either may take.

use jsonschema::{PatternOptions, ValidationError, Validator};
use serde_json::Value;

use super::metered::{self, Allowance, Metered};
use super::{Rejection, expansion};
use crate::text::clip;

const MAX_FAULTS: usize = 10;
const MAX_FAULT_BYTES: usize = 400;
/// What the compiled patterns of one schema share.
const PATTERN_BYTES: usize = 16 << 20;
/// The validator recurses as deep as the schema times the value, which no caller's stack is sure to hold.
const STACK_BYTES: usize = 64 << 20;
const BASE_STEPS: usize = 2_000_000;
const STEPS_PER_BYTE: usize = 50;
/// The validator gathers every error before it gives the first, and each may hold a copy of much of the schema.
const ERROR_BYTES: usize = 8 << 20;

/// What is wrong with the value, if anything.
pub(super) fn faults(schema: &Value, value: &Value) -> Result<Vec<String>, Rejection> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("schema".into()).stack_size(STACK_BYTES);
        let thread = thread
            .spawn_scoped(scope, || validate(schema, value))
            .map_err(|error| Rejection::Schema(format!("the schema cannot be checked: {error}")))?;
        thread.join().map_err(|_| Rejection::Schema("the schema crashed the validator".into()))?
    })
}

fn validate(schema: &Value, value: &Value) -> Result<Vec<String>, Rejection> {
    let validator =
        compile(schema).map_err(|why| Rejection::Schema(format!("the schema is not valid: {why}")))?;
    let allowance = Allowance {
        steps: BASE_STEPS + STEPS_PER_BYTE * value.to_string().len(),
        errors: usize::MAX,
        stack_bytes: STACK_BYTES / 2,
    };
    let Some(is_valid) = metered::run(allowance, value, |value| validator.is_valid(value)) else {
        return Err(Rejection::Value(
            "Checking this against the schema takes too much work. Make it smaller or less deeply nested."
                .into(),
        ));
    };
    if is_valid {
        return Ok(Vec::new());
    }
    let allowance = Allowance { errors: ERROR_BYTES / schema.to_string().len().max(256), ..allowance };
    let all = |value| validator.iter_errors(value).take(MAX_FAULTS).map(describe).collect::<Vec<_>>();
    let first = |value| validator.validate(value).err().map(describe);
    let faults = metered::run(allowance, value, all).filter(|faults| !faults.is_empty());
    Ok(faults.unwrap_or_else(|| {
        let fault = metered::run(allowance, value, first).flatten();
        vec![fault.unwrap_or_else(|| "- in too many places to list".into())]
    }))
}

/// It fetches nothing, and its patterns run in linear time.
fn compile(schema: &Value) -> Result<Validator<Metered>, String> {
    let patterns = expansion::check(schema).map_err(|error| error.to_string())?.patterns;
    let bytes_each = PATTERN_BYTES / patterns.max(2);
    let options = PatternOptions::regex().size_limit(bytes_each).dfa_size_limit(bytes_each);
    jsonschema::options_for::<Metered>().offline().with_pattern_options(options).build(schema).map_err(|error| {
        let message = clip(&error.to_string(), MAX_FAULT_BYTES);
        if message.contains("regex") {
            format!("{message} (a pattern cannot look around, refer back, or compile to more than {bytes_each} bytes)")
        } else {
            message
        }
    })
}

fn describe(error: ValidationError<'_>) -> String {
    format!("- at `{}`: {}", error.instance_path(), clip(&error.to_string(), MAX_FAULT_BYTES))
}
