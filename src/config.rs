//! `broodline.toml`: its shape, and the supervisor that it describes.

mod agents;
mod assemble;
mod context;
mod custom_tools;
mod gateway;
mod guarded;
mod hooks;
mod keys;
mod load;
mod mcp;
mod memory;
mod models;
mod names;
mod outside;
mod policy;
mod privileged;
mod program;
mod references;
mod rules;
mod sandbox;
mod schedule;
mod secrets;
mod store;
mod toolbox;
mod trust;
mod values;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use serde::Deserialize;

use self::agents::AgentTable;
pub use self::agents::MAIN_AGENT;
pub use self::assemble::Served;
use self::context::{PromptTable, SkillsTable};
use self::custom_tools::CustomTool;
pub use self::gateway::{
    Address, ChannelKind, ChannelSettings, GatewayLimits, QueueMode, TOKEN_VARIABLE, token_file,
};
use self::hooks::HookTable;
use self::keys::KeyList;
pub use self::keys::keys_folder;
pub use self::load::{Error, FILE_NAME, Source};
use self::mcp::McpTable;
use self::memory::MemoryTable;
pub use self::models::{Providers, base_url_setting};
use self::policy::ToolsTable;
pub use self::references::MAP_LANE;
pub use self::rules::{RULES_SETTING, Rules};
use self::sandbox::{CheckTable, SandboxTable};
pub use self::store::Database;
use self::toolbox::{BrowserTable, ExecTable, ImagesTable, WebTable};
pub use self::trust::{Origin, Untrusted};
pub use self::values::Span;
use self::values::{Headers, any_case, one_or_many};
use crate::providers::{Api, ModelOptions};
use crate::{Money, Thinking, Visibility};

/// For editors. A test holds it to the tables here.
pub const SCHEMA: &str = include_str!("config/schema.json");

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// With an absolute path.
    #[serde(skip)]
    pub source: Source,
    #[serde(skip)]
    pub rules: Rules,
    #[serde(skip)]
    privileged: Vec<privileged::Privileged>,
    pub model: Option<String>,
    subagent_model: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    fallbacks: Vec<String>,
    #[serde(deserialize_with = "any_case")]
    thinking: Option<Thinking>,
    prefer_key: Option<String>,
    #[serde(deserialize_with = "any_case")]
    visibility: Option<Visibility>,
    workspace: Option<PathBuf>,
    pub state: Option<PathBuf>,
    store: Option<values::Secret>,
    cluster: store::ClusterTable,
    agents: BTreeMap<String, AgentTable>,
    aliases: BTreeMap<String, String>,
    providers: BTreeMap<String, ProviderTable>,
    models: BTreeMap<String, ModelOptions>,
    compaction: CompactionTable,
    limits: LimitsTable,
    lanes: BTreeMap<String, NonZeroUsize>,
    tools: ToolsTable,
    exec: ExecTable,
    sandbox: SandboxTable,
    check: CheckTable,
    custom_tools: BTreeMap<String, CustomTool>,
    images: ImagesTable,
    web: WebTable,
    browser: Option<BrowserTable>,
    mcp: BTreeMap<String, McpTable>,
    prompt: PromptTable,
    pub skills: SkillsTable,
    memory: Option<MemoryTable>,
    hooks: Vec<HookTable>,
    cron: schedule::CronTable,
    heartbeat: Option<schedule::HeartbeatTable>,
    gateway: gateway::GatewayTable,
    channels: BTreeMap<String, gateway::ChannelTable>,
}

/// For a known provider, each key overrides what is known.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ProviderTable {
    #[serde(deserialize_with = "any_case")]
    api: Option<Api>,
    base_url: Option<String>,
    keys: Option<KeyList>,
    headers: Headers,
    websocket: bool,
    idle_timeout: Option<Span>,
    context_window: Option<NonZeroU64>,
    max_output_tokens: Option<NonZeroU64>,
    temperature: Option<f64>,
    params: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CompactionTable {
    model: Option<String>,
    timeout: Option<Span>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct LimitsTable {
    max_spawn_depth: Option<u32>,
    max_children: Option<u32>,
    max_agents: Option<u32>,
    max_turns: Option<NonZeroU32>,
    max_tokens: Option<NonZeroU64>,
    max_cost: Option<Money>,
    run_timeout: Option<Span>,
}
