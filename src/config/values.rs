//! Values that people write in more than one way.

use std::time::Duration;

use broodline::SecretString;
use serde::de::{Error as _, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use toml::Value;

/// One of a fixed set of words, in any letter case.
pub(super) fn any_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(String::deserialize(from)?.trim().to_lowercase().into_deserializer()).map(Some)
}

/// A length of time: `"10m"`, `"1h 30m"`, or a number of seconds.
#[derive(Clone, Copy)]
pub(super) struct Span(pub(super) Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let span = match Value::deserialize(from)? {
            Value::Integer(seconds) => u64::try_from(seconds).ok().map(Duration::from_secs),
            Value::Float(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            // In lower case, since the parser would take `10M` for ten months.
            Value::String(text) => text
                .trim()
                .parse()
                .map(Duration::from_secs)
                .or_else(|_| humantime::parse_duration(&text.to_lowercase()))
                .ok(),
            _ => None,
        };
        span.map(Self).ok_or_else(|| D::Error::custom("expected a length of time such as \"90s\" or \"10m\""))
    }
}

/// A list of keys, or one alone. Its errors never quote the value.
#[derive(Clone)]
pub(super) struct KeyList(pub(super) Vec<SecretString>);

impl<'de> Deserialize<'de> for KeyList {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let items = match Value::deserialize(from)? {
            Value::Array(items) => items,
            one => vec![one],
        };
        let keys: Option<_> = items.iter().map(|item| item.as_str().map(SecretString::from)).collect();
        keys.map(Self)
            .ok_or_else(|| D::Error::custom("expected a list of keys in quotes, such as [\"${MY_KEY}\"]"))
    }
}

/// Replaces each `${NAME}` with that environment variable. The error is the name of one that is not set.
pub(super) fn expand(text: &str) -> Result<String, String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${")
        && let Some((name, after)) = after.split_once('}')
    {
        let value = std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        expanded += before;
        expanded += value.ok_or(name)?.trim();
        rest = after;
    }
    Ok((expanded + rest).trim().into())
}
