//! What a model's name stands for: aliases, bare ids, and other spellings of a provider.

use std::collections::BTreeSet;

use super::Config;
use super::values::variable;
use crate::providers::{KNOWN, Known};

impl Config {
    /// The provider and the id. A name splits at its first slash, since ids may have more.
    pub fn split_model<'a>(&'a self, name: &'a str) -> Result<(String, &'a str), String> {
        let mut name = name.trim();
        for _ in 0..self.aliases.len() {
            let alias = self.aliases.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(name));
            name = alias.map_or(name, |(_, target)| target.trim());
        }
        let parts = name.split_once('/').filter(|(provider, id)| !provider.is_empty() && !id.is_empty());
        let (provider, id) =
            parts.or_else(|| Some((Known::maker_of(name)?.name, name))).ok_or_else(|| {
                let aliases: Vec<_> = self.aliases.keys().map(String::as_str).collect();
                let aliases = if aliases.is_empty() {
                    String::new()
                } else {
                    format!(", or by an alias: {}", aliases.join(", "))
                };
                format!("a model is named PROVIDER/MODEL, such as openai/gpt-5.2 or ollama/qwen3{aliases}")
            })?;
        Ok((self.provider_name(provider), id))
    }

    pub fn is_alias(&self, name: &str) -> bool {
        self.aliases.keys().any(|alias| alias.eq_ignore_ascii_case(name.trim()))
    }

    /// A table's own name comes first, so that two tables may both be one known provider.
    pub fn provider_name(&self, given: &str) -> String {
        let given = given.trim().to_lowercase();
        let known = Known::find(&given).filter(|_| !self.providers.contains_key(&given));
        let Some(known) = known else { return given };
        let is_its_table = |name: &&String| Known::find(name).is_some_and(|other| other.name == known.name);
        self.providers.keys().find(is_its_table).map_or(known.name, String::as_str).into()
    }

    /// The models to go on with when a session's own fails. The default model comes last, for a
    /// session that was given another.
    pub fn fallbacks(&self) -> impl Iterator<Item = &String> {
        self.fallbacks.iter().chain(self.model.iter().filter(|_| !self.fallbacks.is_empty()))
    }

    /// Each model that the config names, with what it is named as.
    pub fn named_models(&self) -> Vec<(&str, String)> {
        let roles = [
            ("default", self.model.as_slice()),
            ("subagents", self.subagent_model.as_slice()),
            ("fallback", &self.fallbacks),
            ("compaction", self.compaction.model.as_slice()),
            ("images", self.images.viewer.as_slice()),
        ];
        let roles = roles
            .into_iter()
            .flat_map(|(role, names)| names.iter().map(move |name| (name.as_str(), role.into())));
        let aliases = self.aliases.iter().map(|(alias, name)| (name.as_str(), format!("alias {alias}")));
        roles
            .chain(self.models_of_agents())
            .chain(aliases)
            .chain(self.models.keys().map(|name| (name.as_str(), String::new())))
            .collect()
    }

    /// The providers that the config names, and the known ones whose key is set.
    pub fn providers_in_use(&self) -> BTreeSet<String> {
        let others = self.images.generator.as_deref().into_iter().chain(self.remote_embeddings());
        let named = self.named_models().into_iter().map(|(name, _)| name).chain(others);
        let named = named.filter_map(|name| Some(self.split_model(name).ok()?.0));
        let keyed = KNOWN.iter().filter(|known| known.key_variable.and_then(variable).is_some());
        named
            .chain(keyed.map(|known| self.provider_name(known.name)))
            .chain(self.providers.keys().cloned())
            .collect()
    }
}
