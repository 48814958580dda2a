//! Settings for one model, or for all the models of a provider.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::Price;

/// Settings for a model. Those left unset come from its provider, and then from the [`Catalog`](super::Catalog).
#[derive(Clone, Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelOptions {
    /// The context window, in tokens.
    pub context_window: Option<u64>,
    /// The maximum number of tokens in a reply.
    pub max_output_tokens: Option<u64>,
    /// The sampling temperature. It is omitted where the provider rejects it, as most do when thinking is on.
    pub temperature: Option<f64>,
    /// Extra fields to merge into the body of each request.
    pub params: Map<String, Value>,
    /// How long Claude's prompt cache lasts. Default: five minutes.
    pub cache_ttl: Option<CacheTtl>,
    /// Whether Anthropic may answer with another of its models when this one declines. It is off under a budget.
    pub refusal_fallback: Option<bool>,
    /// The model's price.
    pub price: Option<Price>,
    /// The id to look the model up by, where its own is a name that you chose, as for a deployment on Azure.
    pub base_model: Option<String>,
}

/// How long a prompt stays cached after its last use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub enum CacheTtl {
    /// A write costs 1.25 times the price of input.
    #[serde(rename = "5m")]
    FiveMinutes,
    /// A write costs twice the price of input.
    #[serde(rename = "1h")]
    OneHour,
}
