//! Translating the tool policy, which is never widened. Where settings overlap, all of them apply.

use std::collections::BTreeMap;

use broodline::{Profile, ToolRule};
use serde_json::Value;

use super::agents::{Agent, Agents};
use super::approvals;
use super::providers::{NO_PROVIDER, Providers};
use super::toml_output::TomlOutput;
use crate::import::error::Error;
use crate::import::report::Report;
use crate::import::source::document::Node;
use crate::import::source::json::Fields;
use crate::import::source::state_dir::StateDir;

const PROFILES: [(&str, Profile); 4] = [
    ("minimal", Profile::Minimal),
    ("messaging", Profile::Messaging),
    ("coding", Profile::Coding),
    ("full", Profile::Full),
];
/// A sandboxed session has these tools unless a list says otherwise.
const SANDBOX_TOOLS: [&str; 5] = ["group:fs", "exec", "process", "image", "group:sessions"];
const WRITING_TOOLS: [&str; 4] = ["write", "edit", "exec", "process"];
const READING_TOOLS: [&str; 3] = ["read", "pdf", "image"];

#[derive(Clone, Default)]
struct ToolLists {
    profile: Option<Profile>,
    also_allow: Vec<String>,
    allow: Vec<String>,
    deny: Vec<String>,
}

struct Policy<'a> {
    tables: BTreeMap<Vec<String>, ToolLists>,
    providers: &'a Providers,
    report: &'a mut Report,
}

pub(crate) fn read(
    top: &Node<'_>,
    agents: &Agents<'_>,
    providers: &Providers,
    source: &StateDir,
    output: &mut TomlOutput,
    report: &mut Report,
) -> Result<(), Error> {
    let tools = top.get("tools");
    let mut policy = Policy { tables: BTreeMap::new(), providers, report };
    let common = policy.lists(&tools);
    policy.read_table(&["tools"], &tools, common.clone());
    if source.has_database() {
        policy.deny(&["tools", "subagents"], &["message"]);
    }
    let forbidden = approvals::read(top, agents, &source.approvals()?, output, policy.report);
    let is_memory_off = top.get("memory.search.enabled").flag() == Some(false);
    let mut is_offline = false;
    for agent in &agents.all {
        let path = ["agents", &agent.name, "tools"];
        let node = agent.own.get("tools");
        let mut own = policy.lists(&node);
        // An agent's `alsoAllow` takes the place of the common one.
        if node.get("alsoAllow").exists() {
            own.profile = own.profile.or(common.profile);
        }
        if own.profile.is_some()
            && standard_tools().any(|tool| own.keeps(tool) && !common.profile_keeps(tool))
        {
            policy.report.remark(format!("The profile in [tools] holds for the agent {} too.", agent.name));
        }
        policy.read_table(&path, &node, own);
        if forbidden.contains(&agent.name) {
            policy.deny(&path, &["exec", "process"]);
        }
        if is_memory_off || agent.get("memorySearch.enabled").flag() == Some(false) {
            policy.deny(&path, &["group:memory"]);
        }
        is_offline |= policy.confine(agent, &tools);
    }
    output.table(&[]).set("visibility", visibility(&tools));
    output.table(&["sandbox"]).set("network", is_offline.then_some("none"));
    for (path, lists) in policy.tables {
        let ToolLists { profile, also_allow, allow, deny } = lists.with_implied_denials();
        let table = output.table(&path.iter().map(String::as_str).collect::<Vec<_>>());
        table.set("profile", profile.map(|profile| profile.to_string()));
        table.list("also_allow", also_allow).list("allow", allow).list("deny", deny);
    }
    Ok(())
}

