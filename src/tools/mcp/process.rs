//! A server that runs as our child.

use std::ffi::{OsStr, OsString};
use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::settings::Settings;
use crate::sandbox::{ProcessGroup, environment};

/// For each step of an ending: before SIGTERM, before SIGKILL, and for the rest of its stderr.
const TIME_TO_END: Duration = Duration::from_millis(500);
const SHOWN_BYTES: usize = 2_000;
/// More is kept than shown, so that a secret which spans the cut is still found.
const KEPT_BYTES: usize = 16_384;

/// Dropping it ends the server, with all that it started.
pub(super) struct Process {
    stop: Arc<Notify>,
    ending: Shared<BoxFuture<'static, String>>,
}

impl Process {
    pub(super) async fn start(
        program: &OsStr,
        arguments: &[OsString],
        settings: &Arc<Settings>,
    ) -> io::Result<(Self, (ChildStdout, ChildStdin))> {
        let own = settings.env.iter().map(|(name, value)| (name, value.expose_secret()));
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(environment::inherited()).envs(own);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(folder) = &settings.folder {
            command.current_dir(folder);
        }
        let group = ProcessGroup::new().await?;
        let mut child = group.spawn(command)?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("its pipes did not open"));
        };
        let stop = Arc::new(Notify::new());
        let keeper = tokio::spawn(keep(child, group, stderr, Arc::clone(&stop), Arc::clone(settings)));
        let ending = keeper.map(Result::unwrap_or_default).boxed().shared();
        Ok((Self { stop, ending }, (stdout, stdin)))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ending.clone().now_or_never().is_some()
    }

    /// Ends it if need be, and gives its status and the last of its stderr.
    pub(super) async fn end(&self) -> String {
        self.stop.notify_one();
        self.ending.clone().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop.notify_one();
    }
}

/// Kills the group as soon as the server has exited, since a child of its own could hold its output
/// open, and calls would then wait for nobody.
async fn keep(
    mut child: Child,
    mut group: ProcessGroup,
    mut stderr: ChildStderr,
    stop: Arc<Notify>,
    settings: Arc<Settings>,
) -> String {
    let (mut tail, gone) = (Vec::new(), Notify::new());
    let collect = async {
        let mut buffer = vec![0; KEPT_BYTES];
        while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
            tail.extend(&buffer[..count]);
            tail.drain(..tail.len().saturating_sub(KEPT_BYTES));
        }
    };
    let collect = async {
        tokio::select! {
            () = collect => {}
            () = gone.notified().then(|()| sleep(TIME_TO_END)) => {}
        }
    };
    let supervise = async {
        let status = tokio::select! {
            status = child.wait() => status.ok(),
            () = stop.notified().then(|()| sleep(TIME_TO_END)) => {
                group.ask_to_end().await;
                let _ = timeout(TIME_TO_END, child.wait()).await;
                None
            }
        };
        group.kill().await;
        gone.notify_one();
        status
    };
    let (status, ()) = join(supervise, collect).await;
    let ending = status.map_or("It was stopped.".into(), |status| format!("It ended with {status}."));
    let said = settings.redacted(&String::from_utf8_lossy(&tail));
    match said[said.ceil_char_boundary(said.len().saturating_sub(SHOWN_BYTES))..].trim() {
        "" => ending,
        said => format!("{ending} The end of its stderr:\n{said}"),
    }
}
