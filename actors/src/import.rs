//! Stores conversations that ran in another program, so that they can be read and continued here.
//!
//! Describe each one as an [`ImportedSession`], and give them to an [`Import`].

pub use crate::api::import::Import;
pub use crate::types::imported::ImportedSession;
