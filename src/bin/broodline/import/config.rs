//! Translating OpenClaw's config into `broodline.toml`.

pub(super) mod agents;
pub(super) mod approvals;
pub(super) mod key_files;
pub(super) mod keys;
pub(super) mod policy;
pub(super) mod providers;
pub(super) mod settings;
pub(super) mod toml_output;
pub(super) mod workspaces;
