//! Turns a script into a function, because a script has both an `export` and a `return` at its top level.
//!
//! Each line keeps its number, so that an error names the script's own line.

/// The inner function lets a script declare a `sleep` or an `args` of its own.
const OPENING: &str = "(({agent, phase, args, workflow}) => async function () {";
const CLOSING: &str = "\n})";
/// `runtime.js` notes the line at which this is assigned to.
const TRACE: &str = "__thrown =";
/// Each `throw` that is traced costs parsing the script again, so only the first ones of a long script are.
const MAX_PARSED_BYTES: usize = 1 << 20;

/// A function that takes what differs between a script and one nested in it, and returns the script's body.
pub(super) fn as_function(source: &str) -> String {
    match split_at_meta(source) {
        Some((before, value)) => format!("{OPENING}{} const meta ={value}{CLOSING}", without_shebang(before)),
        None => format!("{OPENING}{}{CLOSING}", without_shebang(source)),
    }
}

/// The same, except that the body returns `meta` at once. The rest is still parsed.
pub(super) fn as_meta_function(source: &str) -> String {
    match split_at_meta(source) {
        // The comma keeps a line break from ending the `return`.
        Some((before, value)) => format!("{OPENING}{} return 0,{value}{CLOSING}", without_shebang(before)),
        None => format!("{OPENING}return null;{}{CLOSING}", without_shebang(source)),
    }
}

/// Gives a line to what is thrown without being an `Error`, which has no stack of its own.
///
/// The word may also be in a prompt, which must not change. It is a keyword only if a stray `@` after it does not parse.
pub(super) fn with_traced_throws(mut code: String, parses: impl Fn(&str) -> bool) -> String {
    let ends = code.match_indices("throw").map(|(start, word)| start + word.len());
    let ends = ends.filter(|end| may_be_other_than_error(&code[*end..]));
    let ends: Vec<_> = ends.take(MAX_PARSED_BYTES / code.len().max(1)).collect();
    for end in ends.into_iter().rev() {
        let (before, after) = code.split_at(end);
        let traced = format!("{before} {TRACE}{after}");
        if !parses(&format!("{before} @{after}")) && parses(&traced) {
            code = traced;
        }
    }
    code
}

fn may_be_other_than_error(after_throw: &str) -> bool {
    after_throw.starts_with([' ', '\t', '\'', '"', '`', '(', '[', '{'])
        && !after_throw.starts_with(" new Error(")
}

pub(in crate::workflow) fn declares_meta(source: &str) -> bool {
    split_at_meta(source).is_some()
}

fn without_shebang(source: &str) -> &str {
    if source.starts_with("#!") { source.trim_start_matches(|c| c != '\n') } else { source }
}

/// The text before and after a leading `export const meta =`.
fn split_at_meta(source: &str) -> Option<(&str, &str)> {
    let mut rest = skip_comments(without_shebang(source));
    if let Some(after) = ["'use strict'", "\"use strict\""].iter().find_map(|text| rest.strip_prefix(text)) {
        rest = skip_comments(after.strip_prefix(';').unwrap_or(after));
    }
    let before = &source[..source.len() - rest.len()];
    for word in ["export", "const", "meta", "="] {
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() && c != '\n').strip_prefix(word)?;
    }
    Some((before, rest))
}

fn skip_comments(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        let comment = [("//", "\n"), ("/*", "*/")]
            .iter()
            .find_map(|(open, close)| text.strip_prefix(open)?.split_once(close));
        match comment {
            Some((_, rest)) => text = rest,
            None => return text,
        }
    }
}
