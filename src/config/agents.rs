//! `[agents.NAME]`. What a table leaves out comes from the top of the config.

use serde::de::{Error as _, MapAccess, SeqAccess, Visitor, value};
use serde::{Deserialize, Deserializer};

use super::outside::{OutsideTable, name_or_table};
use super::sandbox::Backend;
use super::values::{Span, any_case, one_or_many};
use super::{Config, Providers, ToolsTable};
use crate::{Agent, Thinking, Visibility};

/// The agent that there always is.
pub const MAIN_AGENT: &str = "main";

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AgentTable {
    description: String,
    pub(super) prompt: String,
    pub(super) folder: Option<String>,
    pub(super) workspace: Option<String>,
    model: Option<String>,
    subagent_model: Option<String>,
    #[serde(deserialize_with = "some_names")]
    fallbacks: Option<Vec<String>>,
    #[serde(deserialize_with = "any_case")]
    thinking: Option<Thinking>,
    prefer_key: Option<String>,
    #[serde(deserialize_with = "list_or_table")]
    pub(super) tools: ToolsTable,
    #[serde(deserialize_with = "some_names")]
    pub(super) spawns: Option<Vec<String>>,
    pub(super) lane: Option<String>,
    #[serde(deserialize_with = "any_case")]
    pub(super) sandbox: Option<Backend>,
    #[serde(deserialize_with = "any_case")]
    visibility: Option<Visibility>,
    #[serde(deserialize_with = "name_or_table")]
    pub(super) outside: Option<OutsideTable>,
}

impl AgentTable {
    /// A key that would seem to steer or confine an outside agent, and would not.
    pub(super) fn key_unfit_for_outside(&self) -> Option<&'static str> {
        let given = [
            ("model", self.model.is_some()),
            ("subagent_model", self.subagent_model.is_some()),
            ("fallbacks", self.fallbacks.is_some()),
            ("thinking", self.thinking.is_some()),
            ("prefer_key", self.prefer_key.is_some()),
            ("tools", self.tools != ToolsTable::default()),
            ("spawns", self.spawns.is_some()),
            ("sandbox", self.sandbox.is_some()),
        ];
        given.into_iter().find(|(_, is_given)| *is_given && self.outside.is_some()).map(|(key, _)| key)
    }
}

impl Config {
    pub(super) fn agent_tables(&self) -> impl Iterator<Item = (&str, AgentTable)> {
        let main = (!self.agents.contains_key(MAIN_AGENT)).then(|| (MAIN_AGENT, AgentTable::default()));
        self.agents.iter().map(|(name, table)| (name.as_str(), table.clone())).chain(main)
    }

    /// Each agent's name, and the `prompt` that the config gives it.
    pub fn agent_prompts(&self) -> impl Iterator<Item = (&str, String)> {
        self.agent_tables().map(|(name, table)| (name, table.prompt.replace("\r\n", "\n").trim().to_owned()))
    }

    pub fn agent_names(&self) -> impl Iterator<Item = &str> {
        self.agent_tables().map(|(name, _)| name)
    }

    /// The model of a root of this agent.
    pub fn model_of(&self, agent: &str) -> Option<String> {
        self.agents.get(agent).and_then(|table| table.model.clone()).or_else(|| self.model.clone())
    }

    pub fn subagent_model_of(&self, agent: &str) -> Option<&String> {
        self.agents
            .get(agent)
            .and_then(|table| table.subagent_model.as_ref())
            .or(self.subagent_model.as_ref())
    }

    /// Each model that an agent's table names, with what it is named as.
    pub(super) fn models_of_agents(&self) -> impl Iterator<Item = (&str, String)> {
        self.agents.iter().flat_map(|(agent, table)| {
            let names =
                table.model.iter().chain(&table.subagent_model).chain(table.fallbacks.iter().flatten());
            names.map(move |name| (name.as_str(), format!("agent {agent}")))
        })
    }

    /// All but its prompt and its tools.
    pub(super) fn describe(&self, table: &AgentTable, providers: &Providers) -> Agent {
        // By their true names, so that an alias of a session's own model is not tried as another.
        let true_name = |name: &String| providers.true_name(name);
        let fallbacks = table.fallbacks.clone().unwrap_or_else(|| self.fallbacks().cloned().collect());
        let agent = table.outside.as_ref().map_or_else(Agent::default, |outside| outside.agent(self));
        let agent = agent.description(&table.description);
        let agent = table.model.iter().map(true_name).fold(agent, Agent::model_named);
        let agent = table
            .subagent_model
            .as_ref()
            .or(self.subagent_model.as_ref())
            .into_iter()
            .fold(agent, Agent::subagent_model);
        let agent = fallbacks.iter().map(true_name).fold(agent, Agent::fallback_named);
        let agent = table.thinking.or(self.thinking).into_iter().fold(agent, Agent::thinking);
        let agent =
            table.prefer_key.as_ref().or(self.prefer_key.as_ref()).into_iter().fold(agent, Agent::prefer_key);
        let agent = table
            .spawns
            .iter()
            .fold(agent, |agent, names| agent.spawns(names.iter().map(|name| name.to_lowercase())));
        let agent = table.lane.iter().fold(agent, Agent::lane);
        let agent = table.visibility.or(self.visibility).into_iter().fold(agent, Agent::visibility);
        let agent = self.compaction.model.iter().map(true_name).fold(agent, Agent::compaction_model);
        self.compaction.timeout.and_then(Span::positive).into_iter().fold(agent, Agent::compaction_timeout)
    }
}

fn some_names<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<String>>, D::Error> {
    one_or_many(from).map(Some)
}

/// A bare list is what to allow.
fn list_or_table<'de, D: Deserializer<'de>>(from: D) -> Result<ToolsTable, D::Error> {
    struct Either;

    impl<'de> Visitor<'de> for Either {
        type Value = ToolsTable;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a list of tools, or a table with `allow` and `deny`")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<ToolsTable, A::Error> {
            let allow = Vec::<String>::deserialize(value::SeqAccessDeserializer::new(list))?;
            if allow.is_empty() {
                return Err(A::Error::custom(
                    "an empty list is ambiguous; for no tools, write { deny = [\"*\"] }",
                ));
            }
            Ok(ToolsTable::allowing(allow))
        }

        fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<ToolsTable, A::Error> {
            ToolsTable::deserialize(value::MapAccessDeserializer::new(table))
        }
    }
    from.deserialize_any(Either)
}
