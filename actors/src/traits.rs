//! The extension points through which the kernel reaches the outside world. Storage is in [`crate::store`].
//!
//! A tool, a hook or a worker is called with a context, through which it calls back into the supervisor that holds it.
//! So these traits name the context types of the layers above them, and use nothing else of those layers.

pub(crate) mod hook;
pub(crate) mod merge;
pub(crate) mod model;
pub(crate) mod outside;
pub(crate) mod tool;
pub(crate) mod worker;
pub(crate) mod worktree;
