//! libpq's connection parameters, from a URL and from the `PG*` variables.
//!
//! No error here quotes a value, since any part of a mistyped URL may be the password.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::store::StoreError;

const URL_SYNTAX: &str = "a store's URL is like postgres://USER:PASSWORD@HOST:5432/DATABASE, with such characters as @, / and ? \
    in the password percent-encoded";

/// The variable that gives each parameter when the URL does not.
const VARIABLES: [(&str, &str); 25] = [
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("gssencmode", "PGGSSENCMODE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("user", "PGUSER"),
];
const WITHOUT_VARIABLE: [&str; 4] = ["keepalives", "keepalives_count", "pgbouncer", "schema"];
/// These have no effect. The store chooses the value itself, lacks the feature that they tune, or is not the client
/// for which a host put them in its URL.
const IGNORED: [&str; 16] = [
    "application_name",
    "client_encoding",
    "connection_limit",
    "fallback_application_name",
    "gssdelegation",
    "gsslib",
    "keepalives_idle",
    "keepalives_interval",
    "krbsrvname",
    "pool_timeout",
    "sslcompression",
    "statement_cache_size",
    "supa",
    "tcp_user_timeout",
    "uselibpqcompat",
    "workaround",
];
/// These ask for checks that the store cannot make, so ignoring them would be unsafe.
const UNSUPPORTED: [&str; 3] = ["require_auth", "requirepeer", "sslcrldir"];

#[derive(Debug, thiserror::Error)]
pub(super) enum ParameterError {
    #[error("{URL_SYNTAX}")]
    Malformed,
    /// Holds the driver's message, which names a parameter but not its value.
    #[error("{0}; {URL_SYNTAX}")]
    Rejected(String),
    #[error("the store does not support the parameter {0}")]
    Unsupported(String),
    #[error("{parameter} must be {expected}")]
    Invalid { parameter: String, expected: &'static str },
}

impl From<ParameterError> for StoreError {
    fn from(error: ParameterError) -> Self {
        Self::Failed(error.to_string())
    }
}

pub(super) struct Parameters {
    in_url: BTreeMap<String, String>,
    /// The passwords in the URL, before they were decoded.
    pub(super) encoded_passwords: Vec<String>,
}

impl Parameters {
    pub(super) fn parse(url: &str) -> Result<Self, ParameterError> {
        let (scheme, rest) = url.trim().split_once("://").ok_or(ParameterError::Malformed)?;
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = location.split_once('/').unwrap_or((location, ""));
        let (user_info, hosts) = authority.split_once('@').unwrap_or(("", authority));
        // Part of the password would be taken for the host, the database or a parameter's name, and be shown.
        let may_end_user_info = query.contains('@') && user_info.is_empty();
        let is_ambiguous =
            hosts.contains('@') || path.contains('@') || (may_end_user_info && path.is_empty());
        if is_ambiguous || !["postgres", "postgresql"].contains(&scheme.to_lowercase().as_str()) {
            return Err(ParameterError::Malformed);
        }

        let mut parameters = Self { in_url: BTreeMap::new(), encoded_passwords: Vec::new() };
        let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split_port).unzip();
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        let ports = if ports.trim_matches(',').is_empty() { "" } else { &ports };
        let parts =
            [("user", user), ("password", password), ("host", &hosts), ("port", ports), ("dbname", path)];
        for (name, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
            parameters.insert(name, value)?;
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').ok_or(ParameterError::Malformed)? {
                ("ssl", "true") => parameters.insert("sslmode", "require")?,
                ("keepalives_retries", value) => parameters.insert("keepalives_count", value)?,
                (name, value) if is_known(name) => parameters.insert(name, value)?,
                _ if may_end_user_info => return Err(ParameterError::Malformed),
                (name, _) => return Err(ParameterError::Unsupported(format!("`{name}`"))),
            }
        }
        // Falling back to `prefer` would drop the checks that PGSSLMODE asks for.
        if parameters.in_url.get("sslmode").is_some_and(String::is_empty) {
            return Err(parameters.invalid("sslmode", "given a value"));
        }
        match UNSUPPORTED.into_iter().find(|name| parameters.get(name).is_some()) {
            Some(name) => Err(ParameterError::Unsupported(parameters.describe(name))),
            None => Ok(parameters),
        }
    }

    fn insert(&mut self, name: &str, encoded: &str) -> Result<(), ParameterError> {
        let value = percent_decode_str(encoded).decode_utf8().map_err(|_| ParameterError::Malformed)?;
        if name == "password" && !encoded.is_empty() {
            self.encoded_passwords.push(encoded.into());
        }
        self.in_url.insert(name.into(), value.into());
        Ok(())
    }

    /// The value in the URL, or else in the parameter's variable. An empty value is no value.
    pub(super) fn get(&self, name: &str) -> Option<String> {
        let value = self.in_url.get(name).cloned().or_else(|| std::env::var(variable_of(name)?).ok());
        value.filter(|value| !value.is_empty())
    }

    pub(super) fn is_in_url(&self, name: &str) -> bool {
        self.in_url.get(name).is_some_and(|value| !value.is_empty())
    }

    pub(super) fn invalid(&self, name: &str, expected: &'static str) -> ParameterError {
        ParameterError::Invalid { parameter: self.describe(name), expected }
    }

    /// Names the variable too if the value came from there, since the user may not know that it is set.
    fn describe(&self, name: &str) -> String {
        match variable_of(name).filter(|_| !self.in_url.contains_key(name)) {
            Some(variable) => format!("`{name}` (from {variable})"),
            None => format!("`{name}`"),
        }
    }
}

fn variable_of(name: &str) -> Option<&'static str> {
    VARIABLES.iter().find(|(parameter, _)| *parameter == name).map(|(_, variable)| *variable)
}

fn is_known(name: &str) -> bool {
    variable_of(name).is_some() || WITHOUT_VARIABLE.contains(&name) || IGNORED.contains(&name)
}

/// Splits `HOST:PORT` or `[IPV6]:PORT`. The port may be missing.
fn split_port(address: &str) -> (&str, &str) {
    match address.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, port)) => (host, port.strip_prefix(':').unwrap_or(port)),
        None => address.split_once(':').unwrap_or((address, "")),
    }
}
