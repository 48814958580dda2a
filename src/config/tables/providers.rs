//! `[providers.NAME]`. For a known provider, each key overrides what Broodline knows about it.

use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::Deserialize;

use super::keys::KeyList;
use crate::config::values::{ConfigDuration, Keyword, SecretMap};
use crate::providers::{Api, CacheTtl};

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProviderTable {
    /// The API that it speaks.
    pub(crate) api: Option<Keyword<Api>>,
    /// The part of the URL before /chat/completions or its equivalent.
    pub(crate) base_url: Option<String>,
    /// Its keys, in order of preference.
    pub(crate) keys: Option<KeyList>,
    /// More headers for each request.
    pub(crate) headers: SecretMap,
    /// With openai-responses, uses a WebSocket so that a tool loop sends only what is new.
    pub(crate) websocket: bool,
    /// How long it may send nothing.
    pub(crate) idle_timeout: Option<ConfigDuration>,
    /// The tokens that fit in one call.
    pub(crate) context_window: Option<NonZeroU64>,
    /// The most tokens in a reply.
    pub(crate) max_output_tokens: Option<NonZeroU64>,
    /// The sampling temperature, which is left out where a model would refuse it.
    pub(crate) temperature: Option<f64>,
    /// How long Claude's prompt cache lasts.
    pub(crate) cache_ttl: Option<CacheTtl>,
    /// More fields for the body of each request.
    pub(crate) params: serde_json::Map<String, serde_json::Value>,
}
