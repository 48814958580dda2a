//! A program that the config has run: a custom tool, a hook or an MCP server.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer};

use super::Config;

const SCRIPTS: [&str; 12] = ["sh", "bash", "zsh", "py", "js", "cjs", "mjs", "ts", "rb", "pl", "php", "lua"];
const INTERPRETERS: [&str; 11] =
    ["sh", "bash", "zsh", "python", "node", "deno", "bun", "ruby", "perl", "php", "lua"];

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

    /// The words that name files which it runs, each with its file.
    fn named_scripts(&self, config: &Config) -> Vec<(usize, PathBuf)> {
        let is_interpreter = |word: &str| {
            let name = word.rsplit('/').next().unwrap_or(word);
            INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
        };
        let is_script = |(index, word): &(usize, &String)| match self.0[..*index]
            .iter()
            .rfind(|before| !before.starts_with('-'))
        {
            None => word.contains('/'),
            Some(before) => {
                is_interpreter(before)
                    || word.rsplit_once('.').is_some_and(|(_, extension)| SCRIPTS.contains(&extension))
            }
        };
        let named =
            self.0.iter().enumerate().filter(is_script).map(|(index, word)| (index, config.path(word)));
        named.filter(|(_, path)| path.is_file()).collect()
    }

    /// With those of a line for a shell.
    fn scripts(&self, config: &Config) -> Vec<PathBuf> {
        let lines = self.0.windows(2).filter(|pair| pair[0].starts_with('-') && pair[0].ends_with('c'));
        let inner =
            lines.flat_map(|pair| pair[1].split([';', '&', '|', '\n'])).filter_map(shlex::split).map(Self);
        inner
            .chain([self.clone()])
            .flat_map(|program| program.named_scripts(config))
            .map(|(_, path)| path)
            .collect()
    }

    /// Its scripts are found from the config's folder, wherever it runs.
    pub(super) fn words(&self, config: &Config) -> Vec<String> {
        let mut words = self.0.clone();
        let by_path = words[0].contains('/').then(|| (0, config.path(&words[0])));
        for (index, path) in self.named_scripts(config).into_iter().chain(by_path) {
            words[index] = path.to_string_lossy().into();
        }
        words
    }
}

impl Config {
    /// Those that run on this machine, outside the sandbox.
    fn trusted_programs(&self) -> impl Iterator<Item = Program> {
        let outside = self.outside_tables().flat_map(|table| &table.command);
        let servers = self.mcp.values().filter_map(super::McpTable::program);
        self.hooks.iter().map(|hook| &hook.command).chain(outside).cloned().chain(servers)
    }

    /// The files that the config has run. An agent that could change one could run anything.
    pub(super) fn scripts(&self) -> impl Iterator<Item = PathBuf> {
        let programs =
            self.custom_tools.values().map(|tool| tool.command.clone()).chain(self.trusted_programs());
        programs.flat_map(|program| program.scripts(self))
    }

    pub fn missing_programs(&self) -> impl Iterator<Item = String> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let names = self.trusted_programs().map(|program| program.words(self).remove(0));
        let missing =
            names.filter(move |name| !std::env::split_paths(&path).any(|folder| folder.join(name).is_file()));
        let is_script = |word: &&String| {
            word.rsplit_once('.').is_some_and(|(_, end)| SCRIPTS.contains(&end)) && !word.contains(' ')
        };
        let hooks =
            self.hooks.iter().flat_map(|hook| hook.command.0.iter().skip(1).take(1)).filter(is_script);
        let missing = missing.chain(hooks.filter(|script| !self.path(script).is_file()).cloned());
        missing.map(|name| format!("the config runs `{name}`, and there is no such program"))
    }
}

impl std::fmt::Display for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.join(" "))
    }
}
