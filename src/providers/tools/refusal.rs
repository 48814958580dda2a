//! Reads what a provider's error says about the tools of a request.

use crate::{ErrorClass, ModelError};

/// Words that blame a tool's definition.
const ABOUT_DEFINITIONS: [&str; 8] = [
    "schema",
    ".parameters",
    ".description",
    "function parameters",
    "function_parameters",
    "function_declarations",
    "functiondeclaration",
    "grammar",
];
/// Words that blame something else: a call that the model wrote, the history, or a schema for the answer.
const ABOUT_OTHERS: [&str; 7] = [
    "tool call",
    "tool_use_failed",
    "failed_generation",
    "messages.",
    "messages[",
    "response_format",
    "output_config",
];
const ABOUT_COUNTS: [&str; 5] = ["too long", "too many", "maximum", "at most", "more than"];
/// What precedes a tool's index. Gemini has all the tools in `tools[0]`, so its own list comes first.
const BEFORE_INDEX: [&str; 4] = ["function_declarations[", "functiondeclarations[", "tools[", "tools."];
/// A smaller number in an error is not a limit on tools.
const MIN_TOOL_LIMIT: usize = 16;

pub(super) enum Refusal {
    /// The provider takes only this many tools.
    TooMany(usize),
    /// It refuses the tools with these indexes.
    Tools(Vec<usize>),
    /// It refuses a schema, and does not say which.
    SomeSchema,
}

/// `names` are those of the request's tools, in order.
pub(super) fn read(error: &ModelError, names: &[&str]) -> Option<Refusal> {
    // llama.cpp reports a schema that it cannot convert as its own fault, and a long list can pass for an overflow.
    let is_refusal =
        matches!(error.class, ErrorClass::BadRequest | ErrorClass::Server | ErrorClass::ContextOverflow);
    let message = error.message.to_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| message.contains(word));
    let is_overflow = error.class == ErrorClass::ContextOverflow && has(&["token"]);
    if !is_refusal || is_overflow || names.is_empty() || has(&ABOUT_OTHERS) {
        return None;
    }
    let indexes = indexes(&message, names.len());
    if indexes.is_empty()
        && has(&["tools", "function declarations"])
        && has(&ABOUT_COUNTS)
        && !has(&["schema"])
    {
        let numbers = message
            .split([' ', '(', ')'])
            .filter_map(|word| word.trim_end_matches(['.', ',']).parse::<usize>().ok());
        return numbers
            .filter(|limit| (MIN_TOOL_LIMIT..names.len()).contains(limit))
            .max()
            .map(Refusal::TooMany);
    }
    if !has(&ABOUT_DEFINITIONS) {
        return None;
    }
    let named = (0..names.len()).filter(|index| is_named(&error.message, names[*index]));
    let blamed = if indexes.is_empty() { named.collect() } else { indexes };
    if !blamed.is_empty() {
        return Some(Refusal::Tools(blamed));
    }
    (error.class == ErrorClass::BadRequest || has(&["schema conversion"])).then_some(Refusal::SomeSchema)
}

fn indexes(message: &str, count: usize) -> Vec<usize> {
    let after = |before: &str| -> Vec<usize> {
        let index = |rest: &str| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok();
        message.split(before).skip(1).filter_map(index).filter(|index| *index < count).collect()
    };
    let mut indexes =
        BEFORE_INDEX.into_iter().map(after).find(|indexes| !indexes.is_empty()).unwrap_or_default();
    indexes.sort_unstable();
    indexes.dedup();
    indexes
}

/// A name such as `read` or `message` is also a word, so it counts only after `tool` or `function`.
fn is_named(message: &str, name: &str) -> bool {
    let words: Vec<_> = message
        .split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-'))
        .filter(|word| !word.is_empty())
        .collect();
    let is_label = |word: &str| ["tool", "function"].iter().any(|label| word.eq_ignore_ascii_case(label));
    (name.contains('_') && words.contains(&name))
        || words.windows(2).any(|pair| is_label(pair[0]) && pair[1] == name)
}
