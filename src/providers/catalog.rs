//! Built-in knowledge of providers and their models.

pub(super) mod facts;
pub(super) mod family;
pub(super) mod known;
mod litellm;
pub(super) mod lookup;
mod name;
pub(super) mod table;
