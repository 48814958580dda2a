//! `[tools]`, and an agent's `tools`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Config;
use super::values::{any_case, one_or_many};
use crate::{Profile, ToolRule};

/// Each table in it has the same keys, and holds for fewer sessions.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ToolsTable {
    #[serde(deserialize_with = "any_case")]
    profile: Option<Profile>,
    #[serde(deserialize_with = "one_or_many")]
    also_allow: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    allow: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    deny: Vec<String>,
    providers: BTreeMap<String, ToolsTable>,
    channels: BTreeMap<String, ToolsTable>,
    guests: Option<Box<ToolsTable>>,
    sandbox: Option<Box<ToolsTable>>,
    subagents: Option<Box<ToolsTable>>,
}

/// With the nested keys of its table.
type Placed<'a> = (Vec<&'a str>, ToolRule);

impl ToolsTable {
    pub(super) fn allowing(allow: Vec<String>) -> Self {
        Self { allow, ..Self::default() }
    }

    /// A stranger writes to the owner's workspace, so guests have next to nothing until their table says what they keep.
    fn default_for_guests(&self) -> Option<Placed<'static>> {
        let table = self.guests.as_deref().cloned().unwrap_or_default();
        (table.profile.is_none() && table.allow.is_empty()).then(|| {
            let rule = ToolRule::new("the default of [tools.guests]").for_guests().profile(Profile::Minimal);
            (vec!["tools", "guests"], rule.also_allow(["message"]).also_allow(table.also_allow))
        })
    }

    /// Its own rule, and then those of the tables in it.
    pub(super) fn rules<'a>(
        &'a self,
        config: &Config,
        keys: Vec<&'a str>,
        scope: &dyn Fn(ToolRule) -> ToolRule,
    ) -> Vec<Placed<'a>> {
        let own = scope(ToolRule::new(format!("[{}]", keys.join("."))));
        let own = self.profile.into_iter().fold(own, ToolRule::profile);
        let mut rules =
            vec![(keys.clone(), own.also_allow(&self.also_allow).allow(&self.allow).deny(&self.deny))];
        let mut add = |table: &'a Self, more: &[&'a str], narrow: &dyn Fn(ToolRule) -> ToolRule| {
            rules.extend(table.rules(config, [&keys, more].concat(), &|rule| narrow(scope(rule))));
        };
        for (name, table) in &self.providers {
            add(table, &["providers", name], &|rule| rule.for_provider(config.provider_or_model(name)));
        }
        for (name, table) in &self.channels {
            add(table, &["channels", name], &|rule| rule.for_channel(name));
        }
        self.guests.iter().for_each(|table| add(table, &["guests"], &ToolRule::for_guests));
        self.sandbox.iter().for_each(|table| add(table, &["sandbox"], &ToolRule::for_sandbox));
        self.subagents.iter().for_each(|table| add(table, &["subagents"], &ToolRule::for_subagents));
        rules
    }
}

impl Config {
    /// Those of `[tools]`, and then the agent's own.
    pub(super) fn rules_of<'a>(&'a self, agent: &str) -> Vec<Placed<'a>> {
        let own = self.agents.get_key_value(agent);
        let own = own
            .into_iter()
            .flat_map(|(name, table)| table.tools.rules(self, vec!["agents", name, "tools"], &|rule| rule));
        let mut rules = self.tools.rules(self, vec!["tools"], &|rule| rule);
        rules.extend(self.tools.default_for_guests());
        rules.into_iter().chain(own).collect()
    }

    /// A misspelt name would leave a tool that was meant to go, or a rule that never holds.
    pub(super) fn check_policy(&self) -> Result<(), (Vec<&str>, String)> {
        let own: Vec<_> = self.custom_tools.keys().map(String::as_str).collect();
        let of_hooks = self.hooks.iter().map(|hook| (vec!["hooks"], ToolRule::new("").allow(&hook.tools)));
        for (keys, rule) in self
            .agents
            .keys()
            .map(String::as_str)
            .chain([""])
            .flat_map(|agent| self.rules_of(agent))
            .chain(of_hooks)
        {
            // The supervisor checks the rest, once it has the servers' lists.
            if let Some(entry) = rule.unmatched(&own).filter(|entry| !self.may_be_of_mcp(entry)) {
                let names =
                    ToolRule::standard_names().map(|name| -> &str { name }).chain(own.iter().copied());
                let nearest =
                    names.min_by_key(|name| strsim::damerau_levenshtein(&entry.to_lowercase(), name));
                let fault =
                    format!("`{entry}` matches no tool; did you mean `{}`?", nearest.unwrap_or_default());
                return Err((keys, fault));
            }
            if let [.., "channels", name] = keys[..]
                && !self.is_channel(name)
            {
                return Err((
                    keys,
                    format!(
                        "there is no channel `{name}`; give it a table, [channels.{name}], or name api, chat or mcp"
                    ),
                ));
            }
            if let [.., "providers", name] = keys[..]
                && !self.is_provider(&self.provider_or_model(name))
            {
                return Err((
                    keys,
                    format!("there is no provider `{name}`; give it a table, [providers.{name}]"),
                ));
            }
        }
        Ok(())
    }

    fn provider_or_model(&self, name: &str) -> String {
        match self.split_model(name).ok().filter(|_| name.contains('/') || self.is_alias(name)) {
            Some((provider, id)) => format!("{provider}/{id}"),
            None => self.provider_name(name),
        }
    }

    fn is_provider(&self, name: &str) -> bool {
        let name = name.split('/').next().unwrap_or_default();
        self.providers.keys().any(|table| table.eq_ignore_ascii_case(name))
            || crate::providers::Known::find(name).is_some()
    }
}
