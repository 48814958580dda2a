//! The subcommands. Each module has the options of its commands, and the code that prints their results.

pub(crate) mod approve;
pub(crate) mod changes;
pub(crate) mod cluster;
pub(crate) mod compact;
pub(crate) mod completions;
pub(crate) mod config;
pub(crate) mod control;
pub(crate) mod cron;
pub(crate) mod doctor;
pub(crate) mod gc;
#[cfg(feature = "import-openclaw")]
pub(crate) mod import;
pub(crate) mod init;
pub(crate) mod inspect;
pub(crate) mod map;
pub(crate) mod mcp;
pub(crate) mod models;
pub(crate) mod preview;
pub(crate) mod resume;
pub(crate) mod retry;
pub(crate) mod run;
pub(crate) mod serve;
pub(crate) mod skills;
pub(crate) mod state;
pub(crate) mod trust;
pub(crate) mod workflow;
