//! The address of a store in PostgreSQL, from `store` and `[cluster]`.

use std::time::Duration;

use crate::SecretString;
use crate::config::env::expand;
use crate::config::{Config, SettingError};
use crate::store::{Postgres, StoreError};

pub(super) struct Database {
    url: SecretString,
    /// The passwords in the URL, which must be redacted.
    pub(super) passwords: Vec<String>,
    lease: Duration,
}

impl Database {
    /// `url` takes the place of the config's `store`. With neither there is no database, and the store is SQLite.
    pub(super) fn of(config: &Config, url: Option<&str>) -> Result<Option<Self>, SettingError> {
        let Some(url) = url.or(config.store.as_ref().map(|url| url.0.expose_secret())) else {
            return Ok(None);
        };
        let url = expand(url).map_err(SettingError::StoreVariable)?;
        let passwords = Postgres::passwords(&url).map_err(|cause| SettingError::StoreUrl(cause.into()))?;
        let lease = config.cluster.lease.map_or(Postgres::DEFAULT_LEASE, |lease| lease.0);
        Ok(Some(Self { url: url.into(), passwords, lease }))
    }

    pub(super) async fn connect(&self) -> Result<Postgres, StoreError> {
        Postgres::connect_with_lease(self.url.expose_secret(), self.lease).await
    }
}

impl PartialEq for Database {
    fn eq(&self, other: &Self) -> bool {
        self.url.expose_secret() == other.url.expose_secret() && self.lease == other.lease
    }
}
