//! `[limits]`, `[compaction]` and `[cluster]`, which tune the supervisor itself.

use std::num::{NonZeroU32, NonZeroU64};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::Money;
use crate::config::values::ConfigDuration;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LimitsTable {
    /// The depth at which a session can no longer spawn.
    pub(crate) max_spawn_depth: Option<u32>,
    /// The most live children of one session.
    pub(crate) max_children: Option<u32>,
    /// The most subagents that a tree ever starts.
    pub(crate) max_agents: Option<u32>,
    /// The most model calls for one task of one session.
    pub(crate) max_turns: Option<NonZeroU32>,
    /// A tree's budget in tokens.
    pub(crate) max_tokens: Option<NonZeroU64>,
    /// A tree's budget in money.
    pub(crate) max_cost: Option<Money>,
    /// How long each subagent may run.
    pub(crate) run_timeout: Option<ConfigDuration>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CompactionTable {
    /// The model that writes the summaries.
    pub(crate) model: Option<String>,
    /// How long a summary may take.
    pub(crate) timeout: Option<ConfigDuration>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ClusterTable {
    /// How long a dead node's trees wait before another node adopts them.
    pub(crate) lease: Option<ConfigDuration>,
    /// A shell command that prints the database's password. It runs again when that has expired.
    pub(crate) password_command: Option<String>,
}
