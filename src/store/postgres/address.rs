//! A connection URL. No error here quotes it, since any part of a mistyped one may be the password.

use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::form_urlencoded;

use super::tls::{self, Trust};

/// By which stalled connections are known for ours.
pub(super) const APPLICATION: &str = "broodline";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const FORM: &str = "a store's URL is like postgres://USER:PASSWORD@HOST:5432/DATABASE, with such characters as @, / and ? \
    in the password percent-encoded";

pub(super) struct Address {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    pub(super) schema: String,
    pub(super) shown: String,
}

#[derive(Default)]
struct Ours {
    sslmode: Option<String>,
    sslrootcert: Option<String>,
    schema: Option<String>,
}

impl Address {
    pub(super) fn parse(url: &str) -> Result<Self, String> {
        let (mut config, Ours { sslmode, sslrootcert, schema }) = split(url)?;
        let (mode, is_verified) = match sslmode.unwrap_or("prefer".into()).to_lowercase().as_str() {
            "disable" => (SslMode::Disable, false),
            "allow" | "prefer" => (SslMode::Prefer, false),
            "require" => (SslMode::Require, false),
            "verify-ca" | "verify-full" => (SslMode::Require, true),
            _ => return Err("`sslmode` must be disable, prefer, require or verify-full".into()),
        };
        let trust = match sslrootcert.as_deref() {
            Some("system") => Trust::System,
            Some(file) => Trust::File(file),
            None if is_verified => Trust::System,
            None => Trust::Anyone,
        };
        let mode = if mode == SslMode::Prefer && sslrootcert.is_some() { SslMode::Require } else { mode };
        let schema = schema.unwrap_or(APPLICATION.into());
        if !(1..=63).contains(&schema.len())
            || !schema.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        {
            return Err("`schema` must have 1 to 63 lower-case letters, digits and `_`".into());
        }
        let host = match config.get_hosts().first().ok_or(FORM)? {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        };
        let (port, database) =
            (config.get_ports().first().unwrap_or(&5432), config.get_dbname().unwrap_or_default());
        let shown = format!("postgres://{host}:{port}/{database}");
        config.ssl_mode(mode).application_name(APPLICATION);
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        Ok(Self { config, tls: tls::connector(trust)?, schema, shown })
    }

    pub(super) fn passwords(url: &str) -> Result<Vec<String>, String> {
        let meant = split(url)?.0.get_password().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let user = url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
        Ok(meant.into_iter().chain(user.and_then(|(user, _)| Some(user.split_once(':')?.1.into()))).collect())
    }
}

/// Takes out the parameters that the driver does not know.
fn split(url: &str) -> Result<(Config, Ours), String> {
    let (scheme, rest) = url.trim().split_once("://").ok_or(FORM)?;
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = place.split_once('/').unwrap_or((place, ""));
    // Part of the password would be taken for the host or the database, and be shown.
    let is_torn = authority.matches('@').count() > 1
        || path.contains('@')
        || (query.contains('@') && !authority.contains('@') && path.is_empty());
    if is_torn || !["postgres", "postgresql"].contains(&scheme.to_lowercase().as_str()) {
        return Err(FORM.into());
    }
    let mut ours = Ours::default();
    let theirs = query.split('&').filter(|pair| {
        let Some((name, value)) = form_urlencoded::parse(pair.as_bytes()).next() else { return false };
        let field = match &*name {
            "sslmode" => &mut ours.sslmode,
            "sslrootcert" => &mut ours.sslrootcert,
            "schema" => &mut ours.schema,
            _ => return true,
        };
        *field = Some(value.into());
        false
    });
    let url = format!("postgres://{place}?{}", theirs.collect::<Vec<_>>().join("&"));
    let mut config: Config = url.parse().map_err(|error: tokio_postgres::Error| {
        let cause = std::error::Error::source(&error).map(ToString::to_string);
        cause
            .filter(|_| !path.is_empty() || authority.contains('@'))
            .map_or(FORM.into(), |cause| format!("{cause}; {FORM}"))
    })?;
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    Ok((config, ours))
}
