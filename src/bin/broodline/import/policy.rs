//! The tool policy, which comes over as it was or narrower. Where settings overlap, all of them hold.

use std::collections::BTreeMap;

use broodline::{Profile, ToolRule};
use serde_json::Value;

use super::agents::{Agent, Roster};
use super::document::Node;
use super::home::Home;
use super::json::Fields;
use super::providers::{NO_PROVIDER, Providers};
use super::sheet::Sheet;
use super::{Fault, Report, commands};

const PROFILES: [(&str, Profile); 4] = [
    ("minimal", Profile::Minimal),
    ("messaging", Profile::Messaging),
    ("coding", Profile::Coding),
    ("full", Profile::Full),
];
/// What a sandboxed session has where no list says otherwise.
const SANDBOXED: [&str; 5] = ["group:fs", "exec", "process", "image", "group:sessions"];
const WRITERS: [&str; 4] = ["write", "edit", "exec", "process"];
const READERS: [&str; 3] = ["read", "pdf", "image"];

#[derive(Clone, Default)]
struct Lists {
    profile: Option<Profile>,
    also_allow: Vec<String>,
    allow: Vec<String>,
    deny: Vec<String>,
}

struct Policy<'a> {
    tables: BTreeMap<Vec<String>, Lists>,
    providers: &'a Providers,
    report: &'a mut Report,
}

