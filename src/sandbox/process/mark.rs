//! Marks a program, and so all its descendants, for the watchdog of its process group.

#![cfg_attr(target_os = "linux", allow(unsafe_code))]

use tokio::process::Command;

/// The mark is in the environment and in the limit on file locks, which Linux stores but never enforces. The
/// environment alone is not enough: a program can clear it, and `/proc` shows none while a process is in `exec`.
pub(super) fn apply(command: &mut Command, mark: u64) {
    command.env(format!("BROODLINE_CALL_{mark}"), "1");
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{Resource, Rlimit, setrlimit};

        let set_limit = move || {
            // This fails where the hard limit is lower, as it is under another mark. The environment then has to do.
            let _ = setrlimit(Resource::Locks, Rlimit { current: Some(mark), maximum: Some(mark) });
            Ok(())
        };
        // SAFETY: The closure only makes a system call.
        unsafe { command.pre_exec(set_limit) };
    }
}

/// The script by which a shell marks itself. Shells use different letters for the limit on file locks.
pub(super) fn script(mark: u64) -> String {
    format!("export BROODLINE_CALL_{mark}=1; {{ ulimit -x {mark} || ulimit -w {mark}; }} 2>/dev/null")
}
