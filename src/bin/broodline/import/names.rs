//! Turning OpenClaw's ids and labels into names that Broodline accepts.

use broodline::config::MAIN_AGENT;
use broodline::limits::MAX_NAME_CHARS;

/// Normalises an agent's id as OpenClaw does, which also makes it a valid name here.
pub(super) fn agent_name(id: &str) -> String {
    let id = id.trim().to_lowercase();
    let words: Vec<_> = id.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).collect();
    let name: String = words.join("-").trim_matches('-').chars().take(64).collect();
    if name.is_empty() { MAIN_AGENT.into() } else { name }
}

pub(super) fn one_line(label: &str) -> String {
    label.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_NAME_CHARS).collect()
}
