use std::io;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::shell::{self, Shell};

/// Each line on its input has it ask the marked processes to end. When its input closes it kills them, again for any
/// that forked meanwhile, and last its own group.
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
for _ in 1 2 3 4 5; do sweep -KILL || break; done
kill -KILL 0"#;

const TIME_TO_SWEEP: Duration = Duration::from_secs(3);

/// The processes of one command, which cannot outlive this value or this process.
///
/// The group's leader is a watchdog that reads a pipe from us. The system closes that pipe however we
/// end, `kill -9` included. The watchdog starts before the command does, so there is no moment without
/// it; and until we reap it, the group's id cannot pass to a stranger.
///
/// `timeout`, `setsid` and daemons leave the group, so each process also inherits a mark, by which the watchdog finds it
/// where there is a `/proc`. The mark is in its environment and, since that is easily cleared, in its limit on file
/// locks, which Linux keeps and never applies.
pub(crate) struct ProcessGroup {
    id: Pid,
    pub(super) mark: u64,
    /// Its pipes are taken when it is told to kill.
    watchdog: Option<Shell>,
}

impl ProcessGroup {
    pub(crate) async fn new() -> io::Result<Self> {
        Self::watched_by(shell::local()).await
    }

    /// For processes that are elsewhere. `launcher` starts a shell beside them.
    pub(super) async fn watched_by(mut launcher: Command) -> io::Result<Self> {
        let mark = uuid::Uuid::new_v4().as_u64_pair().1 >> 2;
        let mut watchdog = Shell::ready(shell::spawn(launcher.process_group(0))?).await?;
        watchdog.run(&format!("mark={mark}; {WATCHDOG}")).await?;
        watchdog.stdout.read_u8().await?;
        let id = watchdog.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok(Self {
            id: id.ok_or_else(|| io::Error::other("the watchdog did not start"))?,
            mark,
            watchdog: Some(watchdog),
        })
    }

    pub(crate) fn spawn(&self, mut command: Command) -> io::Result<Child> {
        self.admit(command.env(format!("BROODLINE_CALL_{}", self.mark), "1")).spawn()
    }

    /// Has it start in the group, unmarked.
    pub(super) fn admit<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.process_group(self.id.as_raw_nonzero().get()).kill_on_drop(true)
    }

    /// What a shell runs to bear the mark. Shells differ on the letter for that limit.
    pub(super) fn marking(&self) -> String {
        format!("export BROODLINE_CALL_{0}=1; {{ ulimit -x {0} || ulimit -w {0}; }} 2>/dev/null", self.mark)
    }

    pub(crate) async fn ask_to_end(&mut self) {
        if let Some(watchdog) = &mut self.watchdog {
            let _ = watchdog.stdin.write_all(b"\n").await;
        }
    }

    /// Dropping it kills them too, but does not wait.
    pub(crate) async fn kill(&mut self) {
        let Some(Shell { child: _unreaped, stdin, mut stdout, .. }) = self.watchdog.take() else { return };
        drop(stdin);
        let _ = tokio::time::timeout(TIME_TO_SWEEP, stdout.read_u8()).await;
        let _ = kill_process_group(self.id, Signal::KILL);
    }
}
