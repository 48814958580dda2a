//! Recognizes a tool call that arrived as text, as it does when a server cannot parse its model's format.
//!
//! Such a call is never run, because text may also be a quotation from a file or a page.

use serde_json::Value;

use crate::ToolDefinition;

/// Words in a tag that opens a call, in the formats of Hermes, Qwen, GLM, DeepSeek, Kimi, Claude, Llama and Harmony.
const TAG_WORDS: [&str; 10] = [
    "tool_call",
    "tool▁call",
    "tool_use",
    "function_call",
    "function=",
    "function name=",
    "invoke name=",
    "python_tag",
    "|start|",
    "|channel|",
];
const MAX_TAG_BYTES: usize = 100;
/// Mistral's opening, and Harmony's once a server has removed its special tokens.
const OPENINGS: [&str; 4] = ["[TOOL_CALLS]", "assistantcommentary to=", "commentary to=", "to=functions."];
/// What precedes the tool's name in those formats.
const BEFORE_NAME: [&str; 10] = [
    "\"name\":",
    "name=",
    "function=",
    "functions.",
    "to=",
    "call>",
    "call:",
    "name>",
    "｜>",
    "[TOOL_CALLS]",
];
/// Each attempt to parse may read the rest of the reply, so there are few.
const MAX_JSON_ATTEMPTS: usize = 16;

/// Whether the text ends with a call of one of these tools. A call in code, in a sentence or before more prose is
/// only being shown. If the answer should be JSON, plain JSON is left for its schema to judge.
pub(super) fn ends_with_call(text: &str, tools: &[ToolDefinition], wants_json: bool) -> bool {
    let text = text.trim();
    let text = sole_code_block(text).unwrap_or(text);
    if tools.is_empty() || !text.ends_with(['>', '}', ']']) {
        return false;
    }
    let is_offered = |name: &str| tools.iter().any(|tool| tool.name == name);
    let lines = lines_outside_code(text).filter(|(_, line)| line.starts_with(['{', '[']));
    let is_plain_call = |(start, _): (usize, &str)| {
        serde_json::from_str(&text[start..]).is_ok_and(|json| is_json_call(&json, &is_offered))
            || text[start..].strip_prefix('[').is_some_and(|list| {
                list.ends_with(")]") && list.split_once('(').is_some_and(|(name, _)| is_offered(name))
            })
    };
    if !wants_json && lines.take(MAX_JSON_ATTEMPTS).any(is_plain_call) {
        return true;
    }
    let opening = lines_outside_code(text).find_map(|(start, line)| Some(start + find_opening(line)?));
    let is_json = || serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    opening.is_some_and(|start| names_in(&text[start..]).any(is_offered) && !is_json())
}

/// Some models wrap a call in a code block, and say nothing else.
fn sole_code_block(text: &str) -> Option<&str> {
    let (_, code) = text.strip_prefix("```")?.strip_suffix("```")?.split_once('\n')?;
    (!code.contains("\n```")).then(|| code.trim())
}

/// The lines that are in no fenced or indented code block, each with its offset.
fn lines_outside_code(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut offset = 0;
    let mut is_fenced = false;
    text.split_inclusive('\n').filter_map(move |line| {
        let start = offset;
        offset += line.len();
        is_fenced ^= ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence));
        (!is_fenced && !line.starts_with("    ")).then_some((start, line))
    })
}

/// Finds the opening of a call at the start of the line or after the end of a sentence.
fn find_opening(line: &str) -> Option<usize> {
    let opens_call = |start: &usize| {
        let (before, rest) = line.split_at(*start);
        let tag = || rest[..rest.floor_char_boundary(MAX_TAG_BYTES)].strip_prefix('<')?.split('>').next();
        let is_opening = OPENINGS.iter().any(|opening| rest.starts_with(opening))
            || tag().is_some_and(|tag| TAG_WORDS.iter().any(|word| tag.contains(word)));
        is_opening
            && (before.ends_with(':') || before.trim_end().chars().next_back().is_none_or(ends_sentence))
    };
    line.match_indices(['<', '[', 'a', 'c', 't']).map(|(start, _)| start).find(opens_call)
}

fn ends_sentence(last: char) -> bool {
    matches!(last, '.' | '!' | '?' | '。')
}

/// The words that stand where a tool's name would.
fn names_in(call: &str) -> impl Iterator<Item = &str> {
    BEFORE_NAME.iter().flat_map(move |before| call.split(before).skip(1)).filter_map(|rest| {
        let rest = rest.trim_start().trim_start_matches(['"', '\'']);
        rest.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-')).next()
    })
}

/// Whether this is `{"name": ..., "arguments": ...}` and nothing more, or a list or a wrapper of such objects.
fn is_json_call(json: &Value, is_offered: &impl Fn(&str) -> bool) -> bool {
    if let Some(inner) = json.get(0).or(json.get("tool_calls")).or(json.get("function")) {
        return is_json_call(inner, is_offered);
    }
    let is_arguments = |key: &str| matches!(key, "arguments" | "parameters" | "args" | "input");
    let Some(fields) = json.as_object() else { return false };
    json["name"].as_str().is_some_and(is_offered)
        && fields.keys().any(|key| is_arguments(key))
        && fields.keys().all(|key| is_arguments(key) || matches!(key.as_str(), "name" | "type" | "id"))
}
