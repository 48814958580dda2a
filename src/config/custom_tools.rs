//! `[custom_tools.NAME]`: a program as a tool.

use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::Config;
use super::program::Program;
use super::values::{Span, one_or_many};
use crate::ToolDefinition;
use crate::tools::{CommandTool, Workspace};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CustomTool {
    description: String,
    pub(super) command: Program,
    #[serde(default = "no_parameters", deserialize_with = "schema")]
    parameters: Value,
    timeout: Option<Span>,
    #[serde(default, deserialize_with = "one_or_many")]
    pass_env: Vec<String>,
    #[serde(default)]
    replay_safe: bool,
    #[serde(default)]
    pub(super) ask: bool,
    pub(super) sandbox: Option<bool>,
}

impl CustomTool {
    pub(super) fn build(&self, name: &str, workspace: Workspace, config: &Config) -> CommandTool {
        let definition = ToolDefinition::with_schema(name, &self.description, self.parameters.clone());
        let tool =
            CommandTool::new(definition, workspace, self.command.words(config)).pass_env(&self.pass_env);
        let tool = self.timeout.and_then(Span::positive).into_iter().fold(tool, CommandTool::timeout);
        let tool = if self.replay_safe { tool.safe_to_replay() } else { tool };
        if self.ask { tool.ask() } else { tool }
    }
}

fn no_parameters() -> Value {
    json!({"type": "object", "properties": {}})
}

/// A table, or JSON in a string.
fn schema<'de, D: Deserializer<'de>>(from: D) -> Result<Value, D::Error> {
    let schema = match Value::deserialize(from)? {
        Value::String(text) => serde_json::from_str(&text).map_err(serde::de::Error::custom)?,
        table => table,
    };
    if schema["type"] != "object" {
        return Err(serde::de::Error::custom("expected a JSON Schema with type = \"object\""));
    }
    ToolDefinition::vet_schema(&schema).map(|()| schema).map_err(serde::de::Error::custom)
}
