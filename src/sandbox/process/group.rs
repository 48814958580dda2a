//! Process groups that are killed as a whole, even if this process dies first.

use std::io;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::shell::Shell;
use super::{mark, shell};

/// The watchdog's script. For each line on stdin, it sends SIGTERM to the marked processes. When stdin closes it kills
/// them, and finally its own group. A sweep misses a process whose parent forks it and exits meanwhile, so the watchdog
/// stops only after two that find nothing.
const WATCHDOG: &str = r#"trap '' HUP INT PIPE QUIT TERM; exec 2>/dev/null; echo
sweep() {
    marked=$(grep -ls -e "BROODLINE_CALL_$mark" -e "^Max file locks.* $mark " /proc/[0-9]*/environ /proc/[0-9]*/limits)
    last=
    for file in $(echo "$marked" | sort); do
        file=${file#/proc/}; [ "${file%/*}" = "$last" ] || kill "$1" "${file%/*}"; last=${file%/*}
    done
    [ -n "$marked" ]
}
while read -r _; do sweep -TERM || kill -TERM 0; done
for _ in 1 2 3 4 5; do sweep -KILL || sweep -KILL || break; done
kill -KILL 0"#;

const KILL_TIMEOUT: Duration = Duration::from_secs(3);

/// The processes of one command, which cannot outlive this value or this process.
///
/// The group's leader is a watchdog that reads a pipe from this process. The kernel closes that pipe however this
/// process ends, even by `kill -9`. The watchdog starts before the command, so the command is never unwatched, and the
/// group's id cannot be reused until the watchdog is reaped.
///
/// `timeout`, `setsid` and daemons leave the group, so each process also inherits a mark that the watchdog finds
/// through `/proc`.
pub(crate) struct ProcessGroup {
    id: Pid,
    pub(crate) mark: u64,
    /// This is `None` once the group has been killed.
    watchdog: Option<Shell>,
}

impl ProcessGroup {
    pub(crate) async fn new() -> io::Result<Self> {
        Self::with_launcher(shell::local()).await
    }

    /// Creates a group in a container or on another host. `launcher` starts the watchdog's shell there.
    pub(crate) async fn with_launcher(mut launcher: Command) -> io::Result<Self> {
        let mark = uuid::Uuid::new_v4().as_u64_pair().1 >> 2;
        let mut watchdog = Shell::ready(shell::spawn(launcher.process_group(0))?).await?;
        watchdog.run(&format!("mark={mark}; {WATCHDOG}")).await?;
        watchdog.stdout.read_u8().await?;
        let id = watchdog.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let id = id.ok_or_else(|| io::Error::other("the watchdog did not start"))?;
        Ok(Self { id, mark, watchdog: Some(watchdog) })
    }

    pub(crate) fn spawn(&self, mut command: Command) -> io::Result<Child> {
        mark::apply(&mut command, self.mark);
        self.add(&mut command).spawn()
    }

    /// Makes the command start in this group, without the mark.
    pub(crate) fn add<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.process_group(self.id.as_raw_nonzero().get()).kill_on_drop(true)
    }

    /// The script by which a shell marks itself as a member.
    pub(crate) fn mark_script(&self) -> String {
        mark::script(self.mark)
    }

    pub(crate) async fn terminate(&mut self) {
        if let Some(watchdog) = &mut self.watchdog {
            let _ = watchdog.stdin.write_all(b"\n").await;
        }
    }

    /// Kills every process and waits for that. Dropping the group kills them too, but does not wait.
    pub(crate) async fn kill(&mut self) {
        let Some(Shell { child: _unreaped, stdin, mut stdout, .. }) = self.watchdog.take() else { return };
        drop(stdin);
        let _ = tokio::time::timeout(KILL_TIMEOUT, stdout.read_u8()).await;
        let _ = kill_process_group(self.id, Signal::KILL);
    }
}
