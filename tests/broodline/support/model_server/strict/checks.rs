//! The rules that several APIs share.

use std::collections::HashSet;

use serde_json::Value;

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Checks an object's fields against space-separated names. Those before `|` are required, and unlisted ones are
/// rejected.
pub(super) fn fields(object: &Value, names: &str) -> Result<(), String> {
    for name in names.split_whitespace().take_while(|name| *name != "|") {
        require!(!object[name].is_null(), "`{name}` is required");
    }
    for name in object.as_object().into_iter().flat_map(|object| object.keys()) {
        require!(names.split_whitespace().any(|known| known == name), "`{name}` is an unknown field");
    }
    Ok(())
}

pub(super) fn filled(value: &Value) -> Result<String, String> {
    require!(!text(value).trim().is_empty(), "a text is blank");
    Ok(text(value).into())
}

pub(super) fn is_name(name: &str, longest: usize) -> bool {
    (1..=longest).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

/// Returns the tool's name.
pub(super) fn tool(name: &Value, schema: &Value) -> Result<String, String> {
    require!(is_name(text(name), 64), "{name} is no tool name");
    require!(schema["type"] == "object", "the schema of {name} is not of an object");
    Ok(text(name).into())
}

pub(super) fn json_text(arguments: &Value) -> Result<(), String> {
    let parsed = serde_json::from_str::<Value>(text(arguments));
    require!(parsed.is_ok_and(|parsed| parsed.is_object()), "the arguments are not an object in a string");
    Ok(())
}

pub(super) fn image(url: &str) -> Result<String, String> {
    let has_data =
        |kind| url.strip_prefix(&format!("data:image/{kind};base64,")).is_some_and(|it| !it.is_empty());
    require!(["png", "jpeg", "gif", "webp"].into_iter().any(has_data), "a picture is malformed");
    Ok(url.into())
}

/// Each call has an id of its own, and one result straight after its turn.
#[derive(Default)]
pub(super) struct Pairing {
    used: HashSet<String>,
    open: HashSet<String>,
}

impl Pairing {
    pub(super) fn call(&mut self, id: &Value, longest: usize) -> Result<(), String> {
        require!(is_name(text(id), longest), "{id} is no call id");
        require!(self.used.insert(text(id).into()), "the id {id} is used twice");
        self.open.insert(text(id).into());
        Ok(())
    }

    pub(super) fn result(&mut self, id: &Value) -> Result<(), String> {
        require!(self.open.remove(text(id)), "the result {id} answers no call");
        Ok(())
    }

    pub(super) fn settled(&self) -> Result<(), String> {
        require!(self.open.is_empty(), "the calls {:?} have no result", self.open);
        Ok(())
    }
}
