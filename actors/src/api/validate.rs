//! Checks what a builder was given, before anything starts.

use std::collections::HashSet;

use crate::Agent;
use crate::catalog::Catalog;
use crate::catalog::builtin::Builtin;

#[derive(Debug, thiserror::Error)]
pub(super) enum SetupError<'a> {
    #[error("the lane `{0}` must have a width of at least 1")]
    EmptyLane(&'a str),
    #[error("max_turns must be at least 1")]
    NoTurns,
    #[error("the name `{0}` must have 1 to 64 lower-case letters, digits, `_` and `-`")]
    BadName(&'a str),
    #[error("`{0}` is the name of both an agent and a worker")]
    DuplicateName(&'a str),
    #[error("the agent `{agent}` is in the lane `{lane}`, which has not been given a width")]
    UnknownLane { agent: &'a str, lane: &'a str },
    #[error("the agent `{agent}` may spawn `{child}`, but there is no such agent")]
    UnknownChild { agent: &'a str, child: &'a str },
    #[error("`{pattern}` matches no tool, in {rule} for the agent `{agent}`")]
    UnmatchedPattern { agent: &'a str, rule: String, pattern: String },
    #[error("the tool name `{0}` must have 1 to 64 letters, digits, `_` and `-`")]
    BadToolName(&'a str),
    #[error("the agent `{agent}` has two tools named `{tool}`")]
    DuplicateTool { agent: &'a str, tool: &'a str },
}

pub(super) fn validate(catalog: &Catalog) -> Result<(), SetupError<'_>> {
    if let Some((name, _)) = catalog.lanes.iter().find(|(_, width)| **width == 0) {
        return Err(SetupError::EmptyLane(name));
    }
    if catalog.limits.max_turns == 0 {
        return Err(SetupError::NoTurns);
    }
    let mut names = catalog.agents.keys().chain(catalog.workers.keys());
    if let Some(name) = names.find(|name| !is_identifier(name) || name.contains(char::is_uppercase)) {
        return Err(SetupError::BadName(name));
    }
    catalog.agents.iter().try_for_each(|(name, agent)| validate_agent(catalog, name, agent))
}

fn validate_agent<'a>(catalog: &Catalog, name: &'a str, agent: &'a Agent) -> Result<(), SetupError<'a>> {
    let Catalog { agents, workers, lanes, .. } = catalog;
    if workers.contains_key(name) {
        return Err(SetupError::DuplicateName(name));
    }
    if let Some(lane) = agent.lane.as_ref().filter(|lane| !lanes.contains_key(*lane)) {
        return Err(SetupError::UnknownLane { agent: name, lane });
    }
    for child in agent.spawns.iter().flatten() {
        if child != "*" && !agents.contains_key(child) && !workers.contains_key(child) {
            return Err(SetupError::UnknownChild { agent: name, child });
        }
    }
    let all_tools: Vec<_> = agents.values().flat_map(Agent::tool_names).collect();
    for rule in &agent.rules {
        if let Some(pattern) = rule.unmatched(&all_tools) {
            let (rule, pattern) = (rule.name().to_string(), pattern.to_string());
            return Err(SetupError::UnmatchedPattern { agent: name, rule, pattern });
        }
    }
    let mut taken = HashSet::from(Builtin::ALL.map(Builtin::name));
    for tool in agent.tools.iter().map(|tool| tool.definition.name.as_str()) {
        if !is_identifier(tool) {
            return Err(SetupError::BadToolName(tool));
        }
        if !taken.insert(tool) {
            return Err(SetupError::DuplicateTool { agent: name, tool });
        }
    }
    Ok(())
}

fn is_identifier(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
