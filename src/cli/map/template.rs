//! Putting an item into the task and into the check. What is put in is never read again, so it stays text.

use serde_json::Value;

use crate::cli::state::shell_word;

pub(super) fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// `{}` is the item, and `{name}` a field of a row that has fields. With neither, the item follows the task.
pub(super) fn task(template: &str, item: &Value) -> Result<String, String> {
    let (mut task, mut rest, mut is_placed) = (String::new(), template, false);
    while let Some((before, after)) = rest.split_once('{') {
        task += before;
        let is_name = |name: &str| name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
        match after.split_once('}').filter(|(name, _)| name.is_empty() || (item.is_object() && is_name(name)))
        {
            Some((name, after)) => {
                let value = if name.is_empty() { Some(item) } else { item.get(name) };
                task += &text_of(value.ok_or_else(|| format!("the row has no field `{name}`"))?);
                (rest, is_placed) = (after, true);
            }
            None => (task, rest) = (task + "{", after),
        }
    }
    task += rest;
    Ok(if is_placed { task } else { format!("{task}\n\n{}", text_of(item)) })
}

/// The item goes in the variable `ITEM`, and `{}` becomes that variable. Between single quotes it is left
/// alone, since what stands there is often code for another shell.
pub(super) fn check(command: &str, item: &Value) -> String {
    if !command.contains("{}") && !command.contains("ITEM") {
        return command.into();
    }
    let mut check = format!("export ITEM={}; ", shell_word(&text_of(item)));
    let (mut chars, mut quote) = (command.chars().peekable(), None);
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('{', None | Some('"')) if chars.next_if_eq(&'}').is_some() => {
                check += if quote.is_some() { "${ITEM}" } else { "\"$ITEM\"" };
                continue;
            }
            ('\\', None | Some('"')) => {
                check.extend([c].into_iter().chain(chars.next()));
                continue;
            }
            ('\'' | '"', None) => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => {}
        }
        check.push(c);
    }
    check
}
