//! The rules that take tools away from a session.

use wildmatch::WildMatch;

/// No subagent has these, whatever the settings.
const DENIED_TO_SUBAGENTS: [&str; 8] = [
    "gateway",
    "agents_list",
    "whatsapp_login",
    "session_status",
    "cron",
    "memory_search",
    "memory_get",
    "sessions_send",
];

/// No leaf has these, whatever the settings.
const DENIED_TO_LEAVES: [&str; 5] =
    ["subagents", "sessions_list", "sessions_history", "sessions_spawn", "sessions_yield"];

/// An agent's own allow and deny lists.
#[derive(Clone, Debug, Default)]
pub(crate) struct Policy {
    /// A tool must match each of these lists.
    pub(crate) allow: Vec<Vec<String>>,
    pub(crate) deny: Vec<String>,
}

impl Policy {
    pub(crate) fn permits(&self, tool: &str) -> bool {
        let matches = |pattern: &String| WildMatch::new_case_insensitive(pattern).matches(tool);
        self.allow.iter().all(|list| list.is_empty() || list.iter().any(matches))
            && !self.deny.iter().any(matches)
    }
}

/// Why a session at this depth cannot have the tool, if one of the two fixed lists says so.
pub(crate) fn denied_by_depth(tool: &str, depth: u32, max_spawn_depth: u32) -> Option<String> {
    let listed = |list: &[&str]| list.iter().any(|name| name.eq_ignore_ascii_case(tool));
    if depth > 0 && listed(&DENIED_TO_SUBAGENTS) {
        Some("no subagent has it".into())
    } else if depth >= max_spawn_depth && listed(&DENIED_TO_LEAVES) {
        Some(format!("you are at depth {depth}, and max_spawn_depth is {max_spawn_depth}"))
    } else {
        None
    }
}
