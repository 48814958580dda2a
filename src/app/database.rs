//! The address of a store in PostgreSQL, from `store` and `[cluster]`.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::env::expand;
use crate::config::{Config, SettingError};
use crate::providers::TokenCommand;
use crate::store::{Postgres, StoreError};
use crate::{Key, SecretString};

pub(super) struct Database {
    url: SecretString,
    /// The passwords in the URL, which must be redacted.
    pub(super) passwords: Vec<String>,
    lease: Duration,
    /// The command for the password, and its key. All connections share the key, so the command runs once for them.
    password_command: Option<(String, Key)>,
}

impl Database {
    /// `url` takes the place of the config's `store`. With neither there is no database, and the store is SQLite.
    pub(super) fn of(config: &Config, url: Option<&str>) -> Result<Option<Self>, SettingError> {
        let Some(url) = url.or(config.store.as_ref().map(|url| url.0.expose_secret())) else {
            return Ok(None);
        };
        let url = expand(url).map_err(SettingError::StoreVariable)?;
        let wrong =
            if url.starts_with("postgres") { SettingError::StoreUrl } else { SettingError::StorePath };
        let passwords = Postgres::passwords(&url).map_err(|cause| wrong(cause.into()))?;
        let lease = config.cluster.lease.map_or(Postgres::DEFAULT_LEASE, |lease| lease.0);
        let password_command = config.cluster.password_command.clone().map(|line| {
            let key = Key::expiring(TokenCommand::new(line.clone(), config.source.directory()));
            (line, key)
        });
        Ok(Some(Self { url: url.into(), passwords, lease, password_command }))
    }

    pub(super) fn secret_files(&self) -> Vec<PathBuf> {
        Postgres::secret_files(self.url.expose_secret())
    }

    /// The key that `password_command` gives.
    pub(super) fn password_key(&self) -> Option<&Key> {
        self.password_command.as_ref().map(|(_, key)| key)
    }

    pub(super) async fn connect(&self) -> Result<Postgres, StoreError> {
        let url = self.url.expose_secret();
        match &self.password_command {
            Some((_, key)) => Postgres::connect_with_password(url, self.lease, key.clone()).await,
            None => Postgres::connect_with_lease(url, self.lease).await,
        }
    }
}

impl PartialEq for Database {
    fn eq(&self, other: &Self) -> bool {
        let command = |database: &Self| database.password_command.as_ref().map(|(line, _)| line.clone());
        self.url.expose_secret() == other.url.expose_secret()
            && self.lease == other.lease
            && command(self) == command(other)
    }
}
