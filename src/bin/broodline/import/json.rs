//! Files of JSON and JSON5, as programs write them and as people save them.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::Path;

use broodline::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Fault;

/// For a config, a file of keys or of jobs.
pub(super) const MAX_SMALL_BYTES: u64 = 16 << 20;
/// For an index, the registry, and one transcript.
pub(super) const MAX_LARGE_BYTES: u64 = 256 << 20;
pub(super) const MAX_NESTING: usize = 100;
/// The end of the year 9999.
const LAST_MOMENT: u64 = 253_402_300_799_000;

pub(super) fn too_large(most: u64) -> String {
    format!("it is over the limit of {} MiB", most >> 20)
}

/// `None` if there is no such file.
pub(super) fn read_bytes(path: &Path, most: u64) -> Result<Option<Vec<u8>>, Fault> {
    match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(Fault::new(path, error)),
        // To open a pipe would be to wait for ever.
        Ok(found) if !found.is_file() => Err(Fault::new(path, "it is not a regular file")),
        Ok(found) if found.len() > most => Err(Fault::new(path, too_large(most))),
        Ok(_) => {
            let mut bytes = Vec::new();
            File::open(path)
                .and_then(|file| file.take(most).read_to_end(&mut bytes))
                .map_err(Fault::of(path))?;
            Ok(Some(bytes))
        }
    }
}

/// UTF-8, or UTF-16 by its mark. With it comes the first line that had bytes of neither.
pub(super) fn decode(bytes: &[u8]) -> (Cow<'_, str>, Option<usize>) {
    let broodline::text::Decoded { text, is_lossy: is_damaged, .. } = broodline::text::decode(bytes);
    let text = if text.contains('\n') { text } else { text.replace('\r', "\n").into() };
    let line = is_damaged.then(|| text.lines().take_while(|line| !line.contains('\u{fffd}')).count() + 1);
    (text, line)
}

pub(super) fn read_text(path: &Path, most: u64) -> Result<Option<String>, Fault> {
    let Some(bytes) = read_bytes(path, most)? else { return Ok(None) };
    match decode(&bytes) {
        (text, None) => Ok(Some(text.into_owned())),
        (_, line) => Err(Fault::new(path, "this is not UTF-8; save the file as that").on_line(line)),
    }
}

/// The default if the file is missing or blank.
pub(super) fn read<T: DeserializeOwned + Default>(path: &Path, most: u64) -> Result<T, Fault> {
    match read_text(path, most)?.filter(|text| !text.trim().is_empty()) {
        Some(text) => parse(&text).map_err(|(line, cause)| Fault::new(path, cause).on_line(line)),
        None => Ok(T::default()),
    }
}

/// An error has its line.
pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, (usize, String)> {
    if let Some(line) = line_too_deep(text) {
        return Err((line, format!("this is nested over the limit of {MAX_NESTING} levels")));
    }
    serde_json::from_str(text).or_else(|_| json5::from_str(&without_lone_surrogates(text))).map_err(|error| {
        let line = error.position().map_or_else(|| text.trim_end().lines().count(), |at| at.line + 1);
        // Serde's own words would quote the value.
        let cause = error.code().map_or("expected an object".into(), |code| code.to_string());
        (line, format!("this is not valid JSON ({})", cause.replace("EOF parsing", "it ends within a JSON")))
    })
}

/// The parser of JSON5 recurses without a limit of its own.
fn line_too_deep(text: &str) -> Option<usize> {
    let (mut chars, mut depth) = (text.chars(), 0_usize);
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

/// JavaScript writes half of a pair where it has cut a text in the middle of an emoji.
fn without_lone_surrogates(text: &str) -> String {
    let unit = |rest: &str| u16::from_str_radix(rest.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut mended, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(at) = rest.find('\\') {
        mended += &rest[..at];
        rest = &rest[at..];
        let (length, stand_in) = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (12, None),
            (Some(0xD800..0xE000), _) => (6, Some("\\ufffd")),
            _ => (rest.ceil_char_boundary(2.min(rest.len())), None),
        };
        mended += stand_in.unwrap_or(&rest[..length]);
        rest = &rest[length..];
    }
    mended + rest
}

/// Reads what a program wrote. What is missing, or of another type, is as if it were null.
pub(super) trait Fields {
    /// By keys that are joined with dots, in any letter case.
    fn at(&self, path: &str) -> &Value;

    /// Trimmed, and never blank.
    fn text(&self, path: &str) -> Option<&str> {
        self.at(path).as_str().map(str::trim).filter(|text| !text.is_empty())
    }

    /// In lower case, and empty if there is none.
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

    /// Milliseconds since 1970, or RFC 3339.
    fn time(&self, path: &str) -> Option<Timestamp> {
        let written = || self.text(path)?.parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok();
        self.count(path).or_else(written).filter(|millis| *millis <= LAST_MOMENT).map(Timestamp::from_millis)
    }
}

impl Fields for Value {
    fn at(&self, path: &str) -> &Value {
        let found = path.split('.').try_fold(self, |value, name| Some(member(value, name)?.1));
        found.unwrap_or(&Value::Null)
    }
}

pub(super) fn member<'a>(value: &'a Value, name: &str) -> Option<(&'a String, &'a Value)> {
    let object = value.as_object()?;
    object
        .get_key_value(name)
        .or_else(|| object.iter().find(|(key, _)| key.trim().eq_ignore_ascii_case(name)))
}

/// Never below 0.
pub(super) fn as_number(value: &Value) -> Option<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    number.filter(|number| number.is_finite() && *number >= 0.0)
}

pub(super) fn as_flag(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.trim().to_lowercase().parse().ok())
}
