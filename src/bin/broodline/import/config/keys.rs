//! Collecting each provider's keys from auth profiles, variables and the config.

use std::collections::BTreeMap;

use broodline::providers::KNOWN;
use serde_json::{Value, json};

use super::key_files::{KeyFiles, unused_name};
use super::providers::{NO_PROVIDER, Providers};
use super::toml_output::TomlOutput;
use crate::import::report::Report;
use crate::import::source::document::Node;
use crate::import::source::json::{Fields, member};
use crate::import::source::secrets::{Variables, variable_named};
use crate::import::source::state_dir::AuthStore;

/// These are reasons for skipping a key, as the report gives them.
const LOGIN: &str =
    "a login belongs to OpenClaw, which a refresh from here would sign out; add a key of your own";
const EMPTY: &str = "it holds no key";

pub(crate) struct Keys<'a> {
    variables: &'a Variables,
    providers: &'a Providers,
    /// The name and value of each provider's keys, in order.
    by_provider: BTreeMap<String, Vec<(String, String)>>,
    /// For each agent, the name of the first key that only it had.
    preferred: BTreeMap<String, String>,
}

impl<'a> Keys<'a> {
    /// Reads the keys in the order in which OpenClaw looks: profiles, variables, and the provider's own entry.
    pub(crate) fn read(
        top: &Node<'_>,
        stores: &[AuthStore],
        variables: &'a Variables,
        providers: &'a Providers,
        report: &mut Report,
    ) -> Self {
        let mut keys =
            Self { variables, providers, by_provider: BTreeMap::new(), preferred: BTreeMap::new() };
        top.get("auth.profiles").consume();
        let order = top.get("auth.order").consume();
        for auth in stores {
            keys.read_store(auth, order, report);
        }
        keys.read_variables(report);
        for node in top.get("models.providers").members() {
            let given = node.get("apiKey");
            if let Some(provider) = providers.provider(node.name()).filter(|_| given.exists()) {
                match keys.resolve(given.consume()) {
                    Ok(key) => drop(keys.add(provider.clone(), &provider, key)),
                    Err(reason) => report.skip(given, reason),
                }
            }
        }
        keys
    }

    pub(crate) fn write(&self, files: &mut KeyFiles, output: &mut TomlOutput) {
        for (provider, keys) in &self.by_provider {
            let entries = keys.iter().map(|(name, key)| {
                if key.contains("${") {
                    json!({"name": name, "key": key})
                } else {
                    json!({"file": files.add(name, key.clone()), "name": name})
                }
            });
            output.table(&["providers", provider]).list("keys", entries.collect());
        }
    }

    pub(crate) fn preferred_by(&self, agent: &str) -> Option<&str> {
        self.preferred.get(agent).map(String::as_str)
    }

    /// Reads a provider's variable `NAME`, and for rotation each `NAME_*` and the list `NAMES`.
    fn read_variables(&mut self, report: &mut Report) {
        for (name, value) in &self.variables.0 {
            let is_variant_of = |base| {
                name.strip_prefix(base).is_some_and(|rest| matches!(rest, "" | "S") || rest.starts_with('_'))
            };
            let known = KNOWN.iter().find(|known| known.key_variable.is_some_and(is_variant_of));
            let Some(provider) = known.and_then(|known| self.providers.provider(known.name)) else {
                let advice = "if a skill needs it, set it and name it in `[exec] pass_env`";
                report.skip(format!("the variable {name}"), advice);
                continue;
            };
            for key in value.split([',', ';', ' ']).filter(|key| !key.is_empty()) {
                self.add(provider.clone(), name, key.into());
            }
        }
    }

    fn read_store(&mut self, auth: &AuthStore, order: &Value, report: &mut Report) {
        let mut ranked = Vec::new();
        for (id, profile) in auth.store.at("profiles").as_object().into_iter().flatten() {
            let given = profile.text("provider").or(id.split(':').next()).unwrap_or_default();
            let orders = [auth.state.at("order"), auth.store.at("order"), order];
            let listed = orders.into_iter().find_map(|order| member(order, given)?.1.as_array());
            let is_this =
                |other: &Value| other.as_str().is_some_and(|other| other.trim().eq_ignore_ascii_case(id));
            let rank =
                listed.filter(|ids| !ids.is_empty()).map_or(Some(0), |ids| ids.iter().position(is_this));
            let found = self.key_of(profile).and_then(|key| {
                let provider = self.providers.provider(given).ok_or(NO_PROVIDER)?;
                Ok((rank.ok_or("its provider's `order` leaves it out")?, provider, id, key))
            });
            match found {
                Ok(found) => ranked.push(found),
                Err(reason) => report.skip(format!("the auth profile {id}"), reason),
            }
        }
        ranked.sort_by_key(|(rank, ..)| *rank);
        for (_, provider, id, key) in ranked {
            if let (Some(name), Some(agent)) = (self.add(provider, id, key), &auth.agent) {
                report.remark(format!(
                    "The agent {agent} tries its own keys first, but other agents may use them."
                ));
                self.preferred.entry(agent.clone()).or_insert(name);
            }
        }
    }

    fn key_of(&self, profile: &Value) -> Result<String, &'static str> {
        if profile.word("type") == "oauth" {
            return Err(LOGIN);
        }
        let fields = ["keyRef", "tokenRef", "key", "apiKey", "token"].map(|name| profile.at(name));
        let key = self.resolve(fields.into_iter().find(|value| !value.is_null()).ok_or(EMPTY)?)?;
        if key.starts_with("sk-ant-oat") { Err(LOGIN) } else { Ok(key) }
    }

    /// Returns the key itself, or `${NAME}` if it comes from the environment.
    fn resolve(&self, given: &Value) -> Result<String, &'static str> {
        let text = match (given.as_str().map(str::trim), given.text("id")) {
            (Some(text), _) if let Some(name) = variable_named(text) => format!("${{{name}}}"),
            (Some(key), _) => key.into(),
            (None, Some(name)) if given.word("source") == "env" => format!("${{{name}}}"),
            (None, Some(_)) => {
                return Err("it comes from a store of secrets; use `{ command }` or `{ file }` in `keys`");
            }
            (None, None) => return Err(EMPTY),
        };
        let key = self.variables.expand(&text);
        if key.is_empty() { Err(EMPTY) } else { Ok(key) }
    }

    /// Returns the key's name, or `None` if the provider has this key already.
    fn add(&mut self, provider: String, name: &str, key: String) -> Option<String> {
        let keys = self.by_provider.entry(provider).or_default();
        if keys.iter().any(|(_, other)| *other == key) {
            return None;
        }
        let name = unused_name(name.trim(), |name| keys.iter().any(|(other, _)| other == name));
        keys.push((name.clone(), key));
        Some(name)
    }
}
