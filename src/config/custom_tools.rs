//! `[custom_tools.NAME]`: a program as a tool.

use std::path::PathBuf;

use broodline::ToolDefinition;
use broodline::tools::{CommandTool, Workspace};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::Config;
use super::values::{Span, one_or_many};

const SCRIPTS: [&str; 8] = ["sh", "bash", "py", "js", "mjs", "ts", "rb", "pl"];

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

/// A program and its arguments, as a list or as one line that is split as a shell would. No shell runs it.
#[derive(Clone)]
pub(super) struct Program(Vec<String>);

impl<'de> Deserialize<'de> for Program {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let words = match toml::Value::deserialize(from)? {
            toml::Value::String(line) => {
                shlex::split(&line).filter(|words| !words.iter().any(|word| is_operator(word)))
            }
            list => list.try_into().ok(),
        };
        let fault = "expected a program and its arguments, such as [\"python3\", \"tool.py\"]; for a shell, [\"sh\", \"-c\", \"…\"]";
        words.filter(|words| !words.is_empty()).map(Self).ok_or_else(|| serde::de::Error::custom(fault))
    }
}

fn is_operator(word: &str) -> bool {
    word.starts_with(['|', '&', ';', '<', '>', '$']) || word.starts_with("2>") || word.ends_with(';')
}

impl Program {
    /// The file that it runs, if that is named by a path.
    fn script(&self, config: &Config) -> Option<(usize, PathBuf)> {
        let is_script = |(index, word): &(usize, &String)| match index {
            0 => word.contains('/'),
            _ => word.rsplit_once('.').is_some_and(|(_, extension)| SCRIPTS.contains(&extension)),
        };
        let named =
            self.0.iter().enumerate().filter(is_script).map(|(index, word)| (index, config.path(word)));
        named.take(2).filter(|(_, path)| path.is_file()).last()
    }

    /// It runs in a session's folder, and its script is found from the config's.
    pub(super) fn words(&self, config: &Config) -> Vec<String> {
        let mut words = self.0.clone();
        if words[0].contains('/') {
            words[0] = config.path(&words[0]).to_string_lossy().into();
        }
        self.script(config).inspect(|(index, path)| words[*index] = path.to_string_lossy().into());
        words
    }
}

impl Config {
    /// The files that the config has run. An agent that could change one could run anything.
    pub(super) fn scripts(&self) -> impl Iterator<Item = PathBuf> {
        self.custom_tools
            .values()
            .map(|tool| &tool.command)
            .filter_map(|program| Some(program.script(self)?.1))
    }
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
    let fault = match ToolDefinition::with_schema("", "", schema.clone()).check(&json!({})) {
        _ if schema["type"] != "object" => "expected a JSON Schema with type = \"object\"".into(),
        Err(fault) if fault.to_string().starts_with("the schema") => fault.to_string(),
        _ => return Ok(schema),
    };
    Err(serde::de::Error::custom(fault))
}
