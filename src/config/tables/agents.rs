//! `[agents.NAME]`. What a table leaves out comes from the top level of the config.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Deserialize;

use super::outside::{self, OutsideTable};
use super::policy::{self, PolicyTable};
use super::sandbox::Backend;
use crate::config::values::{Keyword, Names};
use crate::{Thinking, Visibility};

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AgentTable {
    /// What the agents that may spawn it are told about it.
    pub(crate) description: String,
    /// Text that follows Broodline's own system prompt.
    pub(crate) prompt: String,
    /// The directory of its own bootstrap files.
    pub(crate) folder: Option<String>,
    /// The directory in which its roots work.
    pub(crate) workspace: Option<String>,
    /// Its model, as PROVIDER/MODEL or an alias.
    pub(crate) model: Option<String>,
    /// The model of its subagents, unless their spawn or their agent names one.
    pub(crate) subagent_model: Option<String>,
    /// The models to fail over to, in order.
    pub(crate) fallbacks: Option<Names>,
    /// How much reasoning effort to ask for.
    pub(crate) thinking: Option<Keyword<Thinking>>,
    /// The name of the key to try first.
    pub(crate) prefer_key: Option<String>,
    /// Narrows its tools and its descendants' tools.
    #[serde(deserialize_with = "policy::list_or_table")]
    #[schemars(schema_with = "policy::list_or_table_schema")]
    pub(crate) tools: PolicyTable,
    /// The agents that it may spawn.
    pub(crate) spawns: Option<Names>,
    /// Its lane, which needs a width in `[lanes]`.
    pub(crate) lane: Option<String>,
    /// The sandbox backend for its commands.
    pub(crate) sandbox: Option<Keyword<Backend>>,
    /// Which sessions its session tools can see.
    pub(crate) visibility: Option<Keyword<Visibility>>,
    /// Runs another program in place of a model.
    #[serde(deserialize_with = "outside::kind_or_table")]
    #[schemars(schema_with = "outside::kind_or_table_schema")]
    pub(crate) outside: Option<OutsideTable>,
}

impl AgentTable {
    pub(crate) fn empty<'a>() -> &'a Self {
        static EMPTY: LazyLock<AgentTable> = LazyLock::new(AgentTable::default);
        &EMPTY
    }

    /// For an outside agent, the first key that would seem to steer or confine it, and would have no effect.
    pub(crate) fn key_ignored_by_outside(&self) -> Option<&'static str> {
        self.outside.as_ref()?;
        let keys = [
            ("model", self.model.is_some()),
            ("subagent_model", self.subagent_model.is_some()),
            ("fallbacks", self.fallbacks.is_some()),
            ("thinking", self.thinking.is_some()),
            ("prefer_key", self.prefer_key.is_some()),
            ("tools", self.tools != PolicyTable::default()),
            ("spawns", self.spawns.is_some()),
            ("sandbox", self.sandbox.is_some()),
        ];
        keys.into_iter().find_map(|(key, is_given)| is_given.then_some(key))
    }
}
