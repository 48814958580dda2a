//! How sessions are shown, by the command line and the gateway alike.

mod row;
mod totals;
pub(crate) mod wording;

pub(crate) use self::row::SessionRow;
pub(crate) use self::totals::{Tokens, Total};
