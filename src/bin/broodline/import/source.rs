//! Reading OpenClaw's state directory, without changing anything in it.

pub(super) mod database;
pub(super) mod document;
mod includes;
pub(super) mod json;
pub(super) mod secrets;
pub(super) mod state_dir;
