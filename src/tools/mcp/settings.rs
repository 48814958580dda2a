//! An MCP server's settings, and redaction of the secrets in them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::SecretString;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// Anything shorter is a switch such as `1` or `debug`, and removing it would only garble a text.
const MIN_SECRET_BYTES: usize = 8;

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) name: String,
    pub(super) address: Address,
    pub(super) env: BTreeMap<String, SecretString>,
    pub(super) dir: Option<PathBuf>,
    pub(super) headers: BTreeMap<String, SecretString>,
    pub(super) timeout: Duration,
    pub(super) file: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub(super) enum Address {
    Program(OsString, Vec<OsString>),
    Url(String),
}

impl Settings {
    pub(super) fn new(name: String, address: Address) -> Self {
        Self {
            name,
            address,
            env: BTreeMap::new(),
            dir: None,
            headers: BTreeMap::new(),
            timeout: DEFAULT_TIMEOUT,
            file: None,
        }
    }

    /// Hashes everything that may change the server's list of tools. That includes secrets, since another key may see
    /// other tools.
    pub(super) fn hash(&self) -> String {
        let dir = matches!(self.address, Address::Program(..))
            .then(|| std::path::absolute(self.dir.as_deref().unwrap_or(Path::new("."))).ok());
        let values = [&self.env, &self.headers].map(|values| {
            values.iter().map(|(name, value)| (name, value.expose_secret())).collect::<Vec<_>>()
        });
        sha1_smol::Sha1::from(format!("{:?}", (&self.address, dir, values))).hexdigest()
    }

    /// Redacts this server's secrets, which the supervisor does not know about.
    pub(super) fn redacted(&self, text: &str) -> String {
        let variables = self.env.values().map(SecretString::expose_secret);
        // What follows a scheme such as `Bearer` is the secret.
        let headers =
            self.headers.values().filter_map(|value| value.expose_secret().split_whitespace().last());
        let query = match &self.address {
            Address::Url(url) => url.split_once('?').map_or("", |(_, query)| query),
            Address::Program(..) => "",
        };
        let in_query = query.split('&').filter_map(|pair| Some(pair.split_once('=')?.1));
        let mut secrets: Vec<_> = variables.chain(headers).chain(in_query).collect();
        secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
        // The longest are replaced first, since one secret may contain another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets.iter().fold(text.into(), |text, secret| text.replace(secret, "[redacted]"))
    }
}
