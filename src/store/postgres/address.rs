//! Where the database is and how to reach it, as its [parameters](super::parameters) say.

use std::path::Path;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::parameters::{ParameterError, Parameters};
use super::tls::Tls;

const DEFAULT_SCHEMA: &str = "broodline";
pub(super) const DEFAULT_PORT: u16 = 5432;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The parameters that the driver reads as libpq does.
const FOR_DRIVER: [&str; 10] = [
    "channel_binding",
    "connect_timeout",
    "dbname",
    "hostaddr",
    "keepalives",
    "load_balance_hosts",
    "options",
    "port",
    "sslnegotiation",
    "user",
];

pub(super) struct Address {
    /// It has no password, since that may differ for each connection.
    pub(super) config: Config,
    pub(super) tls: Tls,
    pub(super) schema: String,
    /// Whether the URL says that it leads to a pooler.
    pub(super) is_pooler: bool,
    /// The URL without its user, password and parameters.
    pub(super) redacted: String,
}

impl Address {
    pub(super) fn of(parameters: &Parameters) -> Result<Self, ParameterError> {
        if !matches!(parameters.get("gssencmode").as_deref(), None | Some("disable" | "prefer")) {
            return Err(parameters.invalid("gssencmode", "disable or prefer, since the store has no GSSAPI"));
        }
        let schema = parameters.get("schema").unwrap_or(DEFAULT_SCHEMA.into());
        if schema.len() > 63 || !schema.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
            return Err(parameters.invalid("schema", "1 to 63 lower-case letters, digits and `_`"));
        }

        let mut config = driver_config(parameters)?;
        let mut tls = Tls::of(parameters)?;
        // PostgreSQL has no TLS on a Unix socket, so libpq ignores `sslmode` there.
        let is_socket = |host: &Host| matches!(host, Host::Unix(_));
        if config.get_hostaddrs().is_empty() && config.get_hosts().iter().all(is_socket) {
            tls.mode = SslMode::Disable;
        }
        config.ssl_mode(tls.mode);
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));

        let host = host_name(config.get_hosts().first().ok_or(ParameterError::Malformed)?);
        let port = config.get_ports().first().unwrap_or(&DEFAULT_PORT);
        let redacted = format!("postgres://{host}:{port}/{}", config.get_dbname().unwrap_or_default());
        let is_pooler = parameters.get("pgbouncer").is_some_and(|value| value == "true");
        Ok(Self { config, tls, schema, is_pooler, redacted })
    }
}

pub(super) fn host_name(host: &Host) -> String {
    match host {
        Host::Tcp(name) => name.clone(),
        Host::Unix(path) => path.display().to_string(),
    }
}

fn driver_config(parameters: &Parameters) -> Result<Config, ParameterError> {
    let local_socket = || parameters.get("dbname").map(|_| default_socket_dir().into());
    let host = parameters.get("host").or_else(|| parameters.get("hostaddr")).or_else(local_socket);
    // The driver has only the older name for a primary.
    let target = parameters.get("target_session_attrs").map(|target| target.replace("primary", "read-write"));
    let mut pairs = Vec::from(FOR_DRIVER.map(|name| (name, parameters.get(name))));
    pairs.extend([
        ("host", host),
        ("keepalives_retries", parameters.get("keepalives_count")),
        ("target_session_attrs", target),
    ]);
    let quoted = pairs.into_iter().filter_map(|(name, value)| {
        Some(format!("{name}='{}' ", value?.replace('\\', r"\\").replace('\'', r"\'")))
    });
    quoted.collect::<String>().parse().map_err(|error: tokio_postgres::Error| {
        let cause = std::error::Error::source(&error).map(ToString::to_string);
        cause.map_or(ParameterError::Malformed, ParameterError::Rejected)
    })
}

/// Linux distributions build PostgreSQL with the first directory, and its own default is the second.
pub(super) fn default_socket_dir() -> &'static str {
    if Path::new("/var/run/postgresql").is_dir() { "/var/run/postgresql" } else { "/tmp" }
}
