//! Enforces budgets. Each model call reserves what it may cost before it starts, so concurrent calls cannot
//! overspend together.
//!
//! A call's output limit is always what it has reserved. Thinking is not streamed by every provider, so a reply
//! cannot be stopped when it passes a smaller reservation. What varies is the size: a call gets an equal share of what
//! is left, which under an ample budget is all that its model can write.

mod contenders;
pub(crate) mod ledger;
pub(crate) mod request;
pub(crate) mod reserve;
pub(crate) mod shared;
