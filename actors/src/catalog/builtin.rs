//! The names and parameters of the tools that the kernel runs itself.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{Catalog, Handler};
use crate::{Thinking, ToolDefinition};

const SPAWN: &str = "sessions_spawn";
const YIELD: &str = "sessions_yield";
const SUBAGENTS: &str = "subagents";
pub(crate) const NAMES: [&str; 3] = [SPAWN, YIELD, SUBAGENTS];

pub(super) fn tools(catalog: &Catalog) -> [(ToolDefinition, Handler); 3] {
    let mut spawn = String::from(
        "Start a subagent on a task. It works in parallel, and its result is sent to you when it ends.",
    );
    if catalog.agents.len() > 1 {
        spawn += &format!(" Agents: {}.", catalog.agents.keys().cloned().collect::<Vec<_>>().join(", "));
    }
    let until = json!({
        "type": "object",
        "properties": {"until": {"type": "string", "description": "\"all\" (default), \"any\", or a number of results"}},
    });
    let wait = "Wait for your subagents' results. It may follow the spawns in the same reply.";
    let control = "List, steer or kill your subagents. Do not poll: results are sent to you.";
    [
        (ToolDefinition::of::<SpawnArguments>(SPAWN, spawn), Handler::Spawn),
        (ToolDefinition::with_schema(YIELD, wait, until), Handler::Yield),
        (ToolDefinition::of::<SubagentsArguments>(SUBAGENTS, control), Handler::Subagents),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct SpawnArguments {
    /// All it needs to know: it cannot see this conversation
    pub(crate) task: String,
    /// A short name
    pub(crate) label: Option<String>,
    /// Default: your own
    pub(crate) agent_id: Option<String>,
    /// Default: the agent's
    pub(crate) model: Option<String>,
    #[serde(alias = "timeoutSeconds")]
    pub(crate) run_timeout_seconds: Option<f64>,
    #[schemars(skip)]
    pub(crate) thinking: Option<Thinking>,
    #[serde(rename = "mode")]
    #[schemars(skip)]
    _mode: Option<Mode>,
    #[serde(rename = "cleanup")]
    #[schemars(skip)]
    _cleanup: Option<Cleanup>,
}

/// Prompts written for OpenClaw spell out these two defaults. Any other value is refused by name.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Run,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Cleanup {
    Keep,
}

#[derive(Deserialize)]
pub(crate) struct YieldArguments {
    #[serde(default)]
    pub(crate) until: Until,
}

#[derive(Clone, Copy, Default)]
pub(crate) enum Until {
    #[default]
    All,
    Results(usize),
}

impl<'de> Deserialize<'de> for Until {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let word = match Value::deserialize(deserializer)? {
            Value::String(word) => word.to_lowercase(),
            other => other.to_string(),
        };
        match (word.as_str(), word.parse()) {
            ("all" | "null", _) => Ok(Self::All),
            ("any", _) => Ok(Self::Results(1)),
            (_, Ok(count @ 1..)) => Ok(Self::Results(count)),
            _ => Err(serde::de::Error::custom("expected \"all\", \"any\" or a whole number from 1")),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct SubagentsArguments {
    pub(crate) action: Action,
    /// An id or a label; for kill also "all"
    pub(crate) target: Option<String>,
    /// For steer: the new instruction, which aborts its current work
    pub(crate) message: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Action {
    List,
    Steer,
    Kill,
}
