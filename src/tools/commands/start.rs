//! Starts a command on behalf of a tool call.

use std::time::Duration;

use crate::sandbox::{Invocation, Process};
use crate::tools::workspace::Workspace;
use crate::{BoxError, NotStarted, Refused, ToolContext};

/// How long a cancelled call gets to kill its command, which may be in a container or on another host.
pub(super) const COMMAND_GRACE: Duration = Duration::from_secs(5);

/// Starts the command, unless the call is cancelled first.
pub(super) async fn start(
    workspace: &Workspace,
    invocation: Invocation,
    cx: &ToolContext,
) -> Result<Process, BoxError> {
    tokio::select! {
        biased;
        () = cx.cancelled() => Err(NotStarted.into()),
        // This is a refusal so that a check is not retried: no other answer from the model would fix a broken sandbox.
        started = workspace.sandbox.start(invocation) => Ok(started.map_err(|cause| Refused::new(cause.to_string()))?),
    }
}
