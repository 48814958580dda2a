//! Reads the environment variables that set up a provider.

use crate::Error;

/// The variable's value, unless it is unset or blank.
pub(crate) fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The value of the first of these variables that is set.
pub(super) fn first_variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| variable(name))
}

/// Checks a name that becomes part of a URL. With any other character it could send credentials to another host.
pub(super) fn url_part(what: &str, name: String, punctuation: &str) -> Result<String, Error> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c));
    if is_plain { Ok(name) } else { Err(Error::Invalid(format!("`{name}` is not the name of {what}"))) }
}
