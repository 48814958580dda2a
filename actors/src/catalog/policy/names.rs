//! Matches tools against the entries of a rule, which may be names, aliases, globs or groups.

use serde::Deserialize;
use wildmatch::WildMatch;

/// OpenClaw's tool groups, with Broodline's own tools added. Tools that only OpenClaw has are listed too, so
/// that its rules can be reused.
const GROUPS: [(&str, &[&str]); 12] = [
    ("group:fs", &["read", "write", "edit", "apply_patch", "find", "grep"]),
    ("group:runtime", &["exec", "process", "code_execution"]),
    ("group:web", &["web_search", "web_fetch", "x_search"]),
    ("group:memory", &["memory_search", "memory_get"]),
    (
        "group:sessions",
        &[
            "sessions_list",
            "sessions_history",
            "sessions_send",
            "sessions_spawn",
            "sessions_yield",
            "subagents",
            "workflow",
            "session_status",
            "ask",
            "wait",
        ],
    ),
    ("group:ui", &["browser", "canvas"]),
    ("group:messaging", &["message"]),
    ("group:automation", &["cron", "gateway"]),
    ("group:nodes", &["nodes"]),
    ("group:agents", &["agents_list", "update_plan"]),
    ("group:media", &["image", "image_generate", "music_generate", "video_generate", "tts"]),
    (
        "group:openclaw",
        &[
            "group:web",
            "group:memory",
            "group:sessions",
            "group:ui",
            "group:messaging",
            "group:automation",
            "group:nodes",
            "group:agents",
            "group:media",
            "code_execution",
        ],
    ),
];
const UNGROUPED: [&str; 2] = ["pdf", "whatsapp_login"];

/// A ready-made list of tools to allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Profile {
    /// Allows only `session_status`.
    Minimal,
    /// Also allows `message`, and listing, reading and messaging sessions.
    Messaging,
    /// Allows files, commands, the web, memory, sessions, `cron` and images.
    Coding,
    /// Allows every tool.
    Full,
}

crate::types::display_as_stored!(Profile);

impl Profile {
    pub(super) fn has(self, tool: &str) -> bool {
        let list: &[&str] = match self {
            Self::Minimal => &["session_status"],
            Self::Messaging => {
                &["session_status", "message", "sessions_list", "sessions_history", "sessions_send"]
            }
            Self::Coding => &[
                "group:fs",
                "group:runtime",
                "group:web",
                "group:memory",
                "group:sessions",
                "cron",
                "update_plan",
                "image",
                "*_generate",
            ],
            Self::Full => &["*"],
        };
        list.iter().any(|pattern| covers(pattern, tool))
    }
}

/// Whether a pattern matches the tool. `write` also matches `apply_patch`, because a patch writes files.
pub(crate) fn covers(pattern: &str, tool: &str) -> bool {
    let pattern = pattern.trim().to_lowercase();
    if let Some((_, members)) = GROUPS.iter().find(|(group, _)| *group == pattern) {
        return members.iter().any(|member| covers(member, tool));
    }
    matches!((pattern.as_str(), tool), ("bash", "exec") | ("write", "apply_patch"))
        || WildMatch::new_case_insensitive(&pattern).matches(tool)
}

/// The groups, and the tools that a list may name whether or not this supervisor has them.
pub(super) fn standard() -> impl Iterator<Item = &'static str> {
    let members = GROUPS.iter().flat_map(|(_, members)| *members).filter(|name| !name.starts_with("group:"));
    members.copied().chain(UNGROUPED).chain(GROUPS.map(|(group, _)| group))
}
