//! The tables of `broodline.toml`, as plain data. The doc comment of each field is its description in the JSON Schema.

pub(crate) mod agents;
pub(crate) mod context;
pub(crate) mod keys;
pub(crate) mod limits;
pub(crate) mod mcp;
pub(crate) mod outside;
pub(crate) mod policy;
pub(crate) mod programs;
pub(crate) mod providers;
pub(crate) mod sandbox;
pub(crate) mod schedule;
pub(crate) mod tools;
pub(crate) mod worktree;
