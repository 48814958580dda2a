//! OpenClaw's agents, and their tables.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use broodline::Thinking;
use broodline::config::MAIN_AGENT;

use super::document::Node;
use super::folders::Folders;
use super::home::agent_name;
use super::keys::Keys;
use super::providers::Providers;
use super::sheet::{Sheet, Table};
use super::{Fault, Report};

#[derive(Clone)]
pub(super) struct Agent<'a> {
    pub(super) name: String,
    /// The name of its entry, which is another's where it has none.
    pub(super) id: String,
    pub(super) own: Node<'a>,
    shared: Node<'a>,
}

pub(super) struct Roster<'a> {
    pub(super) all: Vec<Agent<'a>>,
    pub(super) default: Agent<'a>,
}

/// What an agent's sessions and jobs go on with.
pub(super) struct Defaults {
    pub(super) model: Option<String>,
    pub(super) thinking: Option<Thinking>,
    pub(super) workspace: Option<PathBuf>,
}

impl<'a> Agent<'a> {
    /// Its own setting, or else that of all agents.
    pub(super) fn get(&self, path: &str) -> Node<'a> {
        self.own.get(path).or(self.shared.get(path))
    }
}

impl<'a> Roster<'a> {
    /// `main`, and an agent that only has sessions, take after the default agent, so neither has more rights than it.
    pub(super) fn read(top: &Node<'a>, with_sessions: BTreeSet<String>, report: &mut Report) -> Self {
        let shared = top.get("agents.defaults");
        let agent = |name: String, own| Agent { id: name.clone(), name, own, shared: shared.clone() };
        let (mut all, mut marked) = (Vec::<Agent<'_>>::new(), None);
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
            .unwrap_or_else(|| agent(MAIN_AGENT.into(), top.nothing()));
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

    pub(super) fn describe(
        &self,
        providers: &Providers,
        keys: &Keys<'_>,
        folders: &mut Folders<'_>,
        sheet: &mut Sheet,
        report: &mut Report,
    ) -> Result<BTreeMap<String, Defaults>, Fault> {
        let workspace = folders.workspace(self.default.get("workspace").text(), "workspace", report)?;
        let common = choices(&self.default.shared, providers, sheet.table(&[]), report);
        sheet.table(&[]).set("workspace", workspace.as_ref().map(|folder| folder.written.clone()));

        let mut defaults = BTreeMap::new();
        for agent in &self.all {
            let table = sheet.table(&["agents", &agent.name]);
            table.set("description", agent.own.get("description").or(agent.own.get("name")).text());
            let (model, thinking) = choices(&agent.own, providers, table, report);
            table.set("prefer_key", keys.preferred.get(&agent.name).cloned());
            table.set("spawns", (self.all.len() > 1).then(|| self.spawnable(agent)));
            let mut own = None;
            if agent.id != self.default.id {
                let (given, usual) = (agent.own.get("workspace").text(), format!("workspace-{}", agent.id));
                // With a common workspace, a later OpenClaw keeps each agent's within that.
                let within =
                    agent.shared.get("workspace").text().map(|common| format!("{common}/{}", agent.id));
                let given =
                    given.or(within.filter(|within| folders.exists(within) && !folders.exists(&usual)));
                own = folders.workspace(given, &usual, report)?.filter(|own| Some(own) != workspace.as_ref());
            }
            if let Some(own) = &own {
                table.set("workspace", own.written.clone()).set("folder", own.written.clone());
            }
            let (model, thinking) = (model.or(common.0.clone()), thinking.or(common.1));
            let workspace = own.or(workspace.clone()).map(|folder| folder.path);
            defaults.insert(agent.name.clone(), Defaults { model, thinking, workspace });
        }
        Ok(defaults)
    }

    /// Where nothing is said, OpenClaw lets an agent spawn only its like, and Broodline any.
    fn spawnable(&self, agent: &Agent<'_>) -> Vec<String> {
        let listed = agent.get("subagents.allowAgents").names().unwrap_or_default();
        let is_listed = |name: &str| listed.iter().any(|id| id == "*" || agent_name(id) == name);
        let must_name = agent.get("subagents.requireAgentId").flag() == Some(true) && !listed.is_empty();
        let names = self.all.iter().map(|other| other.name.clone());
        names.filter(|name| is_listed(name) || (*name == agent.name && !must_name)).collect()
    }
}

/// Sets the keys that the top of a config and an agent's table share.
fn choices(
    node: &Node<'_>,
    providers: &Providers,
    table: &mut Table,
    report: &mut Report,
) -> (Option<String>, Option<Thinking>) {
    let (model, fallbacks) = providers.chain(&node.get("model"), report);
    let (for_children, others) = providers.chain(&node.get("subagents.model"), report);
    if others.is_some_and(|others| !others.is_empty()) {
        report.leave(format!("{node}.subagents.model.fallbacks"), "a subagent has its agent's fallbacks");
    }
    let level = node.get("thinkingDefault");
    let thinking = level.text().and_then(|text| {
        text.parse()
            .inspect_err(|_| report.leave(&level, "there is no such level here; the provider chooses"))
            .ok()
    });
    table.set("model", model.clone()).set("fallbacks", fallbacks).set("subagent_model", for_children);
    table.set("thinking", thinking.as_ref().map(Thinking::to_string));
    (model, thinking)
}