impl Policy<'_> {
    fn read_table(&mut self, path: &[&str], node: &Node<'_>, lists: ToolLists) {
        self.narrow(path, lists);
        for scoped in node.get("byProvider").members() {
            let name = match scoped.name() {
                model if model.contains('/') => self.providers.find(model),
                provider => self.providers.provider(provider),
            };
            let lists = self.lists(&scoped);
            match name {
                Some(name) => self.narrow(&[path, &["providers", &name]].concat(), lists),
                None => self.report.skip(scoped, NO_PROVIDER),
            }
        }
        let lists = self.lists(&node.get("subagents.tools"));
        self.narrow(&[path, &["subagents"]].concat(), lists);
        let switches = [
            ("web.fetch.enabled", "web_fetch"),
            ("web.search.enabled", "web_search"),
            ("exec.applyPatch.enabled", "apply_patch"),
        ];
        for (_, tool) in switches.into_iter().filter(|(switch, _)| node.get(switch).flag() == Some(false)) {
            self.deny(path, &[tool]);
        }
        // File tools never leave the workspace here.
        node.get("fs.workspaceOnly").flag();
    }

    /// Limits all of an agent's sessions to what its sandboxed ones had. Returns whether their commands had no network.
    fn confine(&mut self, agent: &Agent<'_>, tools: &Node<'_>) -> bool {
        let name = &agent.name;
        let path = ["agents", name, "tools"];
        if agent.get("sandbox.mode").choice(&["off", "non-main", "all"]).is_none_or(|mode| mode == "off") {
            return false;
        }
        let nodes = [tools.get("sandbox.tools"), agent.own.get("tools.sandbox.tools")];
        let all = nodes.map(|node| self.lists(&node));
        if all.iter().all(|lists| lists.allow.is_empty()) {
            let allow = SANDBOX_TOOLS.map(Into::into).into();
            self.narrow(&path, ToolLists { allow, ..ToolLists::default() });
        }
        for lists in all {
            self.narrow(&path, lists);
        }
        self.report
            .remark(format!("Every session of {name} has only the tools that its sandboxed ones had."));
        // A sandbox here always has the workspace, and may write there.
        let (lost, lacked) = match agent.get("sandbox.workspaceAccess").choice(&["none", "ro", "rw"]) {
            Some("rw") => {
                return agent.get("sandbox.docker.network").text().is_none_or(|name| name == "none");
            }
            Some("ro") => (WRITING_TOOLS.into(), "change"),
            _ => ([&WRITING_TOOLS[..], &READING_TOOLS].concat(), "reach"),
        };
        self.deny(&path, &lost);
        let lost = lost.join(", ");
        self.report
            .remark(format!("The sandbox of {name} could not {lacked} the workspace, so it lacks {lost}."));
        false
    }

    fn lists(&mut self, node: &Node<'_>) -> ToolLists {
        let word = node.get("profile").choice(&PROFILES.map(|(word, _)| word));
        let profile = PROFILES.into_iter().find(|(name, _)| Some(*name) == word).map(|(_, profile)| profile);
        let [(also_allow, _), (allow, has_lost), (mut deny, _)] =
            ["alsoAllow", "allow", "deny"].map(|name| self.entries(&node.get(name), name == "deny"));
        // An empty list would allow all.
        if allow.is_empty() && has_lost {
            self.report.remark(format!("{node}.allow names no tool that is here, so it leaves none."));
            deny = vec!["*".into()];
        }
        ToolLists { profile, also_allow, allow, deny }
    }

    /// Returns the entries that name something in Broodline, and whether there were others.
    fn entries(&mut self, node: &Node<'_>, is_denial: bool) -> (Vec<String>, bool) {
        let given = node.names().unwrap_or_default();
        let given =
            given.iter().flat_map(|names| names.split([',', ';', ' '])).filter(|name| !name.is_empty());
        let entries = given.map(|name| translate_tool_name(name, is_denial));
        // Here `?` would be a wildcard.
        let (known, unknown): (Vec<_>, Vec<_>) = entries.partition(|entry| {
            !entry.contains('?') && ToolRule::new("").deny([entry]).unmatched(&[]).is_none()
        });
        for entry in &unknown {
            self.report.skip(format!("`{entry}` in {node}"), "there is no such tool here");
        }
        (known, !unknown.is_empty())
    }

    fn deny(&mut self, path: &[&str], tools: &[&str]) {
        let deny = tools.iter().map(|tool| (*tool).into()).collect();
        self.narrow(path, ToolLists { deny, ..ToolLists::default() });
    }

    /// A table has one profile and one `allow`, so what a second would leave out is denied by name.
    fn narrow(&mut self, path: &[&str], more: ToolLists) {
        let lists = self.tables.entry(path.iter().map(|key| (*key).into()).collect()).or_default();
        if lists.profile.is_none() && more.profile.is_some() {
            lists.profile = more.profile;
            lists.also_allow.clone_from(&more.also_allow);
        }
        if lists.allow.is_empty() {
            lists.allow.clone_from(&more.allow);
        }
        for entry in &more.deny {
            if !lists.deny.contains(entry) {
                lists.deny.push(entry.clone());
            }
        }
        for tool in standard_tools().filter(|tool| !more.keeps(tool)) {
            lists.remove(tool);
        }
    }
}

