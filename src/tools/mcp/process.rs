//! Runs a stdio server as a child process.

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

/// The wait at each step of a shutdown: before SIGTERM, before SIGKILL, and for the rest of stderr.
const SHUTDOWN_STEP_TIMEOUT: Duration = Duration::from_millis(500);
const SHOWN_BYTES: usize = 2_000;
/// More is kept than shown, so that a secret which spans the cut is still found.
const KEPT_BYTES: usize = 16_384;

/// Dropping it ends the server, with all that it started.
pub(super) struct Process {
    stop: Arc<Notify>,
    exit_reason: Shared<BoxFuture<'static, String>>,
}

impl Process {
    pub(super) async fn start(
        program: &OsStr,
        arguments: &[OsString],
        settings: &Arc<Settings>,
    ) -> io::Result<(Self, (ChildStdout, ChildStdin))> {
        let own = settings.env.iter().map(|(name, value)| (name, value.expose_secret()));
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .envs(environment::inherited())
            .envs(environment::network())
            .envs(own);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(dir) = &settings.dir {
            command.current_dir(dir);
        }
        let group = ProcessGroup::new().await?;
        let mut child = group.spawn(command)?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("its pipes did not open"));
        };
        let stop = Arc::new(Notify::new());
        let supervisor =
            tokio::spawn(supervise_process(child, group, stderr, Arc::clone(&stop), Arc::clone(settings)));
        let exit_reason = supervisor.map(Result::unwrap_or_default).boxed().shared();
        Ok((Self { stop, exit_reason }, (stdout, stdin)))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.exit_reason.clone().now_or_never().is_some()
    }

    /// Stops the server if it is running, and returns its status and the end of its stderr.
    pub(super) async fn end(&self) -> String {
        self.stop.notify_one();
        self.exit_reason.clone().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop.notify_one();
    }
}

/// Waits for the server to exit and then kills its group, since a child of the server could hold its output open and
/// make calls hang.
async fn supervise_process(
    mut child: Child,
    mut group: ProcessGroup,
    mut stderr: ChildStderr,
    stop: Arc<Notify>,
    settings: Arc<Settings>,
) -> String {
    let mut tail = Vec::new();
    let gone = Notify::new();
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
            () = gone.notified().then(|()| sleep(SHUTDOWN_STEP_TIMEOUT)) => {}
        }
    };
    let supervise = async {
        let status = tokio::select! {
            status = child.wait() => status.ok(),
            () = stop.notified().then(|()| sleep(SHUTDOWN_STEP_TIMEOUT)) => {
                group.terminate().await;
                let _ = timeout(SHUTDOWN_STEP_TIMEOUT, child.wait()).await;
                None
            }
        };
        group.kill().await;
        gone.notify_one();
        status
    };
    let (status, ()) = join(supervise, collect).await;
    let exit_reason = status.map_or("It was stopped.".into(), |status| format!("It ended with {status}."));
    let output_text = settings.redacted(&String::from_utf8_lossy(&tail));
    match output_text[output_text.ceil_char_boundary(output_text.len().saturating_sub(SHOWN_BYTES))..].trim()
    {
        "" => exit_reason,
        output_text => format!("{exit_reason} The end of its stderr:\n{output_text}"),
    }
}
