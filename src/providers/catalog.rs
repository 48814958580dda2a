//! Built-in knowledge of providers and model families.

pub(super) mod family;
pub(super) mod known;
mod name;
