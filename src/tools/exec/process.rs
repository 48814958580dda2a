use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use super::background::{Background, Printed};
use super::{COMMAND_GRACE, Exec};
use crate::sandbox::Output;
use crate::{Arguments, BoxError, Tool, ToolContext, ToolDefinition, async_trait};

/// A poll that finds nothing new waits this long for something, since each costs a turn.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_PATIENCE: Duration = Duration::from_secs(600);
const TIME_TO_WRITE: Duration = Duration::from_secs(10);
const DEFAULT_LINES: usize = 200;

/// `process {action, sessionId, data, eof, offset, limit, timeout}`: reaches the session's own background commands.
/// Get it from [`Exec::process`].
#[derive(Debug)]
pub struct Process(pub(super) Exec);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Parameters {
    #[schemars(with = "String")]
    action: Action,
    session_id: Option<String>,
    #[serde(alias = "text")]
    data: Option<String>,
    eof: Option<bool>,
    #[schemars(skip)]
    offset: Option<usize>,
    #[schemars(skip)]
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
    #[serde(alias = "paste")]
    Write,
    Submit,
    Kill,
    #[serde(alias = "clear")]
    Remove,
}

#[async_trait]
impl Tool for Process {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<Parameters>(
            "process",
            "Reach a background command: list, poll, log, write (to its stdin) or kill.",
        )
    }

    fn grace(&self) -> Duration {
        COMMAND_GRACE
    }

    fn sandbox(&self) -> Option<String> {
        self.0.sandbox()
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let (parameters, all): (Parameters, _) = (arguments.parse()?, self.0.backgrounds.of(cx));
        let listing = || match all.as_slice() {
            [] => "You have no commands in the background. A restart ends and forgets them.".to_owned(),
            all => all.iter().map(|background| summary(background)).collect(),
        };
        let background = match all.iter().find(|it| Some(&it.id) == parameters.session_id.as_ref()) {
            _ if parameters.action == Action::List => return Ok(listing()),
            None => return Err(format!("None has that sessionId.\n{}", listing()).into()),
            Some(background) => background,
        };
        match (parameters.action, parameters.timeout.filter(|ms| *ms > 0)) {
            (Action::Log, _) => {
                return Ok(log(&background.printed.borrow(), parameters.offset, parameters.limit));
            }
            (Action::Write | Action::Submit, _) => write(background, parameters, cx).await?,
            (Action::Kill, _) => background.kill().await,
            (Action::Remove, _) => {
                background.kill().await;
                self.0.backgrounds.forget(&background.id, cx);
            }
            (_, Some(ms)) => {
                background.wait(Duration::from_millis(ms).min(LONGEST_PATIENCE), |_| false, cx).await
            }
            (_, None) => background.wait(DEFAULT_PATIENCE, |printed| printed.unread > 0, cx).await,
        }
        Ok(background.report())
    }
}

async fn write(background: &Background, parameters: Parameters, cx: &ToolContext) -> Result<(), BoxError> {
    let data =
        parameters.data.unwrap_or_default() + if parameters.action == Action::Submit { "\n" } else { "" };
    // What is typed at a shell is a command too.
    if background.input_needs_approval && !data.is_empty() {
        cx.ask_approval(&format!("type, into `{}`", background.command.escape_debug()), &data).await?;
    }
    let mut stdin = background.stdin.lock().await;
    let written = stdin.as_mut().ok_or("Its stdin is closed.")?.write_all(data.as_bytes());
    tokio::select! {
        written = tokio::time::timeout(TIME_TO_WRITE, written) => written.map_err(|_| "It does not read its stdin, and may have got a part.")??,
        () = cx.cancelled() => return Err("It may have got a part.".into()),
    }
    stdin.take_if(|_| parameters.eof == Some(true));
    Ok(())
}

fn summary(background: &Background) -> String {
    let state = background.ending().map_or("Running".into(), |ending| ending.to_string());
    format!("{}: {state}: {:.100}\n", background.id, background.command.replace('\n', " "))
}

/// `offset` counts lines from 0. With none, this is the end.
fn log(printed: &Printed, offset: Option<usize>, limit: Option<usize>) -> String {
    let (bytes, limit) =
        (Vec::from(printed.bytes.clone()), limit.filter(|limit| *limit > 0).unwrap_or(DEFAULT_LINES));
    let lines: Vec<_> = bytes.split_inclusive(|byte| *byte == b'\n').collect();
    let skipped = offset
        .map_or(lines.len().saturating_sub(limit), |offset| offset.saturating_sub(printed.lines_dropped));
    let mut output = Output::default();
    let shown = lines.iter().skip(skipped).take(limit).inspect(|line| drop(output.push(line))).count();
    let (first, total) = (printed.lines_dropped + skipped, printed.lines_dropped + lines.len());
    format!("{}\n[{shown} of {total} lines, from offset {first}.]", output.into_text().trim_end())
        .trim_start_matches('\n')
        .into()
}
