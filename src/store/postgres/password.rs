//! The password for a connection: the URL's, or else a [`Key`]'s, or else `PGPASSWORD`, or else a line of `~/.pgpass`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_postgres::Config;

use super::address::{DEFAULT_PORT, default_socket_dir, host_name};
use super::parameters::Parameters;
use crate::{Key, ModelError, SecretString};

/// A source that keeps giving wrong passwords is asked no more often than this.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

pub(super) enum Password {
    Fixed(SecretString),
    Fetched {
        key: Key,
        latest: Mutex<Option<SecretString>>,
        renewed_at: Mutex<Option<Instant>>,
    },
    /// The file is read for each connection, so another program may rotate the password.
    InFile(PathBuf),
}

impl Password {
    pub(super) fn of(parameters: &Parameters, key: Option<Key>) -> Self {
        match (key.filter(|_| !parameters.is_in_url("password")), parameters.get("password")) {
            (Some(key), _) => Self::Fetched { key, latest: Mutex::default(), renewed_at: Mutex::default() },
            (None, Some(password)) => Self::Fixed(password.into()),
            (None, None) => {
                let default = || std::env::home_dir().map(|home| home.join(".pgpass"));
                Self::InFile(
                    parameters.get("passfile").map(PathBuf::from).or_else(default).unwrap_or_default(),
                )
            }
        }
    }

    pub(super) async fn get(&self, config: &Config) -> Result<Option<SecretString>, ModelError> {
        if let Self::Fetched { key, latest, .. } = self {
            let password = key.secret().await?;
            *latest.lock() = Some(password);
        }
        Ok(self.latest(config))
    }

    /// The password, as far as it is known without fetching one.
    pub(super) fn latest(&self, config: &Config) -> Option<SecretString> {
        match self {
            Self::Fixed(password) => Some(password.clone()),
            Self::Fetched { latest, .. } => latest.lock().clone(),
            Self::InFile(path) => look_up(path, config),
        }
    }

    /// Gives up a password that the server has refused. Returns whether there may be a new one.
    pub(super) fn renew(&self, refused: &SecretString) -> bool {
        let Self::Fetched { key, renewed_at, .. } = self else { return false };
        let mut renewed_at = renewed_at.lock();
        if renewed_at.is_none_or(|at| at.elapsed() >= MIN_RENEWAL_INTERVAL) {
            *renewed_at = Some(Instant::now());
            key.expire(refused.expose_secret());
        }
        true
    }
}

/// Finds the first line `HOST:PORT:DATABASE:USER:PASSWORD` that fits. With several hosts it must fit them all, so that
/// none is sent another's password.
fn look_up(file: &Path, config: &Config) -> Option<SecretString> {
    let text = std::fs::read_to_string(file).ok()?;
    let user = config.get_user().map(String::from).or_else(|| std::env::var("USER").ok()).unwrap_or_default();
    let database = config.get_dbname().unwrap_or(&user);
    let hosts = config.get_hosts().iter().map(host_name);
    let hosts: Vec<_> =
        hosts.map(|host| if host == default_socket_dir() { "localhost".into() } else { host }).collect();
    let ports = if config.get_ports().is_empty() { &[DEFAULT_PORT][..] } else { config.get_ports() };
    let fits = |field: &str, value: &str| field == "*" || field == value;
    text.lines().filter(|line| !line.starts_with('#')).find_map(|line| match &fields(line)[..] {
        [host, port, its_database, its_user, password, ..]
            if hosts.iter().all(|name| fits(host, name))
                && ports.iter().all(|number| fits(port, &number.to_string()))
                && fits(its_database, database)
                && fits(its_user, &user) =>
        {
            Some(password.clone().into())
        }
        _ => None,
    })
}

/// Splits a line at each colon that no backslash escapes.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            other => field.push(other),
        }
    }
    fields.push(field);
    fields
}
