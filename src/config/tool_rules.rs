//! Flattens the nested tables of `[tools]`, and of an agent's `tools`, into the kernel's [`ToolRule`]s.

use super::Config;
use super::tables::policy::PolicyTable;
use super::values::Keyword;
use crate::{Profile, ToolRule};

/// A rule, with the nested keys of the table that it comes from.
pub(crate) struct PlacedRule<'a> {
    pub(crate) keys: Vec<&'a str>,
    pub(crate) rule: ToolRule,
}

/// The rules of `[tools]`.
pub(crate) fn for_all_agents(config: &Config) -> Vec<PlacedRule<'_>> {
    let mut rules = flatten(config, &config.tools, vec!["tools"], &|rule| rule);
    // Guests are strangers in the owner's workspace, so they get almost nothing until their table says what they keep.
    let guests = config.tools.guests.as_deref().cloned().unwrap_or_default();
    if guests.profile.is_none() && guests.allow.is_empty() {
        let rule = ToolRule::new("the default of [tools.guests]").for_guests().profile(Profile::Minimal);
        let rule = rule.also_allow(["message"]).also_allow(&guests.also_allow);
        rules.push(PlacedRule { keys: vec!["tools", "guests"], rule });
    }
    rules
}

/// The rules of this agent's own `tools`.
pub(crate) fn of_agent<'a>(config: &'a Config, agent: &str) -> Vec<PlacedRule<'a>> {
    let Some((name, table)) = config.agents.get_key_value(agent) else { return Vec::new() };
    flatten(config, &table.tools, vec!["agents", name, "tools"], &|rule| rule)
}

/// The table's own rule, and then those of the tables in it. `scope` restricts a rule to the sessions that the table is for.
fn flatten<'a>(
    config: &Config,
    table: &'a PolicyTable,
    keys: Vec<&'a str>,
    scope: &dyn Fn(ToolRule) -> ToolRule,
) -> Vec<PlacedRule<'a>> {
    let mut rule = scope(ToolRule::new(format!("[{}]", keys.join("."))));
    if let Some(Keyword(profile)) = table.profile {
        rule = rule.profile(profile);
    }
    let rule = rule.also_allow(&table.also_allow).allow(&table.allow).deny(&table.deny);
    let mut rules = vec![PlacedRule { keys: keys.clone(), rule }];

    let mut add = |inner: &'a PolicyTable, inner_keys: &[&'a str], narrow: &dyn Fn(ToolRule) -> ToolRule| {
        rules.extend(flatten(config, inner, [&keys, inner_keys].concat(), &|rule| narrow(scope(rule))));
    };
    for (name, inner) in &table.providers {
        add(inner, &["providers", name], &|rule| {
            rule.for_provider(config.model_names().provider_or_model(name))
        });
    }
    for (name, inner) in &table.channels {
        add(inner, &["channels", name], &|rule| rule.for_channel(name));
    }
    if let Some(inner) = &table.guests {
        add(inner, &["guests"], &ToolRule::for_guests);
    }
    if let Some(inner) = &table.sandbox {
        add(inner, &["sandbox"], &ToolRule::for_sandbox);
    }
    if let Some(inner) = &table.subagents {
        add(inner, &["subagents"], &ToolRule::for_subagents);
    }
    rules
}
