//! The state transitions of a session, one topic to a file.
//!
//! Each file adds methods to `DecisionBuilder`. The order in which they are tried is in [`super::decide`].

mod approval;
mod check;
mod claims;
mod compaction;
mod crash_loop;
mod deploy;
mod end;
mod failover;
mod generations;
mod hooks;
mod inbox;
mod join;
mod merge;
mod operations;
mod questions;
mod recovery;
mod reopen;
mod restart;
mod signals;
mod spawn;
mod tools;
mod turn;
mod worker;

pub(crate) use self::crash_loop::CrashSuspicion;
