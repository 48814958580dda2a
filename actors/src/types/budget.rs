//! Limits on the tokens, money and subagents that a tree, a subtree or a group of trees may use.

use std::ops::{Add, AddAssign, Sub};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Money, Price, is_default};

/// The smallest output limit for a call. Some providers refuse less, and no useful reply would fit.
const MIN_OUTPUT_TOKENS: u64 = 16;

pub(crate) const NO_PRICE: &str = "it has no price, so max_cost could not be kept; give it one";

/// Limits on a session and its descendants together. The default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Budget {
    /// The limit on input and output tokens.
    pub max_tokens: Option<u64>,
    /// The limit on cost. A model without a [`Price`] cannot run under it.
    pub max_cost: Option<Money>,
    /// The limit on the total number of descendants started.
    pub max_agents: Option<u32>,
}

/// How much of a [`Budget`] has been used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Spend {
    /// The number of input and output tokens.
    pub tokens: u64,
    /// The cost of the tokens whose price is known.
    #[serde(skip_serializing_if = "is_default")]
    pub cost: Money,
    /// The number of subagents started.
    #[serde(skip_serializing_if = "is_default")]
    pub agents: u32,
}

/// An upper bound on what one model call will use.
#[derive(Clone, Copy)]
pub(crate) struct CallEstimate {
    pub(crate) input: u64,
    pub(crate) output: u64,
    pub(crate) price: Price,
}

impl Budget {
    /// Limits the tokens.
    pub fn max_tokens(self, max_tokens: u64) -> Self {
        Self { max_tokens: Some(max_tokens), ..self }
    }

    /// Limits the cost.
    pub fn max_cost(self, max_cost: impl Into<Money>) -> Self {
        Self { max_cost: Some(max_cost.into()), ..self }
    }

    /// Limits the descendants.
    pub fn max_agents(self, max_agents: u32) -> Self {
        Self { max_agents: Some(max_agents), ..self }
    }

    /// Whether the tokens and the cost of `spend` are within the limits.
    pub fn covers(self, spend: Spend) -> bool {
        self.max_tokens.is_none_or(|max| spend.tokens <= max)
            && self.max_cost.is_none_or(|max| spend.cost <= max)
    }

    /// Fills any limit that is not set from `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            max_tokens: self.max_tokens.or(other.max_tokens),
            max_cost: self.max_cost.or(other.max_cost),
            max_agents: self.max_agents.or(other.max_agents),
        }
    }

    pub(crate) fn limits_calls(self) -> bool {
        self.max_tokens.is_some() || self.max_cost.is_some()
    }

    /// The quote with its output cut to what is left, or why no reply fits. `whose` names the budget.
    pub(crate) fn trim(
        self,
        spent: Spend,
        mut quote: CallEstimate,
        whose: &str,
    ) -> Result<CallEstimate, String> {
        if let Some(most) = self.max_tokens {
            let left = most.saturating_sub(spent.tokens);
            quote.output = quote.output.min(left.saturating_sub(quote.input));
            if quote.output < MIN_OUTPUT_TOKENS {
                let need = match quote.input {
                    0 => "it has more to do".into(),
                    input => format!("its next call needs about {input} tokens of input"),
                };
                return Err(format!("{need}, and {left} of {whose} max_tokens ({most}) are left"));
            }
        }
        if let Some(most) = self.max_cost {
            let (left, least) =
                (most - spent.cost, CallEstimate { output: MIN_OUTPUT_TOKENS, ..quote }.spend().cost);
            if least > left {
                return Err(format!(
                    "its next call costs at least {least}, and {left} of {whose} max_cost ({most}) is left"
                ));
            }
            let for_output = left - CallEstimate { output: 0, ..quote }.spend().cost;
            quote.output = quote.output.min(quote.price.output.tokens_for(for_output));
        }
        Ok(quote)
    }
}

impl CallEstimate {
    /// Prices all input as a cache write if that costs more, since any of it may be one.
    pub(crate) fn spend(self) -> Spend {
        let input = self.price.input.max(self.price.cache_write.unwrap_or_default());
        let cost = input.for_tokens(self.input) + self.price.output.for_tokens(self.output);
        Spend::new(self.input.saturating_add(self.output), cost, 0)
    }
}

impl Spend {
    /// Builds a value from its parts, for implementers of a store.
    pub fn new(tokens: u64, cost: Money, agents: u32) -> Self {
        Self { tokens, cost, agents }
    }

    /// Estimates the spending of an interrupted call, for which the provider reports no usage.
    pub(crate) fn assumed(input: u64, output: u64, price: Option<Price>) -> Self {
        CallEstimate { input, output, price: price.unwrap_or_default() }.spend()
    }
}

impl Add for Spend {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(
            self.tokens.saturating_add(other.tokens),
            self.cost + other.cost,
            self.agents.saturating_add(other.agents),
        )
    }
}

impl AddAssign for Spend {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// Subtraction saturates at zero.
impl Sub for Spend {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::new(
            self.tokens.saturating_sub(other.tokens),
            self.cost - other.cost,
            self.agents.saturating_sub(other.agents),
        )
    }
}
