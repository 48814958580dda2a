//! A running program: its input is fed, and its output is read by lines.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::sandbox::ProcessGroup;

/// A line may quote all that one of its tools has read, images included.
const MAX_LINE_BYTES: usize = 16 << 20;
const TAIL_BYTES: usize = 2_000;
/// In which it saves its session.
const TIME_TO_END: Duration = Duration::from_millis(1_500);
/// Only a process that has escaped the group keeps a pipe open for so long.
const TIME_TO_DRAIN: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("printed a line that is over the limit of {MAX_LINE_BYTES} bytes")]
    LongLine,
    #[error("printed nothing for {0:?}, which is its `silence_timeout`")]
    Silent(Duration),
    #[error("could not be read: {0}")]
    Unreadable(#[from] io::Error),
}

pub(super) enum Step {
    Line(String),
    /// After its last line.
    Exit(ExitStatus),
}

/// Each pipe is given up at its end.
pub(super) struct Process {
    group: ProcessGroup,
    child: Child,
    status: Option<ExitStatus>,
    stdin: Option<ChildStdin>,
    unsent: io::Cursor<String>,
    stdout: Option<BufReader<ChildStdout>>,
    line: Vec<u8>,
    stderr: Option<ChildStderr>,
    tail: Vec<u8>,
}

impl Process {
    pub(super) async fn start(mut command: Command, input: String) -> io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let group = ProcessGroup::new().await?;
        let mut child = group.spawn(command)?;
        Ok(Self {
            stdin: child.stdin.take(),
            unsent: io::Cursor::new(input),
            stdout: child.stdout.take().map(BufReader::new),
            line: Vec::new(),
            stderr: child.stderr.take(),
            tail: Vec::new(),
            status: None,
            group,
            child,
        })
    }

    pub(super) async fn next(&mut self, silence: Option<Duration>) -> Result<Step, Error> {
        loop {
            if self.line.len() > MAX_LINE_BYTES {
                return Err(Error::LongLine);
            }
            if self.line.ends_with(b"\n") || (self.stdout.is_none() && !self.line.is_empty()) {
                let line = std::mem::take(&mut self.line);
                return Ok(Step::Line(crate::text::decode(&line).text.into()));
            }
            match self.status {
                Some(status) if self.stdout.is_none() && self.stderr.is_none() => {
                    return Ok(Step::Exit(status));
                }
                Some(_) => {
                    self.group.kill().await;
                    match timeout(TIME_TO_DRAIN, self.advance()).await {
                        Ok(advanced) => advanced?,
                        Err(_) => (self.stdout, self.stderr) = (None, None),
                    }
                }
                None => {
                    let silence = silence.unwrap_or(Duration::MAX);
                    timeout(silence, self.advance()).await.map_err(|_| Error::Silent(silence))??;
                }
            }
        }
    }

    /// Waits for any one thing to happen. All its pipes are served together, so that none can fill and stall it.
    async fn advance(&mut self) -> io::Result<()> {
        let mut complaint = [0; 4_096];
        tokio::select! {
            Some(sent) = async { Some(self.stdin.as_mut()?.write_buf(&mut self.unsent).await) } => {
                // It is free to read only a part.
                self.stdin.take_if(|_| !matches!(sent, Ok(1..)));
            }
            Some(read) = async { Some(read_some(self.stdout.as_mut()?, &mut self.line).await) } => {
                let count = read?;
                self.stdout.take_if(|_| count == 0);
            }
            Some(read) = async { Some(self.stderr.as_mut()?.read(&mut complaint).await) } => {
                let count = read?;
                self.stderr.take_if(|_| count == 0);
                self.tail.extend(&complaint[..count]);
                self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
            }
            status = self.child.wait(), if self.status.is_none() => self.status = Some(status?),
            else => {}
        }
        Ok(())
    }

    /// Asks it to end, and then kills whatever is left.
    pub(super) async fn stop(&mut self) {
        if self.status.is_none() {
            self.group.ask_to_end().await;
            // Not its exit, since a launcher may exit before the program that it started.
            let closed = async { tokio::io::copy(self.stdout.as_mut()?, &mut tokio::io::sink()).await.ok() };
            let _ = timeout(TIME_TO_END, closed).await;
        }
        self.group.kill().await;
    }

    /// The end of its stderr. A word that is cut goes, since half a key would not be redacted.
    pub(super) fn complaints(&self) -> String {
        let tail = String::from_utf8_lossy(&self.tail);
        match self.tail.len() {
            TAIL_BYTES => format!("…{}", tail.trim_start_matches(|c: char| !c.is_whitespace()).trim_end()),
            _ => tail.trim().into(),
        }
    }
}

/// Adds what has come, up to the end of a line.
async fn read_some(from: &mut BufReader<ChildStdout>, line: &mut Vec<u8>) -> io::Result<usize> {
    let come = from.fill_buf().await?;
    let count = come.iter().position(|byte| *byte == b'\n').map_or(come.len(), |end| end + 1);
    line.extend(&come[..count]);
    from.consume(count);
    Ok(count)
}
