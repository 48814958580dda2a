//! The extension points through which the kernel reaches the outside world. Storage is in [`crate::store`].

pub(crate) mod hook;
pub(crate) mod model;
pub(crate) mod outside;
pub(crate) mod tool;
pub(crate) mod worker;
pub(crate) mod worktree;
