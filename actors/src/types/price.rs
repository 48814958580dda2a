//! Model prices, and exact arithmetic on money.

use std::fmt;
use std::ops::{Add, AddAssign, Deref, Sub};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Usage, is_default};

const BILLIONTHS: f64 = 1e9;

/// What a million tokens cost. All the prices that a supervisor sees must be in one currency.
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
    /// The price of input that is written to the cache. Default: the input price, or 1.25 times that for the
    /// built-in providers' models that charge for a write.
    pub cache_write: Option<Money>,
    /// The price of input that is written to the cache for an hour. Default: twice the input price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write_1h: Option<Money>,
    /// The prices of calls with long prompts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tiers: Tiers,
}

/// The prices of all the tokens of a call whose input is over a threshold. A cache price that is not given rises in
/// proportion to the input price.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Tier {
    /// The tier applies to a call with more input tokens than this, counting the cached ones.
    pub above: u64,
    /// The price of input tokens.
    pub input: Money,
    /// The price of output tokens.
    pub output: Money,
    /// The price of input that is read from the cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_read: Option<Money>,
    /// The price of input that is written to the cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<Money>,
}

/// Up to three [`Tier`]s, in ascending order. They are held inline, so that a [`Price`] is `Copy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "Vec<Tier>", try_from = "Vec<Tier>")]
pub struct Tiers {
    tiers: [Tier; Tiers::MAX],
    len: u8,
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

    /// What one call with this usage costs. The usage of several calls would reach a tier that none of them did.
    pub fn of(self, usage: Usage) -> Money {
        let tier = self.tiers.iter().rfind(|tier| usage.input_tokens > tier.above);
        let price = tier.map_or(self, |tier| self.in_tier(tier));
        let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
        let for_an_hour = usage.cache_write_1h_tokens.min(usage.cache_write_tokens);
        price.input.for_tokens(usage.input_tokens.saturating_sub(cached))
            + price.cache_read.unwrap_or(price.input).for_tokens(usage.cache_read_tokens)
            + price.cache_write.unwrap_or(price.input).for_tokens(usage.cache_write_tokens - for_an_hour)
            + price.cache_write_1h.unwrap_or(price.input + price.input).for_tokens(for_an_hour)
            + price.output.for_tokens(usage.output_tokens)
    }

    /// The flat price that no call with up to this much input exceeds. Any input may be a cache write, and one for an
    /// hour if [`cache_write_1h`](Self::cache_write_1h) is set.
    pub fn ceiling(self, input_tokens: u64) -> Self {
        let tiers = self.tiers.iter().filter(|tier| input_tokens > tier.above);
        let mut ceiling = Self::default();
        for price in tiers.map(|tier| self.in_tier(tier)).chain([self]) {
            let cached = price.cache_read.max(price.cache_write).max(price.cache_write_1h);
            ceiling.input = ceiling.input.max(price.input).max(cached.unwrap_or_default());
            ceiling.output = ceiling.output.max(price.output);
        }
        ceiling
    }

    /// Multiplies every amount, as by an exchange rate.
    pub fn times(mut self, factor: f64) -> Self {
        let scale = |amount: &mut Money| *amount = amount.times(factor);
        for tier in self.tiers.tiers.iter_mut() {
            let cached = tier.cache_read.iter_mut().chain(&mut tier.cache_write);
            cached.chain([&mut tier.input, &mut tier.output]).for_each(scale);
        }
        let cached = self.cache_read.iter_mut().chain(&mut self.cache_write).chain(&mut self.cache_write_1h);
        cached.chain([&mut self.input, &mut self.output]).for_each(scale);
        self
    }

    fn in_tier(self, tier: &Tier) -> Self {
        // With free input below the tier there is no proportion, and the defaults apply.
        let raised = |amount: Option<Money>| {
            let raised =
                (u128::from(amount?.0) * u128::from(tier.input.0)).checked_div(self.input.0.into())?;
            Some(Money(raised.try_into().unwrap_or(u64::MAX)))
        };
        Self {
            input: tier.input,
            output: tier.output,
            cache_read: tier.cache_read.or(raised(self.cache_read)),
            cache_write: tier.cache_write.or(raised(self.cache_write)),
            cache_write_1h: raised(self.cache_write_1h),
            tiers: Tiers::default(),
        }
    }
}

impl Tier {
    /// Creates a tier for calls with more than `above` tokens of input.
    pub fn new(above: u64, input: f64, output: f64) -> Self {
        Self { above, input: input.into(), output: output.into(), ..Self::default() }
    }
}

impl Tiers {
    /// The most tiers that a price can have.
    pub const MAX: usize = 3;
}

impl Deref for Tiers {
    type Target = [Tier];

    fn deref(&self) -> &[Tier] {
        &self.tiers[..self.len.into()]
    }
}

impl TryFrom<Vec<Tier>> for Tiers {
    type Error = Error;

    fn try_from(mut list: Vec<Tier>) -> Result<Self, Error> {
        list.sort_by_key(|tier| tier.above);
        if list.len() > Self::MAX || !list.is_sorted_by(|lower, higher| lower.above < higher.above) {
            let rule = format!("a price has at most {} tiers, each with a different `above`", Self::MAX);
            return Err(Error::Invalid(rule));
        }
        let mut tiers = Self { len: list.len() as u8, ..Self::default() };
        tiers.tiers[..list.len()].copy_from_slice(&list);
        Ok(tiers)
    }
}

impl From<Tiers> for Vec<Tier> {
    fn from(tiers: Tiers) -> Self {
        tiers.to_vec()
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

    /// Multiplies the amount, as by an exchange rate.
    pub fn times(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor).round() as u64)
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
