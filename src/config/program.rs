//! A program that the config has run: a custom tool, a hook or an MCP server.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer};

use super::Config;

const SCRIPTS: [&str; 8] = ["sh", "bash", "py", "js", "mjs", "ts", "rb", "pl"];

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
    pub(super) fn with(&self, more: &[String]) -> Self {
        Self([self.0.as_slice(), more].concat())
    }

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

    /// Its script is found from the config's folder, wherever it runs.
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
        let servers = self.mcp.values().filter_map(super::McpTable::program);
        let programs = self
            .custom_tools
            .values()
            .map(|tool| &tool.command)
            .chain(self.hooks.iter().map(|hook| &hook.command))
            .cloned()
            .chain(servers);
        programs.filter_map(|program| Some(program.script(self)?.1))
    }
}

impl std::fmt::Display for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.join(" "))
    }
}
