//! What must be kept out of the store, and away from tools.

use std::path::PathBuf;

use super::Config;
use super::keys::Profile;
use super::values::{expand, variable, variables};
use crate::providers::KNOWN;

/// A header's or a variable's value is taken for a secret if its name holds one of these.
const SECRET_HEADERS: [&str; 6] = ["auth", "key", "token", "secret", "cookie", "password"];

impl Config {
    /// Every key within reach, used or not: a tool could come across any of them.
    pub fn secrets(&self) -> Vec<String> {
        let mut secrets: Vec<_> = KNOWN.iter().filter_map(|known| variable(known.key_variable?)).collect();
        secrets.extend(self.outside_secrets());
        secrets.extend(self.gateway_secrets());
        secrets.extend(self.store_secrets());
        secrets.extend(self.profiles().flat_map(|profile| profile.secrets(&self.source)));
        let of_servers = self.mcp.values().flat_map(|table| table.headers.0.iter().chain(&table.env.0));
        for (name, value) in self.providers.values().flat_map(|table| &table.headers.0).chain(of_servers) {
            if SECRET_HEADERS.iter().any(|word| name.to_lowercase().contains(word)) {
                let value = value.expose_secret();
                // What follows a scheme such as `Bearer` is the secret.
                secrets
                    .extend(expand(value).ok().and_then(|value| value.rsplit(' ').next().map(String::from)));
                secrets.extend(variables(value).filter_map(variable));
            }
        }
        secrets
    }

    pub(super) fn secret_files(&self) -> impl Iterator<Item = PathBuf> {
        self.profiles().filter_map(|profile| profile.file(&self.source))
    }

    fn profiles(&self) -> impl Iterator<Item = &Profile> {
        self.providers.values().flat_map(|table| &table.keys).flat_map(|keys| &keys.0)
    }
}
