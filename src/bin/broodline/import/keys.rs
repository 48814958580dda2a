//! Auth profiles. A key becomes a file of its own, which the config names.

use std::collections::BTreeMap;

use broodline::providers::KNOWN;
use serde_json::{Value, json};

use super::Report;
use super::document::Node;
use super::home::{AuthStore, agent_name};
use super::json::{Fields, member};
use super::providers::{NO_PROVIDER, Providers};
use super::secrets::{Variables, variable_named};
use super::sheet::Sheet;

const LOGIN: &str =
    "a login belongs to OpenClaw, which a refresh from here would sign out; add a key of your own";

pub(super) struct Keys<'a> {
    /// As the config names it.
    folder: String,
    variables: &'a Variables,
    /// Their names, and what they hold.
    pub(super) files: BTreeMap<String, String>,
    /// The first key that only this agent had.
    pub(super) preferred: BTreeMap<String, String>,
    /// Each provider's, by name and in order.
    lists: BTreeMap<String, Vec<(String, String)>>,
}

impl<'a> Keys<'a> {
    pub(super) fn new(folder: String, variables: &'a Variables) -> Self {
        let (files, preferred, lists) = Default::default();
        Self { folder, variables, files, preferred, lists }
    }

    /// In the order in which OpenClaw looks: profiles, variables, and the provider's own entry.
    pub(super) fn read(
        &mut self,
        top: &Node<'_>,
        stores: &[AuthStore],
        providers: &Providers,
        sheet: &mut Sheet,
        report: &mut Report,
    ) {
        top.get("auth.profiles").take();
        let order = top.get("auth.order").take();
        stores.iter().for_each(|auth| self.read_store(auth, order, providers, report));
        self.read_variables(providers, report);
        for node in top.get("models.providers").members() {
            let given = node.get("apiKey");
            if let Some(provider) = providers.provider(node.name()).filter(|_| given.exists()) {
                match self.resolve(given.take()) {
                    Ok(key) => drop(self.add(provider.clone(), &provider, key)),
                    Err(why) => report.leave(given, why),
                }
            }
        }
        for (provider, list) in std::mem::take(&mut self.lists) {
            let entry = |(name, key): (String, String)| match key.contains("${") {
                true => json!({"name": name, "key": key}),
                false => json!({"file": self.file(&name, key), "name": name}),
            };
            sheet.table(&["providers", &provider]).list("keys", list.into_iter().map(entry).collect());
        }
    }

    /// A provider's `NAME`, and for rotation each `NAME_*` and the list `NAMES`.
    fn read_variables(&mut self, providers: &Providers, report: &mut Report) {
        for (name, value) in &self.variables.0 {
            let is_its = |usual| {
                name.strip_prefix(usual).is_some_and(|rest| matches!(rest, "" | "S") || rest.starts_with('_'))
            };
            let known = KNOWN.iter().find(|known| known.key_variable.is_some_and(is_its));
            let Some(provider) = known.and_then(|known| providers.provider(known.name)) else {
                report.leave(
                    format!("the variable {name}"),
                    "if a skill needs it, set it and name it in `[exec] pass_env`",
                );
                continue;
            };
            for key in value.split([',', ';', ' ']).filter(|key| !key.is_empty()) {
                self.add(provider.clone(), name, key.into());
            }
        }
    }

    fn read_store(&mut self, auth: &AuthStore, order: &Value, providers: &Providers, report: &mut Report) {
        let mut ranked = Vec::new();
        for (id, profile) in auth.store.at("profiles").as_object().into_iter().flatten() {
            let given = profile.text("provider").or(id.split(':').next()).unwrap_or_default();
            let orders = [auth.state.at("order"), auth.store.at("order"), order];
            let listed = orders.into_iter().find_map(|order| member(order, given)?.1.as_array());
            let is_it =
                |other: &Value| other.as_str().is_some_and(|other| other.trim().eq_ignore_ascii_case(id));
            let rank = listed.filter(|ids| !ids.is_empty()).map_or(Some(0), |ids| ids.iter().position(is_it));
            let found = self.key_of(profile).and_then(|key| {
                let provider = providers.provider(given).ok_or(NO_PROVIDER)?;
                Ok((rank.ok_or("its provider's `order` leaves it out")?, provider, id, key))
            });
            match found {
                Ok(found) => ranked.push(found),
                Err(why) => report.leave(format!("the auth profile {id}"), why),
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
        let fields = ["keyRef", "tokenRef", "key", "apiKey", "token"].map(|name| profile.at(name));
        match fields.into_iter().find(|value| !value.is_null()).map(|value| self.resolve(value)) {
            _ if profile.word("type") == "oauth" => Err(LOGIN),
            Some(Ok(key)) if key.starts_with("sk-ant-oat") => Err(LOGIN),
            found => found.unwrap_or(Err("it holds no key")),
        }
    }

    /// The key itself, or `${NAME}` where it came from the environment.
    fn resolve(&self, given: &Value) -> Result<String, &'static str> {
        let text = match (given.as_str().map(str::trim), given.text("id")) {
            (Some(text), _) if let Some(name) = variable_named(text) => format!("${{{name}}}"),
            (Some(key), _) => key.into(),
            (None, Some(name)) if given.word("source") == "env" => format!("${{{name}}}"),
            (None, Some(_)) => {
                return Err("it comes from a store of secrets; use `{ command }` or `{ file }` in `keys`");
            }
            (None, None) => return Err("it holds no key"),
        };
        Some(self.variables.filled(&text)).filter(|key| !key.is_empty()).ok_or("it holds no key")
    }

    /// Its name, unless the provider has it already.
    fn add(&mut self, provider: String, name: &str, key: String) -> Option<String> {
        let list = self.lists.entry(provider).or_default();
        if list.iter().any(|(_, other)| *other == key) {
            return None;
        }
        let name = unused(name.trim(), |name| list.iter().any(|(other, _)| other == name));
        list.push((name.clone(), key));
        Some(name)
    }

    /// Its path, as the config names it.
    fn file(&mut self, name: &str, key: String) -> String {
        let name = unused(&agent_name(name), |name| self.files.contains_key(name));
        self.files.insert(name.clone(), key);
        format!("{}/{name}", self.folder)
    }

    /// For a secret in a URL or a header, which the config can take only from the environment.
    pub(super) fn as_variable(&mut self, name: &str, secret: String, report: &mut Report) -> String {
        let mut variable = agent_name(name).replace('-', "_").to_uppercase();
        if variable.starts_with(|c: char| c.is_ascii_digit()) {
            variable.insert(0, '_');
        }
        let file = self.file(name, secret);
        report.remark(format!("The config needs the variable {variable}. Set it to what is in {file}."));
        format!("${{{variable}}}")
    }
}

fn unused(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names = [name.to_owned()].into_iter().chain((2_usize..).map(|number| format!("{name}-{number}")));
    names.find(|name| !is_taken(name)).unwrap_or_default()
}