impl ToolLists {
    fn keeps(&self, tool: &str) -> bool {
        self.profile_keeps(tool) && ToolRule::new("").allow(&self.allow).deny(&self.deny).keeps(tool)
    }

    fn profile_keeps(&self, tool: &str) -> bool {
        self.profile
            .is_none_or(|profile| ToolRule::new("").profile(profile).also_allow(&self.also_allow).keeps(tool))
    }

    fn remove(&mut self, tool: &str) {
        if self.keeps(tool) {
            self.deny.push(tool.into());
        }
    }

    /// Also denies the tools that the same entries deny in OpenClaw, and those that could replace a denied one.
    fn with_implied_denials(mut self) -> Self {
        if !self.keeps("read") {
            self.remove("find");
            self.remove("grep");
        }
        if self.deny.iter().any(|entry| entry == "group:openclaw" || entry == "group:media") {
            self.remove("pdf");
        }
        self
    }
}

fn translate_tool_name(given: &str, is_denial: bool) -> String {
    match given.to_lowercase().replace('-', "_").as_str() {
        "automations" => "cron",
        "view_image" => "image",
        "ask_user" => "ask",
        "ls" if is_denial => "find",
        name => name,
    }
    .into()
}

/// Returns the tools that one session may have, if its entry narrows its agent's.
pub(crate) fn tools_of(entry: &Value) -> Option<Vec<String>> {
    let names = |path, is_denial| {
        let names = entry.items(path).iter().filter_map(Value::as_str);
        names.map(|name| translate_tool_name(name, is_denial)).collect()
    };
    let mut lists = ToolLists {
        allow: names("inheritedToolAllow", false),
        deny: names("inheritedToolDeny", true),
        ..ToolLists::default()
    };
    if approvals::is_restricted(entry) {
        lists.deny.extend(["exec", "process"].map(Into::into));
    }
    if entry.word("subagentRole") == "leaf" {
        lists.deny.push("sessions_spawn".into());
    }
    let lists = lists.with_implied_denials();
    let kept: Vec<_> = standard_tools().filter(|tool| lists.keeps(tool)).map(Into::into).collect();
    (kept.len() < standard_tools().count()).then_some(kept)
}

fn standard_tools() -> impl Iterator<Item = &'static str> {
    ToolRule::standard_names().filter(|name| !name.starts_with("group:"))
}

/// In OpenClaw, seeing another agent's sessions also needs `agentToAgent`.
fn visibility(tools: &Node<'_>) -> Option<&'static str> {
    let across = tools.get("agentToAgent");
    let is_for_all = across.get("allow").names().is_none_or(|names| names.iter().any(|name| name == "*"));
    let is_open = across.get("enabled").flag() == Some(true) && is_for_all;
    let given = tools.get("sessions.visibility").choice(&["self", "tree", "agent", "all"])?;
    Some(if given == "all" && !is_open { "agent" } else { given })
}
