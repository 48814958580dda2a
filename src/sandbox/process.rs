//! One command, from its start in any back end until nothing of it is left.

use std::any::Any;
use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::join;
use tokio::io::{AsyncRead, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::time::timeout;

use super::custody::Custody;
use super::environment::{NON_INTERACTIVE, Variables};
use super::shell::{Shell, quoted};
use super::{Bounds, ProcessGroup, Quota, View};
use crate::{Lease, SessionId};

/// From SIGTERM to SIGKILL: enough to remove a lock file, and no more.
const TIME_TO_CLEAN_UP: Duration = Duration::from_millis(300);
/// A process that escaped may hold the pipe open for ever.
const TIME_TO_DRAIN: Duration = Duration::from_millis(500);

/// A command's time is counted in steps of this length.
const TICK: Duration = Duration::from_millis(250);

/// A command, and all that a back end must know to confine it.
pub(crate) struct Invocation {
    /// The program and its arguments.
    pub(crate) words: Vec<String>,
    /// As the back end's own places name it.
    pub(crate) folder: PathBuf,
    pub(crate) variables: Variables,
    /// Whether its stderr goes to its stdout, so that their order is kept.
    pub(crate) merges_output: bool,
    /// Whether it may outlive its call, so that later commands may want to connect to it.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub(crate) is_background: bool,
    pub(crate) bounds: Bounds,
    pub(crate) quota: Quota,
    pub(crate) has_network: bool,
    pub(crate) session: SessionId,
    pub(crate) agent: String,
    /// For what the session's next command should find again. With none, that goes with this one.
    pub(crate) lease: Option<Lease>,
}

/// A shell inside a back end, with what must last as long as it does.
pub(super) struct Cell {
    pub(super) group: ProcessGroup,
    pub(super) shell: Shell,
    /// The job's own come after these.
    pub(super) variables: Variables,
    /// In bytes, for the shell to set. Zero is none.
    pub(super) data_limit: u64,
    pub(super) custody: Option<Arc<Custody>>,
    pub(super) kept: Option<Arc<dyn Any + Send + Sync>>,
    pub(super) view: Option<View>,
}

pub(crate) struct Process {
    /// Closed when it is waited for, unless it has been taken.
    pub(crate) stdin: Option<ChildStdin>,
    /// What it can reach of this machine, if it is confined on this machine.
    pub(crate) view: Option<View>,
    child: Child,
    stdout: BufReader<ChildStdout>,
    stderr: ChildStderr,
    group: ProcessGroup,
    custody: Option<Arc<Custody>>,
    _kept: Option<Arc<dyn Any + Send + Sync>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stream {
    Out,
    Err,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Ending {
    Exited(ExitStatus),
    TimedOut(Duration),
    Stopped,
}

impl Cell {
    pub(super) fn new(group: ProcessGroup, shell: Shell, variables: Variables) -> Self {
        Self { group, shell, variables, data_limit: 0, custody: None, kept: None, view: None }
    }
}

impl Process {
    pub(super) async fn start(cell: Cell, job: Invocation) -> io::Result<Self> {
        let Cell { group, mut shell, variables, data_limit, custody, kept, view } = cell;
        let mut steps = vec![group.marking()];
        steps.extend(job.merges_output.then(|| "exec 2>&1".into()));
        // `RLIMIT_AS` would stop Node, which reserves far more than it uses.
        steps
            .extend((data_limit > 0).then(|| format!("ulimit -d {} 2>/dev/null", data_limit.div_ceil(1024))));
        steps.push(format!("cd -- {} || exit", quoted(&job.folder.to_string_lossy())));
        let non_interactive = NON_INTERACTIVE.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let variables = variables.iter().chain(&non_interactive).chain(&job.variables);
        steps.extend(variables.map(|(name, value)| format!("export {}", quoted(&format!("{name}={value}")))));
        steps.push(job.words.iter().fold("exec".into(), |line, word| line + " " + &quoted(word)));
        let script = steps.join("; ");
        // A shell would drop it, and run something other than what was approved.
        if script.contains('\0') {
            return Err(io::Error::other("A command cannot hold a NUL character."));
        }
        shell.run(&script).await?;
        let Shell { child, stdin, stdout, stderr } = shell;
        Ok(Self { stdin: Some(stdin), view, child, stdout, stderr, group, custody, _kept: kept })
    }

    /// Hands what it prints to `on_output` until it exits, runs out of time or `stop` resolves. All that it
    /// started is dead by the time this returns.
    pub(crate) async fn finish(
        mut self,
        limit: Duration,
        stop: impl Future<Output = ()>,
        on_output: impl FnMut(Stream, &[u8]),
    ) -> io::Result<Ending> {
        self.stdin = None;
        let on_output = parking_lot::Mutex::new(on_output);
        let mut collect = pin!(join(
            drain(&mut self.stdout, |bytes| on_output.lock()(Stream::Out, bytes)),
            drain(&mut self.stderr, |bytes| on_output.lock()(Stream::Err, bytes)),
        ));
        let mut supervise = pin!(async {
            let ending = tokio::select! {
                status = self.child.wait() => Ending::Exited(status?),
                // It may have exited while this process was stopped, and the runtime not have heard yet.
                () = run_for(limit) => self.child.try_wait()?.map_or(Ending::TimedOut(limit), Ending::Exited),
                () = stop => Ending::Stopped,
            };
            if !matches!(ending, Ending::Exited(_)) {
                self.group.ask_to_end().await;
                let _ = timeout(TIME_TO_CLEAN_UP, self.child.wait()).await;
            }
            self.group.kill().await;
            let _ = self.child.kill().await;
            io::Result::Ok(ending)
        });
        let ending = tokio::select! {
            ending = &mut supervise => {
                let _ = timeout(TIME_TO_DRAIN, &mut collect).await;
                ending?
            }
            _ = &mut collect => supervise.await?,
        };
        if let Some(custody) = self.custody.take() {
            let notes = tokio::task::spawn_blocking(move || custody.put_back()).await?;
            on_output.lock()(Stream::Err, notes.as_bytes());
        }
        Ok(ending)
    }
}

/// Waits until this process has been running for so long. While it is suspended or stopped it reads no output, which
/// can hold a command up, so a pause of any length counts as two ticks at most.
async fn run_for(limit: Duration) {
    let mut left = limit;
    while !left.is_zero() {
        let started = tokio::time::Instant::now();
        let step = left.min(TICK);
        tokio::time::sleep(step).await;
        left = left.saturating_sub(started.elapsed().min(step * 2));
    }
}

pub(super) async fn drain(mut pipe: impl AsyncRead + Unpin, mut take: impl FnMut(&[u8])) {
    let mut buffer = vec![0; 16_384];
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        take(&buffer[..count]);
    }
}

impl Ending {
    pub(crate) fn is_success(self) -> bool {
        matches!(self, Self::Exited(status) if status.success())
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            _ if self.is_success() => f.write_str("Done"),
            Self::Exited(status) => write!(f, "Failed with {status}"),
            Self::TimedOut(limit) => write!(f, "Killed: it timed out after {limit:?}"),
            Self::Stopped => f.write_str("Killed: it was stopped"),
        }
    }
}
