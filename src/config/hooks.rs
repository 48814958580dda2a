//! `[[hooks]]`.

use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer};

use super::Config;
use super::program::Program;
use super::values::{Span, one_or_many};
use crate::hooks::CommandHook;
use crate::{Builder, HookPoint};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HookTable {
    name: Option<String>,
    #[serde(deserialize_with = "points")]
    on: Vec<HookPoint>,
    pub(super) command: Program,
    #[serde(default, deserialize_with = "one_or_many")]
    pub(super) tools: Vec<String>,
    timeout: Option<Span>,
    #[serde(default, deserialize_with = "one_or_many")]
    pass_env: Vec<String>,
}

impl HookTable {
    fn build(&self, config: &Config) -> CommandHook {
        let words = self.command.words(config);
        let name = self.name.clone().unwrap_or_else(|| format!("{:.60}", self.command.to_string()));
        let hook = CommandHook::new(name, self.on.clone(), words).folder(config.source.folder());
        self.timeout
            .map(Span::or_endless)
            .into_iter()
            .fold(hook.tools(&self.tools).pass_env(&self.pass_env), CommandHook::timeout)
    }
}

fn points<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<HookPoint>, D::Error> {
    let point = |name: String| {
        HookPoint::deserialize(name.trim().to_lowercase().replace('-', "_").into_deserializer())
    };
    let points: Vec<_> = one_or_many(from)?.into_iter().map(point).collect::<Result<_, D::Error>>()?;
    if points.is_empty() {
        Err(serde::de::Error::custom("expected at least one point, such as \"before_tool_call\""))
    } else {
        Ok(points)
    }
}

impl Config {
    pub fn add_hooks(&self, builder: Builder) -> Builder {
        self.hooks.iter().map(|table| table.build(self)).fold(builder, Builder::hook)
    }
}
