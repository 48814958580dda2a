//! Values that people write in more than one way.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{Error as _, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use toml::Value;

use crate::SecretString;

/// One of a fixed set of words, in any letter case.
pub(super) fn any_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(String::deserialize(from)?.trim().to_lowercase().into_deserializer()).map(Some)
}

pub(super) fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    let text = match Value::deserialize(from)? {
        Value::String(text) => text,
        Value::Integer(number) => number.to_string(),
        _ => return Err(D::Error::custom("expected text in quotes")),
    };
    text.parse().map(Some).map_err(D::Error::custom)
}

/// Its errors never quote it.
#[derive(Clone)]
pub(super) struct Secret(pub(super) SecretString);

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = Value::deserialize(from)?.as_str().map(|text| Self(text.into()));
        text.ok_or_else(|| D::Error::custom("expected text in quotes, such as \"${NAME}\""))
    }
}

/// A length of time: `"10m"`, `"1h 30m"`, or a number of seconds.
#[derive(Clone, Copy)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // In lower case, since the parser would take `10M` for ten months.
        let span = text
            .trim()
            .parse()
            .map(Duration::from_secs)
            .or_else(|_| humantime::parse_duration(&text.to_lowercase()));
        span.map(Self).map_err(|_| NO_SPAN)
    }
}

const NO_SPAN: &str = "expected a length of time such as \"90s\" or \"10m\"";

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let span = match Value::deserialize(from)? {
            Value::Integer(seconds) => u64::try_from(seconds).ok().map(Duration::from_secs),
            Value::Float(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Value::String(text) => text.parse().ok().map(|Self(span)| span),
            _ => None,
        };
        span.map(Self).ok_or_else(|| D::Error::custom(NO_SPAN))
    }
}

impl Span {
    /// Zero is no limit.
    pub(super) fn or_endless(self) -> Duration {
        self.positive().unwrap_or(Duration::MAX)
    }

    pub(super) fn positive(self) -> Option<Duration> {
        Some(self.0).filter(|span| !span.is_zero())
    }
}

/// A list of names, or one alone.
pub(super) fn one_or_many<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let names: Option<_> = items(from)?.iter().map(|item| item.as_str().map(String::from)).collect();
    names.ok_or_else(|| D::Error::custom("expected a list of names in quotes"))
}

pub(super) fn items<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Value>, D::Error> {
    Ok(match Value::deserialize(from)? {
        Value::Array(items) => items,
        one => vec![one],
    })
}

/// Its errors never quote a value, which may be a key.
#[derive(Clone, Default)]
pub(super) struct Headers(pub(super) Vec<(String, SecretString)>);

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let header = |(name, value): (&String, &Value)| Some((name.clone(), value.as_str()?.into()));
        let headers =
            Value::deserialize(from)?.as_table().and_then(|table| table.iter().map(header).collect());
        headers.map(Self).ok_or_else(|| D::Error::custom("expected a table such as { x-team = \"${TEAM}\" }"))
    }
}

/// The names in each `${NAME}`.
pub(super) fn variables(text: &str) -> impl Iterator<Item = &str> {
    text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
}

pub(super) fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Replaces each `${NAME}` with that environment variable.
pub(super) fn expand(text: &str) -> Result<String, String> {
    // Taken as it stands, it would be a secret that anyone can guess.
    let is_name = |name: &&str| {
        name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    };
    if text.trim().strip_prefix('$').filter(is_name).is_some() {
        return Err("names a variable as $NAME; write ${NAME}".into());
    }
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${")
        && let Some((name, after)) = after.split_once('}')
    {
        expanded += before;
        expanded +=
            &variable(name).ok_or(format!("needs the environment variable {name}, which is not set"))?;
        rest = after;
    }
    Ok((expanded + rest).trim().into())
}

/// An amount of memory: `"512MB"`, `"2 GiB"`, or 0 for no limit.
#[derive(Clone, Copy)]
pub(super) struct Size(pub(super) u64);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let size = match Value::deserialize(from)? {
            Value::Integer(0) => Some(0),
            Value::String(text) => text.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()),
            _ => None,
        };
        // A bare number could be bytes or megabytes.
        let size = size.filter(|bytes| *bytes == 0 || *bytes >= 1_000_000);
        size.map(Self).ok_or_else(|| {
            D::Error::custom(
                "expected a size with its unit, such as \"512MiB\" or \"2GB\", or 0 for no limit",
            )
        })
    }
}
