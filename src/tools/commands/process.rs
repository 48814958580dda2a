//! The `process` tool, which polls, writes to and kills background commands.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use super::background::{BackgroundCommand, BackgroundCommands, OutputLog};
use super::denial_hints::with_status;
use crate::sandbox::Output;
use crate::tools::aliases;
use crate::tools::workspace::COMMAND_GRACE;
use crate::{Arguments, BoxError, Tool, ToolContext, ToolDefinition, async_trait};

/// A poll that finds no new output waits this long for some, since each poll costs a model turn.
const DEFAULT_POLL_WAIT: Duration = Duration::from_secs(10);
const MAX_POLL_WAIT: Duration = Duration::from_secs(600);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_LINES: usize = 200;

/// `process {action, sessionId, data, eof, offset, limit, timeout}`: reaches the session's own background commands.
/// Get it from [`Exec::process`](crate::tools::Exec::process).
#[derive(Debug)]
pub struct Process {
    pub(super) sandbox: Option<String>,
    pub(super) backgrounds: Arc<BackgroundCommands>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Parameters {
    #[schemars(with = "String")]
    action: Action,
    session_id: Option<String>,
    data: Option<String>,
    eof: Option<bool>,
    #[schemars(extend("x-unlisted" = true))]
    offset: Option<usize>,
    #[schemars(extend("x-unlisted" = true))]
    limit: Option<usize>,
    /// For poll: ms to wait for its end
    timeout: Option<u64>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Action {
    List,
    Poll,
    Log,
    Write,
    Submit,
    Kill,
    Remove,
}

#[async_trait]
impl Tool for Process {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<Parameters>(
            "process",
            "Reach a background command: list, poll, log, write (to its stdin) or kill.",
        )
        .alias("data", &["text", "chars"])
        .rewrite(aliases::rewrite_process)
    }

    fn grace(&self) -> Duration {
        COMMAND_GRACE
    }

    fn sandbox(&self) -> Option<String> {
        self.sandbox.clone()
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let parameters: Parameters = arguments.parse()?;
        let all = self.backgrounds.of(cx);
        let listing = || match all.as_slice() {
            [] => "You have no commands in the background. A restart ends and forgets them.".to_owned(),
            all => all.iter().map(|background| summary(background)).collect(),
        };
        if parameters.action == Action::List {
            return Ok(listing());
        }
        let Some(background) = all.iter().find(|it| Some(&it.id) == parameters.session_id.as_ref()) else {
            return Err(format!("None has that sessionId.\n{}", listing()).into());
        };
        match (parameters.action, parameters.timeout.filter(|ms| *ms > 0)) {
            (Action::Log, _) => {
                return Ok(log(&background.output_log.borrow(), parameters.offset, parameters.limit));
            }
            (Action::Write | Action::Submit, _) => write(background, parameters, cx).await?,
            (Action::Kill, _) => background.kill().await,
            (Action::Remove, _) => {
                background.kill().await;
                self.backgrounds.forget(&background.id, cx);
            }
            (_, Some(ms)) => {
                background.wait(Duration::from_millis(ms).min(MAX_POLL_WAIT), |_| false, cx).await
            }
            (_, None) => background.wait(DEFAULT_POLL_WAIT, |output_log| output_log.unread > 0, cx).await,
        }
        Ok(background.report())
    }
}

async fn write(
    background: &BackgroundCommand,
    parameters: Parameters,
    cx: &ToolContext,
) -> Result<(), BoxError> {
    let data =
        parameters.data.unwrap_or_default() + if parameters.action == Action::Submit { "\n" } else { "" };
    // Input needs approval too, since what is typed into a shell is a command.
    if background.input_needs_approval && !data.is_empty() {
        cx.ask_approval(&format!("type, into `{}`", background.command.escape_debug()), &data).await?;
    }
    let mut stdin = background.stdin.lock().await;
    let written = stdin.as_mut().ok_or("Its stdin is closed.")?.write_all(data.as_bytes());
    tokio::select! {
        written = tokio::time::timeout(WRITE_TIMEOUT, written) => written.map_err(|_| "It does not read its stdin, and may have got a part.")??,
        () = cx.cancelled() => return Err("It may have got a part.".into()),
    }
    stdin.take_if(|_| parameters.eof == Some(true));
    Ok(())
}

fn summary(background: &BackgroundCommand) -> String {
    let state = background.exit_reason().map_or("Running".into(), |exit_reason| exit_reason.to_string());
    format!("{}: {state}: {:.100}\n", background.id, background.command.replace('\n', " "))
}

/// Returns some lines of the output. `offset` counts from 0, and without it the last lines are returned.
fn log(output_log: &OutputLog, offset: Option<usize>, limit: Option<usize>) -> String {
    let bytes = Vec::from(output_log.bytes.clone());
    let limit = limit.filter(|limit| *limit > 0).unwrap_or(DEFAULT_LINES);
    let lines: Vec<_> = bytes.split_inclusive(|byte| *byte == b'\n').collect();
    let skipped = offset
        .map_or(lines.len().saturating_sub(limit), |offset| offset.saturating_sub(output_log.lines_dropped));
    let mut output = Output::default();
    let shown = lines.iter().skip(skipped).take(limit).inspect(|line| drop(output.push(line))).count();
    let first = output_log.lines_dropped + skipped;
    let total = output_log.lines_dropped + lines.len();
    with_status(&output.into_text(), format!("{shown} of {total} lines, from offset {first}."))
}
