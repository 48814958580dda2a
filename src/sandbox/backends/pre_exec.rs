//! Runs a backend's set-up between `fork` and `exec`, which takes unsafe code here and in [`syscalls`].
//!
//! A process with threads cannot enter a user namespace, and a library has no helper program to start, so the forked
//! child does the work. Another thread may have held any lock at the fork, including the allocator's. So that code must
//! be async-signal-safe: it only makes system calls, on data that was prepared beforehand.

#![allow(unsafe_code)]

pub(super) mod syscalls;

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};

use super::namespaces::setup::Setup;

/// Makes the command run `setup` before its program starts. The returned value can explain a spawn error.
pub(super) fn enter_namespaces(command: &mut Command, setup: Setup) -> Arc<Setup> {
    let setup = Arc::new(setup);
    let in_child = Arc::clone(&setup);
    // SAFETY: `Setup::run` only makes system calls, on strings that it already holds.
    unsafe { command.pre_exec(move || in_child.run()) };
    setup
}

/// Detaches the command from the controlling terminal, so that it cannot prompt there. `setsid` would do that too, but
/// would take it out of its watchdog's process group.
pub(super) fn leave_terminal(command: &mut Command) {
    let open_terminal =
        || rustix::fs::open(c"/dev/tty", OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
    // Spawning is cheaper with no closure to run.
    if open_terminal().is_err() {
        return;
    }
    let leave = move || {
        if let Ok(terminal) = open_terminal() {
            syscalls::detach_terminal(&terminal)?;
        }
        Ok(())
    };
    // SAFETY: The closure only makes system calls.
    unsafe { command.pre_exec(leave) };
}
