//! Compiles a schema and validates a value, with bounds on memory, stack and work.

use jsonschema::error::ValidationErrorKind;
use jsonschema::{PatternOptions, ValidationError, Validator};
use serde_json::Value;

use super::metered::{self, Allowance, Metered};
use super::{Rejection, expansion};
use crate::text::clip;

const MAX_VIOLATIONS: usize = 10;
const MAX_VIOLATION_BYTES: usize = 400;
/// The memory that all the compiled patterns of one schema share.
const PATTERN_BYTES: usize = 16 << 20;
/// The validator's recursion depth is the product of the schema's and the value's, so it gets its own large
/// stack.
const STACK_BYTES: usize = 64 << 20;
const BASE_STEPS: usize = 2_000_000;
const STEPS_PER_BYTE: usize = 50;
/// The validator collects every error before it yields the first, and each may hold a copy of much of the
/// schema.
const ERROR_BYTES: usize = 8 << 20;

/// Lists the ways in which the value violates the schema. The list is empty if it is valid.
pub(super) fn violations(schema: &Value, value: &Value) -> Result<Vec<String>, Rejection> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("schema".into()).stack_size(STACK_BYTES);
        let thread = thread
            .spawn_scoped(scope, || validate(schema, value))
            .map_err(|error| Rejection::Schema(format!("the schema cannot be checked: {error}")))?;
        thread.join().map_err(|_| Rejection::Schema("the schema crashed the validator".into()))?
    })
}

fn validate(schema: &Value, value: &Value) -> Result<Vec<String>, Rejection> {
    let validator = compile(schema)?;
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
    let all = |value| validator.iter_errors(value).take(MAX_VIOLATIONS).map(describe).collect::<Vec<_>>();
    let first = |value| validator.validate(value).err().map(describe);
    let violations = metered::run(allowance, value, all).filter(|violations| !violations.is_empty());
    Ok(violations.unwrap_or_else(|| {
        let violation = metered::run(allowance, value, first).flatten();
        vec![violation.unwrap_or_else(|| "- in too many places to list".into())]
    }))
}

/// Compiles a validator that fetches no remote references, and whose patterns run in linear time.
fn compile(schema: &Value) -> Result<Validator<Metered>, Rejection> {
    let invalid = |why: String| Rejection::Schema(format!("the schema is not valid: {why}"));
    let patterns = expansion::check(schema).map_err(|error| invalid(error.to_string()))?.patterns;
    let bytes_each = PATTERN_BYTES / patterns.max(2);
    let options = PatternOptions::regex().size_limit(bytes_each).dfa_size_limit(bytes_each);
    let built = jsonschema::options_for::<Metered>().offline().with_pattern_options(options).build(schema);
    built.map_err(|error| {
        let mut message = clip(&error.to_string(), MAX_VIOLATION_BYTES);
        if matches!(error.kind(), ValidationErrorKind::Format { format } if format == "regex") {
            message += &format!(
                " (a pattern cannot look around, refer back, or compile to more than {bytes_each} bytes)"
            );
        }
        invalid(message)
    })
}

fn describe(error: ValidationError<'_>) -> String {
    format!("- at `{}`: {}", error.instance_path(), clip(&error.to_string(), MAX_VIOLATION_BYTES))
}
