//! Runs a trusted program outside the sandbox, with its whole input and output in memory.

use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::group::ProcessGroup;
use super::output::{Output, drain};
use crate::BoxError;
use crate::limits::MAX_TEXT_BYTES;

/// Returns the program's stdout. If it fails, the error holds its stderr and status. Dropping the future kills it.
pub(crate) async fn run_piped(mut command: Command, input: &[u8]) -> Result<Vec<u8>, BoxError> {
    let program = command.as_std().get_program().display().to_string();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut group = ProcessGroup::new().await?;
    let mut child = group.spawn(command).map_err(|error| format!("{program} cannot be run: {error}"))?;
    let (Some(mut stdin), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err("its pipes did not open".into());
    };
    let mut printed = Vec::new();
    let mut stderr_text = Output::default();
    // A failed write is ignored, since the program need not read its input.
    let feed = async move { stdin.write_all(input).await };
    let read = async { stdout.take(MAX_TEXT_BYTES as u64).read_to_end(&mut printed).await };
    let listen = drain(stderr, |bytes| drop(stderr_text.push(bytes)));
    // Processes that it left running are killed, since they would hold its pipes open.
    let wait = async {
        let status = child.wait().await;
        group.kill().await;
        status
    };
    match tokio::join!(wait, feed, read, listen).0? {
        status if status.success() => Ok(printed),
        status => Err(format!("{} [{status}]", stderr_text.into_text().trim()).trim_start().into()),
    }
}
