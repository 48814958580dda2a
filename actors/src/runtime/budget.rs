//! Enforces budgets. Each model call reserves what it may cost before it starts, so concurrent calls cannot
//! overspend together.

pub(crate) mod ledger;
pub(crate) mod reserve;
pub(crate) mod shared;
