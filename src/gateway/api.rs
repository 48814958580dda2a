//! The routes that read and steer sessions.

pub(super) mod chat;
pub(super) mod events;
pub(super) mod orders;
pub(super) mod sessions;
