//! Checks input against the [limits](crate::limits), and words the errors for it.

use std::str::FromStr;

use super::error::Error;
use super::id::SessionId;
use super::limits::{Limits, MAX_NAME_CHARS, MAX_TEXT_BYTES};

pub(crate) fn check_text(what: &'static str, text: &str) -> Result<(), Error> {
    if text.len() > MAX_TEXT_BYTES {
        Err(Error::TooLarge { what })
    } else if text.trim().is_empty() {
        Err(Error::Invalid(format!("the {what} is empty")))
    } else {
        Ok(())
    }
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    if name.trim().is_empty() || name.chars().count() > MAX_NAME_CHARS || name.contains(char::is_control) {
        return Err(Error::Invalid(format!("a {what} must be one line of 1 to {MAX_NAME_CHARS} characters")));
    }
    Ok(())
}

pub(crate) fn too_many_children(Limits { max_children, .. }: &Limits) -> Error {
    Error::Forbidden(format!(
        "There are max_children ({max_children}) live subagents already. Wait for one to end."
    ))
}

impl FromStr for SessionId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.parse().map(Self).map_err(|_| Error::Invalid(format!("`{text}` is not a session id")))
    }
}
