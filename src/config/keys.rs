//! A provider's `keys`. No error here quotes a value.

use std::path::{Path, PathBuf};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::Value;

use super::Source;
use super::values::{expand, items, variables};
use crate::providers::{OAuthRefresh, TokenCommand};
use crate::state::key_file;
use crate::{Key, SecretString};

/// A list of keys, or one alone.
#[derive(Clone)]
pub(super) struct KeyList(pub(super) Vec<Profile>);

#[derive(Clone)]
pub(super) struct Profile {
    name: Option<String>,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Fixed(SecretString),
    File(PathBuf),
    Command(SecretString),
    OAuth { token_url: String, refresh: Refresh, client: Option<(String, Option<SecretString>)> },
}

#[derive(Clone)]
enum Refresh {
    Token(SecretString),
    File(PathBuf),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ProfileTable {
    name: Option<String>,
    key: Option<String>,
    file: Option<PathBuf>,
    command: Option<String>,
    token_url: Option<String>,
    refresh_token: Option<String>,
    refresh_token_file: Option<PathBuf>,
    client_id: Option<String>,
    client_secret: Option<String>,
}

impl<'de> Deserialize<'de> for KeyList {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let profiles: Result<_, _> = items(from)?.into_iter().map(Profile::read).collect();
        profiles.map(Self).map_err(D::Error::custom)
    }
}

impl Profile {
    fn read(item: Value) -> Result<Self, String> {
        let table = match item {
            Value::String(key) => ProfileTable { key: Some(key), ..ProfileTable::default() },
            Value::Table(table) if table.values().all(Value::is_str) => {
                table.try_into().map_err(|error: toml::de::Error| error.message().to_owned())?
            }
            _ => return Err("expected a list of keys in quotes, such as [\"${MY_KEY}\"]".into()),
        };
        if table.client_secret.is_some() && table.client_id.is_none() {
            return Err("`client_secret` needs a `client_id`".into());
        }
        if table.client_id.is_some() && table.token_url.is_none() {
            return Err("`client_id` goes only with `token_url`".into());
        }
        let client = table.client_id.map(|id| (id, table.client_secret.map(SecretString::from)));
        let kind = match (
            table.key,
            table.file,
            table.command,
            table.token_url,
            table.refresh_token,
            table.refresh_token_file,
        ) {
            (Some(key), None, None, None, None, None) => Kind::Fixed(key.into()),
            (None, Some(file), None, None, None, None) => Kind::File(file),
            (None, None, Some(command), None, None, None) => Kind::Command(command.into()),
            (None, None, None, Some(token_url), Some(token), None) => {
                Kind::OAuth { token_url, refresh: Refresh::Token(token.into()), client }
            }
            (None, None, None, Some(token_url), None, Some(file)) => {
                Kind::OAuth { token_url, refresh: Refresh::File(file), client }
            }
            _ => {
                return Err("a key has `key`, or `command`, or `token_url` with `refresh_token` or `refresh_token_file`, or `file`".into());
            }
        };
        Ok(Self { name: table.name, kind })
    }

    pub(super) fn key(&self, config: &Source) -> Result<Key, String> {
        let reveal = |secret: &SecretString| match expand(secret.expose_secret())? {
            blank if blank.is_empty() => Err("has a key or a secret that is empty".to_owned()),
            secret => Ok(secret),
        };
        let (key, name) = match &self.kind {
            Kind::Fixed(key) => (Key::from(reveal(key)?), variables(key.expose_secret()).next()),
            Kind::File(file) => {
                let cannot = |cause| format!("has a key in {}, which {cause}", file.display());
                match read_secret(&key_file(config.path(file))) {
                    Ok(key) if key.is_empty() => return Err(cannot("is empty".into())),
                    Ok(key) => (Key::from(key), None),
                    Err(error) => return Err(cannot(format!("cannot be read: {error}"))),
                }
            }
            Kind::Command(command) => {
                (Key::expiring(TokenCommand::new(command.clone(), config.folder())), None)
            }
            Kind::OAuth { token_url, refresh, client } => {
                let source = match refresh {
                    Refresh::Token(token) => OAuthRefresh::new(&expand(token_url)?, reveal(token)?),
                    Refresh::File(file) => {
                        OAuthRefresh::in_file(&expand(token_url)?, key_file(config.path(file)))
                    }
                };
                let mut source = source.map_err(|error| format!("is wrong: {error}"))?;
                if let Some((id, secret)) = client {
                    source =
                        source.client(expand(id)?, secret.as_ref().map(reveal).transpose()?.map(Into::into));
                }
                (Key::expiring(source), None)
            }
        };
        Ok(self.name.as_deref().or(name).into_iter().fold(key, Key::named))
    }

    pub(super) fn file(&self, config: &Source) -> Option<PathBuf> {
        let (Kind::File(file) | Kind::OAuth { refresh: Refresh::File(file), .. }) = &self.kind else {
            return None;
        };
        Some(key_file(config.path(file)))
    }

    /// What can be known of its secrets without fetching a token.
    pub(super) fn secrets(&self, config: &Source) -> Vec<String> {
        let written = match &self.kind {
            Kind::Fixed(key) => vec![key],
            Kind::File(_) | Kind::Command(_) => Vec::new(),
            Kind::OAuth { refresh, client, .. } => {
                let token = if let Refresh::Token(token) = refresh { Some(token) } else { None };
                token.into_iter().chain(client.iter().flat_map(|(_, secret)| secret)).collect()
            }
        };
        let filed = self.file(config).and_then(|file| read_secret(&file).ok());
        written.into_iter().filter_map(|secret| expand(secret.expose_secret()).ok()).chain(filed).collect()
    }
}

/// Where an import puts keys. It is hidden from tools whether or not the config names them.
pub fn keys_folder(state: &Path) -> PathBuf {
    state.join("keys")
}

pub(super) fn read_secret(file: &Path) -> std::io::Result<String> {
    Ok(crate::text::decode(&std::fs::read_to_string(file)?).text.trim().to_owned())
}
