//! A provider's `keys`. No error here quotes a value.

use std::borrow::Cow;
use std::path::PathBuf;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::Value;

use crate::SecretString;
use crate::config::values::one_or_many;

/// A list of keys, or a single one.
#[derive(Clone)]
pub(crate) struct KeyList(pub(crate) Vec<KeyEntry>);

#[derive(Clone)]
pub(crate) struct KeyEntry {
    pub(crate) name: Option<String>,
    pub(crate) source: KeySource,
}

#[derive(Clone)]
pub(crate) enum KeySource {
    Fixed(SecretString),
    File(PathBuf),
    Command(SecretString),
    OAuth { token_url: String, refresh: RefreshToken, client: Option<OAuthClient> },
}

#[derive(Clone)]
pub(crate) enum RefreshToken {
    Fixed(SecretString),
    File(PathBuf),
}

#[derive(Clone)]
pub(crate) struct OAuthClient {
    pub(crate) id: String,
    pub(crate) secret: Option<SecretString>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct KeyTable {
    /// The name that reports give it.
    name: Option<String>,
    /// A fixed key, such as ${MY_KEY}.
    key: Option<String>,
    /// A file that holds a fixed key.
    file: Option<PathBuf>,
    /// A shell command that prints a token.
    command: Option<String>,
    /// Where OAuth tokens are refreshed.
    token_url: Option<String>,
    /// The OAuth refresh token.
    refresh_token: Option<String>,
    /// A file that holds the OAuth refresh token. A new one is written back to it.
    refresh_token_file: Option<PathBuf>,
    /// The OAuth client's id.
    client_id: Option<String>,
    /// The OAuth client's secret.
    client_secret: Option<String>,
}

impl<'de> Deserialize<'de> for KeyList {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let entries: Result<_, _> = one_or_many(from)?.into_iter().map(KeyEntry::parse).collect();
        entries.map(Self).map_err(D::Error::custom)
    }
}

impl JsonSchema for KeyList {
    fn schema_name() -> Cow<'static, str> {
        "KeyList".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let key = json_schema!({"anyOf": [{"type": "string"}, generator.subschema_for::<KeyTable>()]});
        json_schema!({"anyOf": [key, {"type": "array", "items": key}]})
    }
}

impl KeyEntry {
    fn parse(item: Value) -> Result<Self, &'static str> {
        let table = match item {
            Value::String(key) => Some(KeyTable { key: Some(key), ..KeyTable::default() }),
            table @ Value::Table(_) => table.try_into().ok(),
            _ => None,
        };
        let table = table.ok_or("expected a list of keys in quotes, such as [\"${MY_KEY}\"]")?;
        let KeyTable { name, key, file, command, token_url, refresh_token, refresh_token_file, .. } = table;
        if table.client_secret.is_some() && table.client_id.is_none() {
            return Err("`client_secret` needs a `client_id`");
        }
        if table.client_id.is_some() && token_url.is_none() {
            return Err("`client_id` goes only with `token_url`");
        }
        let secret = table.client_secret.map(SecretString::from);
        let client = table.client_id.map(|id| OAuthClient { id, secret });
        let source = match (key, file, command, token_url, refresh_token, refresh_token_file) {
            (Some(key), None, None, None, None, None) => KeySource::Fixed(key.into()),
            (None, Some(file), None, None, None, None) => KeySource::File(file),
            (None, None, Some(command), None, None, None) => KeySource::Command(command.into()),
            (None, None, None, Some(token_url), Some(token), None) => {
                KeySource::OAuth { token_url, refresh: RefreshToken::Fixed(token.into()), client }
            }
            (None, None, None, Some(token_url), None, Some(file)) => {
                KeySource::OAuth { token_url, refresh: RefreshToken::File(file), client }
            }
            _ => {
                return Err("a key has `key`, or `command`, or `token_url` with `refresh_token` or \
                    `refresh_token_file`, or `file`");
            }
        };
        Ok(Self { name, source })
    }
}
