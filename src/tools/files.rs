//! The tools that read, search and change files.

pub(super) mod apply_patch;
pub(super) mod changes;
pub(super) mod edit;
pub(super) mod read;
pub(super) mod search;
pub(super) mod versions;
pub(super) mod write;
