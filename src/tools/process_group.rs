use std::io;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStdin, Command};

/// Says that it is ready, waits for its input to close, and kills its group.
const WATCHDOG: &str = "trap '' HUP INT QUIT TERM; echo; read -r _; kill -KILL 0";

/// A process group that cannot outlive this value or this process.
///
/// Its leader is a watchdog that reads a pipe from us. The system closes that pipe however we end,
/// `kill -9` included, and the watchdog then kills the group. It starts before the command does, so
/// there is no moment without it; and until we reap it, the group's id cannot pass to a stranger.
pub(super) struct ProcessGroup {
    id: Pid,
    _watchdog: Child,
    _lifeline: Option<ChildStdin>,
}

impl ProcessGroup {
    pub(super) async fn new() -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", WATCHDOG]).env_clear().process_group(0);
        let mut watchdog =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let id = watchdog.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let (Some(id), Some(mut ready)) = (id, watchdog.stdout.take()) else {
            return Err(io::Error::other("the watchdog did not start"));
        };
        ready.read_u8().await?;
        Ok(Self { id, _lifeline: watchdog.stdin.take(), _watchdog: watchdog })
    }

    pub(super) fn spawn(&self, mut command: Command) -> io::Result<Child> {
        command.process_group(self.id.as_raw_nonzero().get()).kill_on_drop(true).spawn()
    }

    pub(super) fn signal(&self, signal: Signal) {
        let _ = kill_process_group(self.id, signal);
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
