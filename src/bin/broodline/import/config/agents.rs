//! Translating OpenClaw's agents into `[agents]` tables.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use broodline::Thinking;
use broodline::config::MAIN_AGENT;

use super::keys::Keys;
use super::providers::Providers;
use super::toml_output::{Table, TomlOutput};
use super::workspaces::Workspaces;
use crate::import::error::Error;
use crate::import::names::agent_name;
use crate::import::report::Report;
use crate::import::source::document::Node;

#[derive(Clone)]
pub(crate) struct Agent<'a> {
    pub(crate) name: String,
    /// The id of its entry in the config. An agent without an entry has the default agent's.
    pub(crate) id: String,
    pub(crate) own: Node<'a>,
    shared: Node<'a>,
}

pub(crate) struct Agents<'a> {
    pub(crate) all: Vec<Agent<'a>>,
    pub(crate) default: Agent<'a>,
}

/// The options with which an agent's sessions and jobs continue.
pub(crate) struct Defaults {
    pub(crate) model: Option<String>,
    pub(crate) thinking: Option<Thinking>,
    pub(crate) workspace: Option<PathBuf>,
}

impl<'a> Agent<'a> {
    /// Returns its own setting, or else the one that all agents share.
    pub(crate) fn get(&self, path: &str) -> Node<'a> {
        self.own.get(path).or(self.shared.get(path))
    }
}

impl<'a> Agents<'a> {
    /// `main`, and an agent that only has sessions, inherit from the default agent, so neither gains privileges.
    pub(crate) fn read(top: &Node<'a>, with_sessions: BTreeSet<String>, report: &mut Report) -> Self {
        let shared = top.get("agents.defaults");
        let agent = |name: String, own| Agent { id: name.clone(), name, own, shared: shared.clone() };
        let mut all = Vec::<Agent<'_>>::new();
        let mut marked = None;
        for own in ["agents.entries", "agents.list"].into_iter().flat_map(|path| top.get(path).members()) {
            let name = agent_name(&own.get("id").text().unwrap_or(own.name().into()));
            if all.iter().any(|other| other.name == name) {
                own.refuse("an agent whose id no other has");
            } else {
                let agent = agent(name, own);
                marked = marked.or((agent.own.get("default").flag() == Some(true)).then(|| agent.clone()));
                all.push(agent);
            }
        }
        let has_list = !all.is_empty();
        let default = marked
            .or_else(|| all.iter().find(|agent| agent.name == MAIN_AGENT).or(all.first()).cloned())
            .unwrap_or_else(|| agent(MAIN_AGENT.into(), top.absent()));
        for name in [MAIN_AGENT.into()].into_iter().chain(with_sessions) {
            if all.iter().all(|agent| agent.name != name) {
                if has_list {
                    report
                        .remark(format!("The agent {name} has no entry, and takes after {}.", default.name));
                }
                all.push(Agent { name, ..default.clone() });
            }
        }
        Self { all, default }
    }

    pub(crate) fn write(
        &self,
        providers: &Providers,
        keys: &Keys<'_>,
        workspaces: &mut Workspaces<'_>,
        output: &mut TomlOutput,
        report: &mut Report,
    ) -> Result<BTreeMap<String, Defaults>, Error> {
        let workspace = workspaces.workspace(self.default.get("workspace").text(), "workspace", report)?;
        let (common_model, common_thinking) =
            write_model_options(&self.default.shared, providers, output.table(&[]), report);
        output.table(&[]).set("workspace", workspace.as_ref().map(|directory| directory.in_config.clone()));

        let mut defaults = BTreeMap::new();
        for agent in &self.all {
            let table = output.table(&["agents", &agent.name]);
            table.set("description", agent.own.get("description").or(agent.own.get("name")).text());
            let (model, thinking) = write_model_options(&agent.own, providers, table, report);
            table.set("prefer_key", keys.preferred_by(&agent.name));
            table.set("spawns", (self.all.len() > 1).then(|| self.spawnable(agent)));
            let mut own = None;
            if agent.id != self.default.id {
                let given = agent.own.get("workspace").text();
                let default_name = format!("workspace-{}", agent.id);
                // With a common workspace, newer versions of OpenClaw keep each agent's inside it.
                let within =
                    agent.shared.get("workspace").text().map(|common| format!("{common}/{}", agent.id));
                let given = given
                    .or(within
                        .filter(|within| workspaces.exists(within) && !workspaces.exists(&default_name)));
                own = workspaces
                    .workspace(given, &default_name, report)?
                    .filter(|own| Some(own) != workspace.as_ref());
            }
            if let Some(own) = &own {
                table.set("workspace", own.in_config.clone()).set("folder", own.in_config.clone());
            }
            let model = model.or(common_model.clone());
            let thinking = thinking.or(common_thinking);
            let workspace = own.or(workspace.clone()).map(|directory| directory.path);
            defaults.insert(agent.name.clone(), Defaults { model, thinking, workspace });
        }
        Ok(defaults)
    }

    /// By default OpenClaw lets an agent spawn only itself, and Broodline lets it spawn any, so the list is always
    /// written.
    fn spawnable(&self, agent: &Agent<'_>) -> Vec<String> {
        let listed = agent.get("subagents.allowAgents").names().unwrap_or_default();
        let is_listed = |name: &str| listed.iter().any(|id| id == "*" || agent_name(id) == name);
        let must_name = agent.get("subagents.requireAgentId").flag() == Some(true) && !listed.is_empty();
        let names = self.all.iter().map(|other| other.name.clone());
        names.filter(|name| is_listed(name) || (*name == agent.name && !must_name)).collect()
    }
}

/// Sets the keys that the top of a config and an agent's table share.
fn write_model_options(
    node: &Node<'_>,
    providers: &Providers,
    table: &mut Table,
    report: &mut Report,
) -> (Option<String>, Option<Thinking>) {
    let (model, fallbacks) = providers.chain(&node.get("model"), report);
    let (for_children, others) = providers.chain(&node.get("subagents.model"), report);
    if others.is_some_and(|others| !others.is_empty()) {
        report.skip(format!("{node}.subagents.model.fallbacks"), "a subagent has its agent's fallbacks");
    }
    let level = node.get("thinkingDefault");
    let thinking = level.text().and_then(|text| {
        text.parse()
            .inspect_err(|_| report.skip(&level, "there is no such level here; the provider chooses"))
            .ok()
    });
    table.set("model", model.clone()).set("fallbacks", fallbacks).set("subagent_model", for_children);
    table.set("thinking", thinking.as_ref().map(Thinking::to_string));
    (model, thinking)
}
