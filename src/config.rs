//! `broodline.toml`: its shape, and the supervisor that it describes.

mod assemble;
mod load;
mod models;
mod values;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use broodline::providers::Api;
use serde::Deserialize;

pub(crate) use self::assemble::{AGENT, CONFIG_SETTING};
pub(crate) use self::load::{Error, FILE_NAME};
pub(crate) use self::models::{base_url_setting, split_model};
use self::values::{KeyList, Span, any_case};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    /// Where it was read from, as an absolute path.
    #[serde(skip)]
    pub(crate) path: Option<PathBuf>,
    pub(crate) model: Option<String>,
    pub(crate) workspace: Option<PathBuf>,
    providers: BTreeMap<String, ProviderTable>,
    limits: LimitsTable,
    lanes: LanesTable,
    tools: ToolsTable,
    exec: ExecTable,
    sandbox: SandboxTable,
}

/// For a known provider, each key overrides what is known.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ProviderTable {
    #[serde(deserialize_with = "any_case")]
    api: Option<Api>,
    base_url: Option<String>,
    keys: Option<KeyList>,
    context_window: Option<NonZeroU64>,
    idle_timeout: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct LimitsTable {
    max_spawn_depth: Option<u32>,
    max_children: Option<u32>,
    max_agents: Option<u32>,
    max_turns: Option<NonZeroU32>,
    max_tokens: Option<NonZeroU64>,
    run_timeout: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct LanesTable {
    main: Option<NonZeroUsize>,
    subagent: Option<NonZeroUsize>,
    cron: Option<NonZeroUsize>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ToolsTable {
    allow: Vec<String>,
    deny: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ExecTable {
    #[serde(deserialize_with = "any_case")]
    ask: Option<Ask>,
    timeout: Option<Span>,
    pass_env: Vec<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Ask {
    Unsandboxed,
    Never,
    Always,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SandboxTable {
    #[serde(deserialize_with = "any_case")]
    backend: Option<Backend>,
}

/// `auto` takes the best sandbox that there is, and there is none to take.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Backend {
    Auto,
    None,
}
