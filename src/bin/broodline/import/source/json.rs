//! Reading JSON and JSON5 leniently, within limits of size and depth.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::Path;

use broodline::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::import::error::Error;

/// The limit for a config, or a file of keys or of jobs.
pub(crate) const MAX_SMALL_BYTES: u64 = 16 << 20;
/// The limit for an index, the registry, or one transcript.
pub(crate) const MAX_LARGE_BYTES: u64 = 256 << 20;
pub(crate) const MAX_NESTING: usize = 100;
/// The last valid timestamp is the end of the year 9999.
const MAX_TIMESTAMP_MS: u64 = 253_402_300_799_000;

pub(crate) fn too_large(max_bytes: u64) -> String {
    format!("it is over the limit of {} MiB", max_bytes >> 20)
}

/// Returns `None` if there is no such file.
pub(crate) fn read_bytes(path: &Path, max_bytes: u64) -> Result<Option<Vec<u8>>, Error> {
    match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(Error::new(path, error)),
        // Opening a pipe could block forever.
        Ok(found) if !found.is_file() => Err(Error::new(path, "it is not a regular file")),
        Ok(found) if found.len() > max_bytes => Err(Error::new(path, too_large(max_bytes))),
        Ok(_) => {
            let mut bytes = Vec::new();
            let file = File::open(path).map_err(Error::of(path))?;
            file.take(max_bytes).read_to_end(&mut bytes).map_err(Error::of(path))?;
            Ok(Some(bytes))
        }
    }
}

/// Decodes UTF-8, or UTF-16 with a BOM. Also returns the number of the first line that had invalid bytes.
pub(crate) fn decode(bytes: &[u8]) -> (Cow<'_, str>, Option<usize>) {
    let broodline::text::Decoded { text, is_lossy: is_damaged, .. } = broodline::text::decode(bytes);
    let text = if text.contains('\n') { text } else { text.replace('\r', "\n").into() };
    let line = is_damaged.then(|| text.lines().take_while(|line| !line.contains('\u{fffd}')).count() + 1);
    (text, line)
}

pub(crate) fn read_text(path: &Path, max_bytes: u64) -> Result<Option<String>, Error> {
    let Some(bytes) = read_bytes(path, max_bytes)? else { return Ok(None) };
    match decode(&bytes) {
        (text, None) => Ok(Some(text.into_owned())),
        (_, line) => Err(Error::new(path, "this is not UTF-8; save the file as that").on_line(line)),
    }
}

/// Returns the default if the file is missing or blank.
pub(crate) fn read<T: DeserializeOwned + Default>(path: &Path, max_bytes: u64) -> Result<T, Error> {
    match read_text(path, max_bytes)?.filter(|text| !text.trim().is_empty()) {
        Some(text) => parse(&text).map_err(|error| error.in_file(path)),
        None => Ok(T::default()),
    }
}

/// Invalid JSON. The message never quotes a value, since that may be a key.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct ParseError {
    line: usize,
    cause: String,
}

impl ParseError {
    pub(crate) fn in_file(self, path: &Path) -> Error {
        Error::new(path, self.cause).on_line(self.line)
    }
}

pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, ParseError> {
    if let Some(line) = line_too_deep(text) {
        return Err(ParseError {
            line,
            cause: format!("this is nested over the limit of {MAX_NESTING} levels"),
        });
    }
    serde_json::from_str(text).or_else(|_| json5::from_str(&without_lone_surrogates(text))).map_err(|error| {
        let line = error.position().map_or_else(|| text.trim_end().lines().count(), |at| at.line + 1);
        let syntax =
            error.code().map(|code| code.to_string().replace("EOF parsing", "it ends within a JSON"));
        let cause = syntax.as_deref().unwrap_or("expected an object");
        ParseError { line, cause: format!("this is not valid JSON ({cause})") }
    })
}

/// Finds the line on which the nesting exceeds the limit, since the JSON5 parser recurses without one.
fn line_too_deep(text: &str) -> Option<usize> {
    let mut chars = text.chars();
    let mut depth = 0_usize;
    while let Some(c) = chars.next() {
        match c {
            '[' | '{' if depth == MAX_NESTING => {
                return Some(text[..text.len() - chars.as_str().len()].lines().count());
            }
            '[' | '{' => depth += 1,
            ']' | '}' => depth = depth.saturating_sub(1),
            '"' | '\'' => {
                while let Some(inner) = chars.next().filter(|inner| *inner != c) {
                    if inner == '\\' {
                        chars.next();
                    }
                }
            }
            '/' if chars.as_str().starts_with('/') => {
                chars.find(|c| matches!(c, '\n' | '\r' | '\u{2028}' | '\u{2029}'));
            }
            '/' if chars.as_str().starts_with('*') => chars = chars.as_str()[1..].split_once("*/")?.1.chars(),
            _ => {}
        }
    }
    None
}

/// Replaces unpaired surrogates, which JavaScript writes when it has cut a string in the middle of an emoji.
fn without_lone_surrogates(text: &str) -> String {
    let unit = |rest: &str| u16::from_str_radix(rest.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut fixed = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = rest.find('\\') {
        fixed += &rest[..at];
        rest = &rest[at..];
        let (length, replacement) = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (12, None),
            (Some(0xD800..0xE000), _) => (6, Some("\\ufffd")),
            _ => (rest.ceil_char_boundary(2.min(rest.len())), None),
        };
        fixed += replacement.unwrap_or(&rest[..length]);
        rest = &rest[length..];
    }
    fixed + rest
}

/// Lenient access to JSON that a program wrote. A field that is missing, or has another type, counts as null.
pub(crate) trait Fields {
    /// Follows a dotted path, ignoring case.
    fn at(&self, path: &str) -> &Value;

    /// Returns trimmed text that is not blank.
    fn text(&self, path: &str) -> Option<&str> {
        self.at(path).as_str().map(str::trim).filter(|text| !text.is_empty())
    }

    /// Returns the text in lower case, or an empty string.
    fn word(&self, path: &str) -> String {
        self.text(path).unwrap_or_default().to_lowercase()
    }

    fn count(&self, path: &str) -> Option<u64> {
        as_number(self.at(path)).map(|number| number as u64)
    }

    fn is_set(&self, path: &str) -> bool {
        as_flag(self.at(path)) == Some(true)
    }

    fn items(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    /// Reads milliseconds since 1970, or RFC 3339.
    fn time(&self, path: &str) -> Option<Timestamp> {
        let written = || self.text(path)?.parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok();
        self.count(path)
            .or_else(written)
            .filter(|millis| *millis <= MAX_TIMESTAMP_MS)
            .map(Timestamp::from_millis)
    }
}

impl Fields for Value {
    fn at(&self, path: &str) -> &Value {
        let found = path.split('.').try_fold(self, |value, name| Some(member(value, name)?.1));
        found.unwrap_or(&Value::Null)
    }
}

pub(crate) fn member<'a>(value: &'a Value, name: &str) -> Option<(&'a String, &'a Value)> {
    let object = value.as_object()?;
    object
        .get_key_value(name)
        .or_else(|| object.iter().find(|(key, _)| key.trim().eq_ignore_ascii_case(name)))
}

/// Reads a number that is not negative, which may be quoted.
pub(crate) fn as_number(value: &Value) -> Option<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    number.filter(|number| number.is_finite() && *number >= 0.0)
}

pub(crate) fn as_flag(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.trim().to_lowercase().parse().ok())
}
