//! Parsing a connection URL. No error here quotes it, since any part of a mistyped one may be the password.

use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::form_urlencoded;

use super::tls::{self, TlsError, Trust};
use crate::store::StoreError;

/// This name identifies Broodline's connections, so that stalled ones can be terminated.
pub(super) const APPLICATION_NAME: &str = "broodline";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const URL_SYNTAX: &str = "a store's URL is like postgres://USER:PASSWORD@HOST:5432/DATABASE, with such characters as @, / and ? \
    in the password percent-encoded";

pub(super) struct Address {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    pub(super) schema: String,
    /// The URL without its user, password and parameters.
    pub(super) redacted: String,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum AddressError {
    #[error("{URL_SYNTAX}")]
    Malformed,
    /// Holds the driver's message, where that cannot quote the password.
    #[error("{0}; {URL_SYNTAX}")]
    Rejected(String),
    #[error("`sslmode` must be disable, prefer, require or verify-full")]
    SslMode,
    #[error("`schema` must have 1 to 63 lower-case letters, digits and `_`")]
    Schema,
    #[error("cannot set up TLS for the store: {0}")]
    Tls(#[from] TlsError),
}

impl From<AddressError> for StoreError {
    fn from(error: AddressError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// The parameters that the driver does not know.
#[derive(Default)]
struct OwnParameters {
    sslmode: Option<String>,
    sslrootcert: Option<String>,
    schema: Option<String>,
}

impl Address {
    pub(super) fn parse(url: &str) -> Result<Self, AddressError> {
        let (mut config, OwnParameters { sslmode, sslrootcert, schema }) = split(url)?;
        let (mode, is_verified) = match sslmode.unwrap_or("prefer".into()).to_lowercase().as_str() {
            "disable" => (SslMode::Disable, false),
            "allow" | "prefer" => (SslMode::Prefer, false),
            "require" => (SslMode::Require, false),
            "verify-ca" | "verify-full" => (SslMode::Require, true),
            _ => return Err(AddressError::SslMode),
        };
        let trust = match sslrootcert.as_deref() {
            Some("system") => Trust::System,
            Some(file) => Trust::File(file),
            None if is_verified => Trust::System,
            None => Trust::Any,
        };
        let mode = if mode == SslMode::Prefer && sslrootcert.is_some() { SslMode::Require } else { mode };
        let schema = schema.unwrap_or(APPLICATION_NAME.into());
        if !(1..=63).contains(&schema.len())
            || !schema.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        {
            return Err(AddressError::Schema);
        }
        let host = match config.get_hosts().first().ok_or(AddressError::Malformed)? {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        };
        let port = config.get_ports().first().unwrap_or(&5432);
        let database = config.get_dbname().unwrap_or_default();
        let redacted = format!("postgres://{host}:{port}/{database}");
        config.ssl_mode(mode).application_name(APPLICATION_NAME);
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        Ok(Self { config, tls: tls::connector(trust)?, schema, redacted })
    }

    pub(super) fn passwords(url: &str) -> Result<Vec<String>, AddressError> {
        let decoded = split(url)?.0.get_password().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let user_info = url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
        let as_written = user_info.and_then(|(user_info, _)| Some(user_info.split_once(':')?.1.into()));
        Ok(decoded.into_iter().chain(as_written).collect())
    }
}

/// Parses the URL into the driver's part and this module's.
fn split(url: &str) -> Result<(Config, OwnParameters), AddressError> {
    let (scheme, rest) = url.trim().split_once("://").ok_or(AddressError::Malformed)?;
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = location.split_once('/').unwrap_or((location, ""));
    // Part of the password would be taken for the host or the database, and be shown.
    let is_ambiguous = authority.matches('@').count() > 1
        || path.contains('@')
        || (query.contains('@') && !authority.contains('@') && path.is_empty());
    if is_ambiguous || !["postgres", "postgresql"].contains(&scheme.to_lowercase().as_str()) {
        return Err(AddressError::Malformed);
    }
    let mut own = OwnParameters::default();
    let for_driver = query.split('&').filter(|pair| {
        let Some((name, value)) = form_urlencoded::parse(pair.as_bytes()).next() else { return false };
        let field = match &*name {
            "sslmode" => &mut own.sslmode,
            "sslrootcert" => &mut own.sslrootcert,
            "schema" => &mut own.schema,
            _ => return true,
        };
        *field = Some(value.into());
        false
    });
    let url = format!("postgres://{location}?{}", for_driver.collect::<Vec<_>>().join("&"));
    let mut config: Config = url.parse().map_err(|error: tokio_postgres::Error| {
        let cause = std::error::Error::source(&error).map(ToString::to_string);
        cause
            .filter(|_| !path.is_empty() || authority.contains('@'))
            .map_or(AddressError::Malformed, AddressError::Rejected)
    })?;
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    Ok((config, own))
}
