//! Filling an item into the task and the check. What is filled in is never parsed again, so it cannot inject anything.

use std::collections::HashSet;

use serde_json::Value;

use super::error::RowError;
use crate::limits::{MAX_SCHEMA_BYTES, MAX_TEXT_BYTES};
use crate::report::wording::shell_word;

/// The item without the fields that neither the task nor the check can see, since those cannot change its result.
pub(super) fn used_part(template: &str, check: Option<&str>, item: &Value) -> Value {
    let check = check.unwrap_or_default();
    let Some(fields) = item.as_object() else { return item.clone() };
    let is_in = |names: &[String], field: &str| names.iter().any(|name| is_same_name(name, field));
    let mut names = field_names(template);
    let is_appended = !fields.keys().any(|field| is_in(&names, field));
    if is_appended || template.contains("{}") || check.contains("{}") || check.contains("ITEM") {
        return item.clone();
    }
    names.extend(field_names(check));
    let mut fields = fields.clone();
    fields.retain(|field, _| is_in(&names, field));
    fields.into()
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// If `text` begins with `{}`, `{word}` or one of the item's fields in braces, returns the name and the text after it.
fn placeholder<'a>(text: &'a str, item: &Value) -> Option<(&'a str, &'a str)> {
    let inside = text.strip_prefix('{')?;
    let (name, rest) = inside.split_at(inside.find(['{', '}'])?);
    let is_word = name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    let rest = rest.strip_prefix('}')?;
    (is_word || lookup(item, name).is_ok()).then_some((name, rest))
}

/// The names that stand in braces.
pub(super) fn field_names(template: &str) -> Vec<String> {
    let names = template.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    names.filter(|name| !name.is_empty()).map(String::from).collect()
}

/// Letter case makes no difference to the name of a field, nor does a space in place of `_` or `-`.
pub(super) fn is_same_name(one: &str, other: &str) -> bool {
    let words = |name: &str| {
        let words = name.split(|c: char| c.is_whitespace() || matches!(c, '_' | '-'));
        words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect::<Vec<_>>()
    };
    words(one) == words(other)
}

fn lookup<'a>(item: &'a Value, name: &str) -> Result<&'a Value, RowError> {
    let Some(fields) = item.as_object() else {
        return Err(RowError::MissingField { name: name.into(), fields: None });
    };
    if let Some(value) = fields.get(name) {
        return Ok(value);
    }
    let mut similar = fields.iter().filter(|(other, _)| is_same_name(other, name));
    match (similar.next(), similar.next()) {
        (Some((_, value)), None) => Ok(value),
        (Some((one, _)), Some((other, _))) => {
            Err(RowError::AmbiguousField { name: name.into(), one: one.clone(), other: other.clone() })
        }
        (None, _) => Err(RowError::MissingField {
            name: name.into(),
            fields: Some(fields.keys().take(20).cloned().collect()),
        }),
    }
}

fn field(item: &Value, name: &str) -> Result<String, RowError> {
    if name.is_empty() { Ok(text_of(item)) } else { lookup(item, name).map(text_of) }
}

/// A name with a space in it may be plain text, so a row that lacks it is wrong only if another row has it.
#[derive(Default)]
pub(super) struct SeenFields(HashSet<String>);

impl SeenFields {
    pub(super) fn check(&mut self, template: &str, item: &Value) -> Result<(), RowError> {
        for name in field_names(template).into_iter().filter(|name| item.is_object() && name.contains(' ')) {
            match lookup(item, &name) {
                Ok(_) => drop(self.0.insert(name)),
                Err(error) if self.0.contains(&name) && !template.contains(&format!("\\{{{name}}}")) => {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
        Ok(())
    }
}

/// Fills in the task. If the template has no placeholder, the item is appended.
pub(super) fn task(template: &str, item: &Value) -> Result<String, RowError> {
    let mut task = String::new();
    let mut rest = template;
    let mut is_placed = false;
    while let Some(c) = rest.chars().next() {
        // Beside `{}`, a word in braces is only text if the item has no fields.
        let is_meant =
            |(name, _): &(&str, &str)| name.is_empty() || item.is_object() || !template.contains("{}");
        if let Some((name, after)) = placeholder(rest, item).filter(is_meant) {
            task += &field(item, name)?;
            rest = after;
            is_placed = true;
        } else if rest.starts_with("\\{") || rest.starts_with("\\}") {
            task += &rest[1..2];
            rest = &rest[2..];
        } else {
            task.push(c);
            rest = &rest[c.len_utf8()..];
        }
    }
    if !is_placed {
        task = format!("{task}\n\n{}", text_of(item));
    }
    match task.len() {
        _ if task.trim().is_empty() => Err(RowError::EmptyTask),
        ..=MAX_TEXT_BYTES => Ok(task),
        _ => Err(RowError::TaskTooLong),
    }
}

/// A placeholder becomes a variable that holds its text, so a mistake here about the shell's quoting can split
/// that text but never run it. Among other words in single quotes it is refused, since what stands there is
/// often code for another shell.
pub(super) fn check(command: &str, item: &Value) -> Result<String, RowError> {
    let mut check = String::new();
    let mut rest = command;
    let mut fields = Vec::new();
    // This is the stack of open quotes and brackets.
    let mut open = Vec::new();
    while let Some(c) = rest.chars().next() {
        let within = open.last().copied();
        let mut length = c.len_utf8();
        let found = match (c, within) {
            (_, Some('\'')) if placeholder(rest, item).is_some_and(|(name, _)| field(item, name).is_ok()) => {
                return Err(RowError::SingleQuoted);
            }
            (_, Some('\'')) => None,
            ('\'', None | Some('(')) => placeholder(&rest[1..], item)
                .and_then(|(name, after)| Some((name, after.strip_prefix('\'')?))),
            _ => placeholder(rest, item),
        };
        if let Some((name, after)) = found {
            let mut variable = "ITEM".to_owned();
            if !name.is_empty() {
                variable += &format!("_{}", fields.len() + 1);
                fields.push(format!("{variable}={}; ", shell_word(&field(item, name)?)));
            }
            check +=
                &if within == Some('"') { format!("${{{variable}}}") } else { format!("\"${variable}\"") };
            rest = after;
            continue;
        }
        let next = rest[length..].chars().next();
        match (c, within) {
            ('\'', Some('\'')) | ('"', Some('"')) | (')', Some('(')) => drop(open.pop()),
            (_, Some('\'')) => {}
            ('\\', _) => length += next.map_or(0, char::len_utf8),
            ('$', _) if next == Some('{') => length += 1,
            ('$', _) if next == Some('(') => {
                open.push('(');
                length += 1;
            }
            ('\'' | '"' | '(', None | Some('(')) => open.push(c),
            _ => {}
        }
        check += &rest[..length];
        rest = &rest[length..];
    }
    if !check.contains("ITEM") {
        return Ok(check);
    }
    let check = format!("export ITEM={}; {}{check}", shell_word(&text_of(item)), fields.concat());
    match check.len() {
        _ if check.contains('\0') => Err(RowError::Nul),
        ..=MAX_SCHEMA_BYTES => Ok(check),
        _ => Err(RowError::CheckTooLong),
    }
}
