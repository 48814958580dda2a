//! What sessions have used, alone and rolled up.

use std::collections::HashMap;
use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::Serialize;

use super::wording;
use crate::{Money, Row, SessionId, Usage};

#[derive(Clone, Copy, Default)]
pub struct Total {
    pub usage: Usage,
    known_cost: Money,
    is_unpriced: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Tokens {
    input_tokens: u64,
    output_tokens: u64,
}

impl Total {
    pub fn new(usage: Usage, cost: Option<Money>) -> Self {
        Self { usage, known_cost: cost.unwrap_or_default(), is_unpriced: cost.is_none() && usage.total() > 0 }
    }

    pub fn of(row: &Row) -> Self {
        Self::new(row.progress.usage, row.progress.cost())
    }

    pub fn of_all<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Self {
        let mut total = Self::default();
        rows.into_iter().for_each(|row| total += Self::of(row));
        total
    }

    /// For each session, its own and its descendants'. Parents come before their children.
    pub fn rolled_up(rows: &[Row]) -> HashMap<SessionId, Self> {
        let mut totals = HashMap::<_, Self>::new();
        for row in rows.iter().rev() {
            let total = totals.entry(row.spec.id).or_default();
            *total += Self::of(row);
            let total = *total;
            row.spec.parent.into_iter().for_each(|parent| *totals.entry(parent).or_default() += total);
        }
        totals
    }

    /// `None` if any price is unknown.
    pub fn cost(self) -> Option<Money> {
        (!self.is_unpriced).then_some(self.known_cost)
    }

    pub fn tokens(self) -> Tokens {
        Tokens { input_tokens: self.usage.input_tokens, output_tokens: self.usage.output_tokens }
    }

    /// Nothing where no price is known, so that unknown never reads as free.
    pub fn cost_text(self) -> String {
        match (self.known_cost == Money::default(), self.is_unpriced) {
            (true, _) => String::new(),
            (false, false) => format!(", cost {}", wording::money(self.known_cost)),
            (false, true) => format!(", cost over {}", wording::money(self.known_cost)),
        }
    }
}

impl AddAssign for Total {
    fn add_assign(&mut self, other: Self) {
        self.usage += other.usage;
        self.known_cost += other.known_cost;
        self.is_unpriced |= other.is_unpriced;
    }
}
