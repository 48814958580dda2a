//! Which commands need approval. `[exec]` is for all agents, so it takes the strictest of theirs.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Report;
use super::agents::Roster;
use super::document::Node;
use super::json::{Fields, member};
use super::sheet::Sheet;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Care {
    Free,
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

impl Care {
    /// A word that is unknown is taken for a strict one.
    fn of(setting: &str, word: &str) -> Self {
        match (setting, word) {
            (_, "deny") | ("host", "node") => Self::Forbidden,
            (_, "" | "full" | "off") | ("host", _) => Self::Free,
            (_, "allowlist" | "on-miss" | "ask" | "auto") => Self::OnMiss,
            _ => Self::Always,
        }
    }
}

/// Whether a session's entry asks for more care than `[exec]`, which is for all sessions, may take.
pub(super) fn is_restricted(entry: &Value) -> bool {
    SETTINGS.iter().any(|(setting, _)| Care::of(setting, &entry.word(&format!("exec{setting}"))) > Care::Free)
}

/// Gives the agents that may run no command on this machine.
pub(super) fn read(
    top: &Node<'_>,
    roster: &Roster<'_>,
    approvals: &Value,
    sheet: &mut Sheet,
    report: &mut Report,
) -> BTreeSet<String> {
    let (mut forbidden, mut strictest) = (BTreeSet::new(), Care::Free);
    let (mut common, mut listed) = (None::<BTreeSet<_>>, BTreeSet::new());
    for agent in &roster.all {
        let entry = |name| member(approvals.at("agents"), name).map(|(_, entry)| entry);
        let old_name = entry("default").filter(|_| agent.id == roster.default.id);
        let filed = [Some(approvals.at("defaults")), entry("*"), entry(&agent.id), old_name];
        let (filed, mut care) = (filed.into_iter().flatten(), Care::Free);
        for (setting, words) in SETTINGS {
            for node in [top, &agent.own].map(|node| node.get("tools.exec").get(setting)) {
                care = care.max(Care::of(setting, node.choice(words).unwrap_or_default()));
            }
            care = filed.clone().map(|entry| Care::of(setting, &entry.word(setting))).fold(care, Care::max);
        }
        let entries: Vec<_> = filed.flat_map(|entry| entry.items("allowlist")).collect();
        if care == Care::Forbidden {
            forbidden.insert(agent.name.clone());
        } else if care > Care::Free {
            listed.extend(entries.iter().filter_map(|entry| pattern(entry)));
            let own: BTreeSet<_> = entries.into_iter().filter_map(program).collect();
            common = Some(common.map_or(own.clone(), |common| &common & &own));
            strictest = strictest.max(care);
        }
    }
    if let Some(allow) = common {
        for lost in listed.difference(&allow) {
            let why =
                "only a program's exact path that every agent's allowlist has comes over; see [exec] allow";
            report.leave(format!("the allowed command {lost}"), why);
        }
        let (ask, which) = match strictest {
            Care::Always => ("always", "each command"),
            _ => ("on-miss", "each command that is not in [exec] allow"),
        };
        report.remark(format!("You are asked about {which}, whichever agent runs it."));
        sheet.table(&["exec"]).set("ask", ask).list("allow", allow.into_iter().collect());
    }
    forbidden
}

fn pattern(entry: &Value) -> Option<&str> {
    entry.as_str().or(entry.text("pattern"))
}

/// Any other entry would match more here than it did there.
fn program(entry: &Value) -> Option<&str> {
    let is_exact = |path: &&str| {
        path.starts_with('/') && !path.contains(|c: char| c.is_whitespace() || "*?".contains(c))
    };
    pattern(entry).filter(is_exact).filter(|_| entry.at("argPattern").is_null())
}
