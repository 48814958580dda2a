//! How sessions are shown, by the command line and the gateway alike.

mod row;
mod totals;
pub mod wording;

pub use self::row::SessionRow;
pub use self::totals::{Tokens, Total};
