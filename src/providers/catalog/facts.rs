//! One model's entry in the catalogue.

use serde::{Deserialize, Serialize};

use crate::{Price, Thinking};

/// What the [`Catalog`](crate::providers::Catalog) says about one model. Prices are in US dollars.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelFacts {
    /// The most tokens of input that fit in one call.
    #[serde(rename = "window", skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u64>,
    /// The most tokens in a reply.
    #[serde(rename = "output", skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u64>,
    /// The thinking levels that it accepts, in ascending order.
    #[serde(rename = "thinking", skip_serializing_if = "Option::is_none")]
    pub thinking_levels: Option<Vec<Thinking>>,
    /// Its list price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price: Option<Price>,
}
