//! Model prices, and exact arithmetic on money.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Usage;

const BILLIONTHS: f64 = 1e9;

/// What a million tokens cost, in a currency of your choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Price {
    /// The price of input tokens.
    pub input: Money,
    /// The price of output tokens.
    pub output: Money,
    /// The price of input that is read from the cache. Default: the input price.
    pub cache_read: Option<Money>,
    /// The price of input that is written to the cache. Default: the input price.
    pub cache_write: Option<Money>,
}

/// An amount in the currency of the [`Price`]s. It is kept in billionths, so that sums are exact,
/// and is a plain number in JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(into = "f64", try_from = "Amount")]
#[schemars(!into, !try_from, with = "f64")]
pub struct Money(u64);

#[derive(Deserialize)]
#[serde(transparent)]
struct Amount(f64);

impl Price {
    /// Creates a price that does not distinguish cached input.
    pub fn new(input: f64, output: f64) -> Self {
        Self { input: input.into(), output: output.into(), ..Self::default() }
    }

    /// What this usage costs.
    pub fn of(self, usage: Usage) -> Money {
        let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
        self.input.for_tokens(usage.input_tokens.saturating_sub(cached))
            + self.cache_read.unwrap_or(self.input).for_tokens(usage.cache_read_tokens)
            + self.cache_write.unwrap_or(self.input).for_tokens(usage.cache_write_tokens)
            + self.output.for_tokens(usage.output_tokens)
    }
}

impl Money {
    /// Builds an amount from billionths of the currency unit.
    pub fn from_billionths(billionths: u64) -> Self {
        Self(billionths)
    }

    /// Returns the exact amount, in billionths of the currency unit.
    pub fn as_billionths(self) -> u64 {
        self.0
    }

    /// How many tokens `money` buys, if this is the price of a million.
    pub(crate) fn tokens_for(self, money: Self) -> u64 {
        let tokens = (u128::from(money.0) * 1_000_000).checked_div(self.0.into());
        tokens.and_then(|tokens| tokens.try_into().ok()).unwrap_or(u64::MAX)
    }

    /// The cost of `tokens`, if this is the price of a million.
    pub(crate) fn for_tokens(self, tokens: u64) -> Self {
        Self((u128::from(self.0) * u128::from(tokens)).div_ceil(1_000_000).try_into().unwrap_or(u64::MAX))
    }
}

/// A negative amount becomes zero.
impl From<f64> for Money {
    fn from(amount: f64) -> Self {
        Self((amount * BILLIONTHS).round() as u64)
    }
}

impl From<Money> for f64 {
    fn from(money: Money) -> Self {
        money.0 as f64 / BILLIONTHS
    }
}

impl TryFrom<Amount> for Money {
    type Error = &'static str;

    fn try_from(Amount(amount): Amount) -> Result<Self, Self::Error> {
        if amount >= 0.0 && amount.is_finite() {
            Ok(amount.into())
        } else {
            Err("expected an amount from 0 up")
        }
    }
}

impl Add for Money {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Money {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// Subtraction saturates at zero.
impl Sub for Money {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}
