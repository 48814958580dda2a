//! `[custom_tools.NAME]` and `[[hooks]]`: the tables that attach other programs.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::config::program::Program;
use crate::config::values::{ConfigDuration, Keyword, Names};
use crate::{HookPoint, ToolDefinition};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CustomToolTable {
    /// What the model is told about the tool.
    pub(crate) description: String,
    /// The program and its arguments.
    pub(crate) command: Program,
    /// A JSON Schema of the tool's arguments, as a table or as JSON in a string.
    #[serde(default = "no_parameters", deserialize_with = "parameters")]
    #[schemars(schema_with = "parameters_schema")]
    pub(crate) parameters: Value,
    /// How long a call may run.
    pub(crate) timeout: Option<ConfigDuration>,
    /// More environment variables for it to inherit.
    #[serde(default)]
    pub(crate) pass_env: Names,
    /// Whether a call may safely run twice.
    #[serde(default)]
    pub(crate) replay_safe: bool,
    /// Whether each call needs approval.
    #[serde(default)]
    pub(crate) ask: bool,
    /// With false it runs outside the sandbox, with all your rights.
    pub(crate) sandbox: Option<bool>,
}

fn no_parameters() -> Value {
    json!({"type": "object", "properties": {}})
}

fn parameters<'de, D: Deserializer<'de>>(from: D) -> Result<Value, D::Error> {
    let schema = match Value::deserialize(from)? {
        Value::String(text) => serde_json::from_str(&text).map_err(D::Error::custom)?,
        table => table,
    };
    if schema["type"] != "object" {
        return Err(D::Error::custom("expected a JSON Schema with type = \"object\""));
    }
    ToolDefinition::validate_schema(&schema).map_err(D::Error::custom)?;
    Ok(schema)
}

fn parameters_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": ["object", "string"]})
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct HookTable {
    /// The name that its refusals give it.
    pub(crate) name: Option<String>,
    /// The hook points at which it runs, such as before_tool_call.
    #[serde(deserialize_with = "hook_points")]
    #[schemars(with = "Names")]
    pub(crate) on: Vec<HookPoint>,
    /// The program and its arguments.
    pub(crate) command: Program,
    /// The only tools for which it runs.
    #[serde(default)]
    pub(crate) tools: Names,
    /// How long it may run.
    pub(crate) timeout: Option<ConfigDuration>,
    /// More environment variables for it to inherit.
    #[serde(default)]
    pub(crate) pass_env: Names,
}

fn hook_points<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<HookPoint>, D::Error> {
    let names = Names::deserialize(from)?;
    if names.is_empty() {
        return Err(D::Error::custom("expected at least one point, such as \"before_tool_call\""));
    }
    let point = |name: &String| Keyword::parse(&name.replace('-', "_")).map(|Keyword(point)| point);
    names.iter().map(point).collect::<Result<_, _>>().map_err(D::Error::custom)
}
