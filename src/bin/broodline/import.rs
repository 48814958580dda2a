//! Importing from OpenClaw.
//!
//! [`Plan::read`] reads and validates everything but the transcripts before anything is written. The plan then writes
//! its files, and adds the jobs and sessions to the store.

mod config;
mod destination;
mod error;
mod jobs;
mod names;
mod plan;
mod report;
mod sessions;
mod source;
mod write_files;
mod write_store;

pub(crate) use self::destination::Destination;
pub(crate) use self::plan::Plan;
pub(crate) use self::report::Report;
pub(crate) use self::write_store::StoreWriter;
