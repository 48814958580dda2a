//! What one model call asks of the budgets, and how each budget narrows that.

use crate::types::budget::{BudgetError, BudgetScope, CallEstimate};
use crate::{Budget, Price, Spend};

#[derive(Clone, Copy)]
pub(crate) struct ReservationRequest {
    pub(crate) input: u64,
    /// The most output that the call could use.
    pub(crate) output: u64,
    /// The output that it waits for rather than start with less, unless less is left.
    pub(crate) needed_output: u64,
    /// How many more calls its own session may make at the same time.
    pub(crate) companions: u64,
    pub(crate) price: Option<Price>,
}

impl ReservationRequest {
    /// Cuts the output down to what this budget allows, or says why it allows no call.
    pub(super) fn within(
        self,
        budget: Budget,
        spent: Spend,
        scope: BudgetScope,
    ) -> Result<Self, BudgetError> {
        if budget.max_cost.is_some() && self.price.is_none() {
            return Err(BudgetError::NoPrice);
        }
        Ok(Self { output: budget.trim(spent, self.estimate(), scope)?.output, ..self })
    }

    /// Cuts the output down to one of `parts` equal parts of what `used` leaves, but not below what the call needs.
    pub(super) fn share(self, budget: Budget, used: Spend, parts: u64) -> Self {
        let share = budget.output_in_share(used, self.estimate(), parts);
        Self { output: self.output.min(share.max(self.needed_output)), ..self }
    }

    /// The smallest form in which the call may start.
    pub(super) fn least(self) -> Self {
        Self { output: self.output.min(self.needed_output), ..self }
    }

    pub(super) fn estimate(self) -> CallEstimate {
        CallEstimate { input: self.input, output: self.output, price: self.price.unwrap_or_default() }
    }
}
