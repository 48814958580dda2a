//! `store` and `[cluster]`.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;

use super::values::{Span, expand};
use super::{Config, Error, Source};
use crate::SecretString;
use crate::store::{Postgres, StoreError};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ClusterTable {
    lease: Option<Span>,
}

/// A store in PostgreSQL.
#[derive(Clone)]
pub struct Database {
    url: SecretString,
    pub passwords: Vec<String>,
    lease: Duration,
}

impl Database {
    /// Each connection is an owner of its own.
    pub async fn connect(&self) -> Result<Postgres, StoreError> {
        Postgres::connect_with_lease(self.url.expose_secret(), self.lease).await
    }
}

impl PartialEq for Database {
    fn eq(&self, other: &Self) -> bool {
        self.url.expose_secret() == other.url.expose_secret() && self.lease == other.lease
    }
}

impl Config {
    /// For a command that needs no more of the config than this key, `store` or `state`. A fault elsewhere does not stand in
    /// its way, unless it could then act on the wrong store.
    pub fn load_for_key(source: &Source, key: &str) -> Result<Self, Error> {
        let could_have_key = |path: &Path| {
            let has_key = |line: &str| line.trim_start_matches([' ', '\t', '"', '\'', '[']).starts_with(key);
            std::fs::read_to_string(path)
                .map_or(true, |text| crate::text::decode(&text).text.to_lowercase().lines().any(has_key))
        };
        match Self::load(source) {
            Err(Error::Invalid { path, .. }) if !could_have_key(&path) => Ok(Self::default()),
            // `import` is about to write it.
            Err(Error::Unreadable { cause, .. }) if cause.kind() == ErrorKind::NotFound => {
                Ok(Self::default())
            }
            loaded => loaded,
        }
    }

    pub fn has_store(&self) -> bool {
        self.store.is_some()
    }

    /// `given` takes the place of `store`. With neither, the store is the SQLite file in the state folder.
    pub fn database(&self, given: Option<&str>) -> Result<Option<Database>, String> {
        let Some(url) = given.or(self.store.as_ref().map(|url| url.0.expose_secret())) else {
            return Ok(None);
        };
        let url = expand(url).map_err(|cause| format!("the store's URL {cause}"))?;
        let passwords = Postgres::passwords(&url)
            .map_err(|error| format!("{error}. To move the SQLite store, set `state`"))?;
        let lease = self.cluster.lease.map_or(Postgres::USUAL_LEASE, |span| span.0);
        Ok(Some(Database { url: url.into(), passwords, lease }))
    }

    pub(super) fn store_secrets(&self) -> Vec<String> {
        self.database(None).ok().flatten().map(|database| database.passwords).unwrap_or_default()
    }

    pub(super) fn check_cluster(&self) -> Result<(), (Vec<&str>, String)> {
        match self.cluster.lease {
            Some(Span(lease)) if !Postgres::LEASES.contains(&lease) => {
                Err((vec!["cluster", "lease"], "a lease must be from a second to an hour".into()))
            }
            _ => Ok(()),
        }
    }
}
