//! A trusted program that is given all its input, and whose output is wanted whole.

use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::process::drain;
use super::{Output, ProcessGroup};
use crate::BoxError;
use crate::limits::MAX_TEXT_BYTES;

/// Gives its stdout, or if it fails its stderr and its status. Dropping the future kills it.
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
    let (mut printed, mut complaint) = (Vec::new(), Output::default());
    // It need not read its input.
    let feed = async move { stdin.write_all(input).await };
    let read = async { stdout.take(MAX_TEXT_BYTES as u64).read_to_end(&mut printed).await };
    let listen = drain(stderr, |bytes| drop(complaint.push(bytes)));
    // What it left running would hold its pipes open.
    let wait = async {
        let status = child.wait().await;
        group.kill().await;
        status
    };
    match tokio::join!(wait, feed, read, listen).0? {
        status if status.success() => Ok(printed),
        status => Err(format!("{} [{status}]", complaint.into_text().trim()).trim_start().into()),
    }
}
