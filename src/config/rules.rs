//! What a config allows, as a digest. A node runs a command's tree only under the rules that the command had.

use serde_json::{Map, Value};

/// A root has it if a command started its task. Where it is empty, whoever runs the tree has the say.
pub const RULES_SETTING: &str = "broodline.rules";

/// The digest is stored, so a table can join these only if no earlier release knew it.
const TABLES: [&str; 14] = [
    "agents",
    "browser",
    "check",
    "cron",
    "custom_tools",
    "exec",
    "hooks",
    "images",
    "limits",
    "mcp",
    "sandbox",
    "tools",
    "visibility",
    "web",
];

#[derive(Clone, PartialEq)]
pub struct Rules(pub String);

impl Rules {
    /// Comments, order and layout make no difference.
    pub(super) fn of(config: &str) -> Self {
        let mut tables: Map<String, Value> = toml::from_str(config).unwrap_or_default();
        tables.retain(|name, _| TABLES.contains(&name.as_str()));
        let mut tables = Value::Object(tables);
        tables.sort_all_objects();
        Self(sha1_smol::Sha1::from(tables.to_string()).hexdigest()[..16].into())
    }
}

impl Default for Rules {
    fn default() -> Self {
        Self::of("")
    }
}
