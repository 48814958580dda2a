//! Where sessions are kept: the [`Store`] trait, and the stores that implement it.

#[cfg(feature = "sqlite")]
mod sqlite;

pub use broodline_actors::store::*;

#[cfg(feature = "sqlite")]
pub use self::sqlite::Sqlite;
