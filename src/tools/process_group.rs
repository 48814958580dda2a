use std::io;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

/// Says that it is ready, and waits for its input to close. It then kills what bears the mark `$1`,
/// again for any that forked meanwhile, and last its own group.
const WATCHDOG: &str = r#"trap '' HUP INT QUIT TERM; echo; read -r _
for _ in 1 2 3 4 5; do
    marked=$(grep -ls "$1" /proc/[0-9]*/environ); [ -n "$marked" ] || break
    for file in $marked; do file=${file#/proc/}; kill -KILL "${file%/environ}"; done
done
kill -KILL 0"#;

const TIME_TO_SWEEP: Duration = Duration::from_secs(2);

/// The processes of one command, which cannot outlive this value or this process.
///
/// The group's leader is a watchdog that reads a pipe from us. The system closes that pipe however we
/// end, `kill -9` included. The watchdog starts before the command does, so there is no moment without
/// it; and until we reap it, the group's id cannot pass to a stranger.
///
/// `timeout`, `setsid` and daemons leave the group, so each process also inherits a mark in its
/// environment, by which the watchdog finds it where there is a `/proc`.
pub(super) struct ProcessGroup {
    id: Pid,
    mark: String,
    _watchdog: Child,
    lifeline: Option<ChildStdin>,
    /// Ends when the watchdog does.
    pulse: ChildStdout,
}

impl ProcessGroup {
    pub(super) async fn new() -> io::Result<Self> {
        let mark = format!("BROODLINE_CALL_{}", uuid::Uuid::new_v4().simple());
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", WATCHDOG, "watchdog", &mark])
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .process_group(0);
        let mut watchdog =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let id = watchdog.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let (Some(id), Some(mut pulse)) = (id, watchdog.stdout.take()) else {
            return Err(io::Error::other("the watchdog did not start"));
        };
        pulse.read_u8().await?;
        Ok(Self { id, mark, lifeline: watchdog.stdin.take(), _watchdog: watchdog, pulse })
    }

    pub(super) fn spawn(&self, mut command: Command) -> io::Result<Child> {
        command.env(&self.mark, "1").process_group(self.id.as_raw_nonzero().get()).kill_on_drop(true).spawn()
    }

    pub(super) fn ask_to_end(&self) {
        let _ = kill_process_group(self.id, Signal::TERM);
    }

    /// Dropping it kills them too, but does not wait.
    pub(super) async fn kill(&mut self) {
        self.lifeline = None;
        let _ = tokio::time::timeout(TIME_TO_SWEEP, self.pulse.read_u8()).await;
        let _ = kill_process_group(self.id, Signal::KILL);
    }
}
