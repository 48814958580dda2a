//! Checks what a builder was given, before anything starts.

use std::collections::HashSet;

use strum::IntoEnumIterator;

use crate::catalog::Catalog;
use crate::catalog::builtin::Builtin;
use crate::{Agent, Error};

pub(super) fn validate(catalog: &Catalog) -> Result<(), Error> {
    if let Some((name, _)) = catalog.lanes.iter().find(|(_, width)| **width == 0) {
        return Err(Error::Invalid(format!("the lane `{name}` must have a width of at least 1")));
    }
    if catalog.limits.max_turns == 0 {
        return Err(Error::Invalid("max_turns must be at least 1".into()));
    }
    let mut names = catalog.agents.keys().chain(catalog.workers.keys());
    if let Some(name) = names.find(|name| !is_identifier(name) || name.contains(char::is_uppercase)) {
        return Err(Error::Invalid(format!(
            "the name `{name}` must have 1 to 64 lower-case letters, digits, `_` and `-`"
        )));
    }
    catalog.agents.iter().try_for_each(|(name, agent)| validate_agent(catalog, name, agent))
}

fn validate_agent(catalog: &Catalog, name: &str, agent: &Agent) -> Result<(), Error> {
    let Catalog { agents, workers, lanes, .. } = catalog;
    if workers.contains_key(name) {
        return Err(Error::Invalid(format!("`{name}` is the name of both an agent and a worker")));
    }
    if let Some(lane) = agent.lane.as_ref().filter(|lane| !lanes.contains_key(*lane)) {
        return Err(Error::Invalid(format!(
            "the agent `{name}` is in the lane `{lane}`, which has not been given a width"
        )));
    }
    for child in agent.spawns.iter().flatten() {
        if child != "*" && !agents.contains_key(child) && !workers.contains_key(child) {
            return Err(Error::Invalid(format!(
                "the agent `{name}` may spawn `{child}`, but there is no such agent"
            )));
        }
    }
    let all_tools: Vec<_> = agents.values().flat_map(Agent::tool_names).collect();
    for rule in &agent.rules {
        if let Some(pattern) = rule.unmatched(&all_tools) {
            return Err(Error::Invalid(format!(
                "`{pattern}` matches no tool, in {} for the agent `{name}`",
                rule.name()
            )));
        }
    }
    let mut taken: HashSet<_> =
        Builtin::iter().filter(|builtin| !builtin.can_be_replaced()).map(Builtin::name).collect();
    for tool in agent.tools.iter().map(|tool| tool.definition.name.as_str()) {
        if !is_identifier(tool) {
            return Err(Error::Invalid(format!(
                "the tool name `{tool}` must have 1 to 64 letters, digits, `_` and `-`"
            )));
        }
        if !taken.insert(tool) {
            return Err(Error::Invalid(format!("the agent `{name}` has two tools named `{tool}`")));
        }
    }
    Ok(())
}

fn is_identifier(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
