//! Finding OpenClaw's sessions, and translating their transcripts.

pub(super) mod branch;
pub(super) mod discover;
pub(super) mod messages;
pub(super) mod transcript;
pub(super) mod trees;