pub(super) fn read(
    top: &Node<'_>,
    roster: &Roster<'_>,
    providers: &Providers,
    home: &Home,
    sheet: &mut Sheet,
    report: &mut Report,
) -> Result<(), Fault> {
    let (tools, mut policy) = (top.get("tools"), Policy { tables: BTreeMap::new(), providers, report });
    let common = policy.lists(&tools);
    policy.read_table(&["tools"], &tools, common.clone());
    if home.has_database() {
        policy.deny(&["tools", "subagents"], &["message"]);
    }
    let forbidden = commands::read(top, roster, &home.approvals()?, sheet, policy.report);
    let is_memory_off = top.get("memory.search.enabled").flag() == Some(false);
    let mut is_offline = false;
    for agent in &roster.all {
        let (path, node) = (["agents", &agent.name, "tools"], agent.own.get("tools"));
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
    sheet.table(&[]).set("visibility", visibility(&tools));
    sheet.table(&["sandbox"]).set("network", is_offline.then_some("none"));
    for (path, lists) in policy.tables {
        let Lists { profile, also_allow, allow, deny } = lists.closed();
        let table = sheet.table(&path.iter().map(String::as_str).collect::<Vec<_>>());
        table.set("profile", profile.map(|profile| profile.to_string()));
        table.list("also_allow", also_allow).list("allow", allow).list("deny", deny);
    }
    Ok(())
}

impl Policy<'_> {
    fn read_table(&mut self, path: &[&str], node: &Node<'_>, lists: Lists) {
        self.narrow(path, lists);
        for scoped in node.get("byProvider").members() {
            let name = match scoped.name() {
                model if model.contains('/') => self.providers.find(model),
                provider => self.providers.provider(provider),
            };
            let lists = self.lists(&scoped);
            match name {
                Some(name) => self.narrow(&[path, &["providers", &name]].concat(), lists),
                None => self.report.leave(scoped, NO_PROVIDER),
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

    /// Holds all of an agent to what its sandboxed sessions had, and says whether their commands had no network.
    fn confine(&mut self, agent: &Agent<'_>, tools: &Node<'_>) -> bool {
        let (name, path) = (&agent.name, ["agents", &agent.name, "tools"]);
        if agent.get("sandbox.mode").choice(&["off", "non-main", "all"]).is_none_or(|mode| mode == "off") {
            return false;
        }
        let nodes = [tools.get("sandbox.tools"), agent.own.get("tools.sandbox.tools")];
        let all = nodes.map(|node| self.lists(&node));
        if all.iter().all(|lists| lists.allow.is_empty()) {
            self.narrow(&path, Lists { allow: SANDBOXED.map(Into::into).into(), ..Lists::default() });
        }
        all.into_iter().for_each(|lists| self.narrow(&path, lists));
        self.report
            .remark(format!("Every session of {name} has only the tools that its sandboxed ones had."));
        // A sandbox here always has the workspace, and may write there.
        let (lost, lacked) = match agent.get("sandbox.workspaceAccess").choice(&["none", "ro", "rw"]) {
            Some("rw") => {
                return agent.get("sandbox.docker.network").text().is_none_or(|name| name == "none");
            }
            Some("ro") => (WRITERS.into(), "change"),
            _ => ([&WRITERS[..], &READERS].concat(), "reach"),
        };
        self.deny(&path, &lost);
        let lost = lost.join(", ");
        self.report
            .remark(format!("The sandbox of {name} could not {lacked} the workspace, so it lacks {lost}."));
        false
    }

    fn lists(&mut self, node: &Node<'_>) -> Lists {
        let word = node.get("profile").choice(&PROFILES.map(|(word, _)| word));
        let profile = PROFILES.into_iter().find(|(name, _)| Some(*name) == word).map(|(_, profile)| profile);
        let [(also_allow, _), (allow, has_lost), (mut deny, _)] =
            ["alsoAllow", "allow", "deny"].map(|name| self.entries(&node.get(name), name == "deny"));
        // An empty list would allow all.
        if allow.is_empty() && has_lost {
            self.report.remark(format!("{node}.allow names no tool that is here, so it leaves none."));
            deny = vec!["*".into()];
        }
        Lists { profile, also_allow, allow, deny }
    }

    /// Those that stand for something here, and whether there were others.
    fn entries(&mut self, node: &Node<'_>, is_denial: bool) -> (Vec<String>, bool) {
        let given = node.names().unwrap_or_default();
        let given =
            given.iter().flat_map(|names| names.split([',', ';', ' '])).filter(|name| !name.is_empty());
        let entries = given.map(|name| our_name(name, is_denial));
        // Here `?` would be a wildcard.
        let (known, unknown): (Vec<_>, Vec<_>) = entries.partition(|entry| {
            !entry.contains('?') && ToolRule::new("").deny([entry]).unmatched(&[]).is_none()
        });
        for entry in &unknown {
            self.report.leave(format!("`{entry}` in {node}"), "there is no such tool here");
        }
        (known, !unknown.is_empty())
    }

    fn deny(&mut self, path: &[&str], tools: &[&str]) {
        self.narrow(
            path,
            Lists { deny: tools.iter().map(|tool| (*tool).into()).collect(), ..Lists::default() },
        );
    }

    /// A table has one profile and one `allow`, so what a second would leave out is denied by name.
    fn narrow(&mut self, path: &[&str], more: Lists) {
        let lists = self.tables.entry(path.iter().map(|key| (*key).into()).collect()).or_default();
        if lists.profile.is_none() && more.profile.is_some() {
            (lists.profile, lists.also_allow) = (more.profile, more.also_allow.clone());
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

impl Lists {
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

    /// Without the tools that the same words would take away there, or that would do the work of one that they do.
    fn closed(mut self) -> Self {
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

fn our_name(given: &str, is_denial: bool) -> String {
    match given.to_lowercase().replace('-', "_").as_str() {
        "automations" => "cron",
        "view_image" => "image",
        "ask_user" => "ask",
        "ls" if is_denial => "find",
        name => name,
    }
    .into()
}

/// The most that one session may have, where its entry narrows what its agent has.
pub(super) fn tools_of(entry: &Value) -> Option<Vec<String>> {
    let names = |path, is_denial| {
        entry.items(path).iter().filter_map(Value::as_str).map(|name| our_name(name, is_denial)).collect()
    };
    let mut lists = Lists {
        allow: names("inheritedToolAllow", false),
        deny: names("inheritedToolDeny", true),
        ..Lists::default()
    };
    if commands::is_restricted(entry) {
        lists.deny.extend(["exec", "process"].map(Into::into));
    }
    if entry.word("subagentRole") == "leaf" {
        lists.deny.push("sessions_spawn".into());
    }
    let lists = lists.closed();
    let kept: Vec<_> = standard_tools().filter(|tool| lists.keeps(tool)).map(Into::into).collect();
    (kept.len() < standard_tools().count()).then_some(kept)
}

fn standard_tools() -> impl Iterator<Item = &'static str> {
    ToolRule::standard_names().filter(|name| !name.starts_with("group:"))
}

/// There, seeing another agent's sessions takes a second switch.
fn visibility(tools: &Node<'_>) -> Option<&'static str> {
    let across = tools.get("agentToAgent");
    let is_for_all = across.get("allow").names().is_none_or(|names| names.iter().any(|name| name == "*"));
    let is_open = across.get("enabled").flag() == Some(true) && is_for_all;
    let given = tools.get("sessions.visibility").choice(&["self", "tree", "agent", "all"])?;
    Some(if given == "all" && !is_open { "agent" } else { given })
}
