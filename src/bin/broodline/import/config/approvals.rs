//! Translating which commands need approval. `[exec]` is for all agents, so it takes the strictest of theirs.

use std::collections::BTreeSet;

use serde_json::Value;

use super::agents::Agents;
use super::toml_output::TomlOutput;
use crate::import::report::Report;
use crate::import::source::document::Node;
use crate::import::source::json::{Fields, member};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ApprovalLevel {
    Never,
    OnMiss,
    Always,
    Forbidden,
}

const SETTINGS: [(&str, &[&str]); 4] = [
    ("security", &["deny", "allowlist", "full"]),
    ("ask", &["off", "on-miss", "always"]),
    ("mode", &["deny", "allowlist", "ask", "auto", "full"]),
    ("host", &["auto", "sandbox", "gateway", "node"]),
];

impl ApprovalLevel {
    /// An unknown word is treated as strict.
    fn of(setting: &str, word: &str) -> Self {
        match (setting, word) {
            (_, "deny") | ("host", "node") => Self::Forbidden,
            (_, "" | "full" | "off") | ("host", _) => Self::Never,
            (_, "allowlist" | "on-miss" | "ask" | "auto") => Self::OnMiss,
            _ => Self::Always,
        }
    }
}

/// Whether a session's entry restricts commands. That cannot be translated, as `[exec]` applies to all sessions.
pub(crate) fn is_restricted(entry: &Value) -> bool {
    SETTINGS.iter().any(|(setting, _)| {
        ApprovalLevel::of(setting, &entry.word(&format!("exec{setting}"))) > ApprovalLevel::Never
    })
}

/// Returns the agents that may run no command on this machine.
pub(crate) fn read(
    top: &Node<'_>,
    agents: &Agents<'_>,
    approvals: &Value,
    output: &mut TomlOutput,
    report: &mut Report,
) -> BTreeSet<String> {
    let mut forbidden = BTreeSet::new();
    let mut strictest = ApprovalLevel::Never;
    let mut common = None::<BTreeSet<_>>;
    let mut listed = BTreeSet::new();
    for agent in &agents.all {
        let entry = |name| member(approvals.at("agents"), name).map(|(_, entry)| entry);
        let old_name = entry("default").filter(|_| agent.id == agents.default.id);
        let applicable = [Some(approvals.at("defaults")), entry("*"), entry(&agent.id), old_name];
        let applicable = applicable.into_iter().flatten();
        let mut level = ApprovalLevel::Never;
        for (setting, words) in SETTINGS {
            for node in [top, &agent.own].map(|node| node.get("tools.exec").get(setting)) {
                level = level.max(ApprovalLevel::of(setting, node.choice(words).unwrap_or_default()));
            }
            for entry in applicable.clone() {
                level = level.max(ApprovalLevel::of(setting, &entry.word(setting)));
            }
        }
        let entries: Vec<_> = applicable.flat_map(|entry| entry.items("allowlist")).collect();
        if level == ApprovalLevel::Forbidden {
            forbidden.insert(agent.name.clone());
        } else if level > ApprovalLevel::Never {
            listed.extend(entries.iter().filter_map(|entry| pattern(entry)));
            let own: BTreeSet<_> = entries.into_iter().filter_map(program).collect();
            common = Some(common.map_or(own.clone(), |common| &common & &own));
            strictest = strictest.max(level);
        }
    }
    if let Some(allow) = common {
        for lost in listed.difference(&allow) {
            let reason =
                "only a program's exact path that every agent's allowlist has comes over; see [exec] allow";
            report.skip(format!("the allowed command {lost}"), reason);
        }
        let (ask, which) = match strictest {
            ApprovalLevel::Always => ("always", "each command"),
            _ => ("on-miss", "each command that is not in [exec] allow"),
        };
        report.remark(format!("You are asked about {which}, whichever agent runs it."));
        output.table(&["exec"]).set("ask", ask).list("allow", allow.into_iter().collect());
    }
    forbidden
}

fn pattern(entry: &Value) -> Option<&str> {
    entry.as_str().or(entry.text("pattern"))
}

/// Returns the program of an entry that is an exact path. Any other entry would match more here than in OpenClaw.
fn program(entry: &Value) -> Option<&str> {
    let is_exact = |path: &&str| {
        path.starts_with('/') && !path.contains(|c: char| c.is_whitespace() || "*?".contains(c))
    };
    pattern(entry).filter(is_exact).filter(|_| entry.at("argPattern").is_null())
}
