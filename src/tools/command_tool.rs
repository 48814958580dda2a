use std::time::Duration;

use serde_json::{Map, Value};
use tokio::io::AsyncWriteExt;

use super::Workspace;
use super::exec::{COMMAND_GRACE, DEFAULT_TIMEOUT, Hints, Remedies, start};
use crate::sandbox::{Output, Stream, environment};
use crate::{Arguments, BoxError, Tool, ToolContext, ToolDefinition, async_trait};

/// A tool that is a program. It runs in its workspace's sandbox, and gets the call's arguments as one line of JSON on
/// stdin and in no other way. What it prints is the result; if it fails, its stderr is shown too.
#[derive(Debug)]
pub struct CommandTool {
    definition: ToolDefinition,
    workspace: Workspace,
    words: Vec<String>,
    passed: Vec<String>,
    timeout: Option<Duration>,
    replay_safe: bool,
    asks: bool,
    asks_if_exposed: bool,
}

impl CommandTool {
    /// `words` are the program and its arguments. With the feature `schema`, a call that does not match the definition's
    /// schema never reaches it.
    pub fn new(
        definition: ToolDefinition,
        workspace: Workspace,
        words: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let words = words.into_iter().map(Into::into).collect();
        Self {
            definition,
            workspace,
            words,
            passed: Vec::new(),
            timeout: None,
            replay_safe: false,
            asks: false,
            asks_if_exposed: false,
        }
    }

    /// Sets its time. Default: a sandboxed command's, or 30 minutes with no sandbox.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Passes these variables on to it.
    pub fn pass_env(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.passed.extend(names.into_iter().map(Into::into));
        self
    }

    /// Says that a call [may run twice](Tool::replay_safe) without harm.
    pub fn safe_to_replay(self) -> Self {
        Self { replay_safe: true, ..self }
    }

    /// Has each call wait for the user's approval.
    pub fn ask(self) -> Self {
        Self { asks: true, ..self }
    }

    /// Has a call wait for approval where the sandbox cannot keep it from something hidden.
    pub fn ask_if_exposed(self) -> Self {
        Self { asks_if_exposed: true, ..self }
    }
}

#[async_trait]
impl Tool for CommandTool {
    fn definition(&self) -> ToolDefinition {
        self.definition.clone()
    }

    fn replay_safe(&self) -> bool {
        self.replay_safe
    }

    fn grace(&self) -> Duration {
        COMMAND_GRACE
    }

    fn sandbox(&self) -> Option<String> {
        self.workspace.sandbox_name()
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let input = Value::Object(arguments.parse::<Map<_, _>>()?);
        #[cfg(feature = "schema")]
        self.definition.check(&input).await?;
        let mut job = self.workspace.job(cx, None, self.words.clone()).await?;
        let exposure =
            if self.asks_if_exposed && !self.asks { self.workspace.exposure(&job).await? } else { None };
        if self.asks || exposure.is_some() {
            let action = format!(
                "call {} as {:?}, {}{}",
                self.definition.name,
                self.words,
                self.workspace.whereabouts(&job.folder),
                exposure.unwrap_or_default()
            );
            cx.ask_approval(&action, &input.to_string()).await?;
        }
        job.variables = environment::named(|name| self.passed.iter().any(|passed| passed == name));
        let limit = self.timeout.unwrap_or(if self.sandbox().is_some() {
            job.quota.timeout
        } else {
            DEFAULT_TIMEOUT
        });
        let remedies =
            Remedies { time: "The user can raise this tool's `timeout`", ..Remedies::in_config(cx) };
        let hints = Hints::new(&self.workspace, &job, remedies);
        let mut process = start(&self.workspace, job, cx).await?;
        let hints = hints.for_process(&process);
        if let Some(mut stdin) = process.stdin.take() {
            // It need not read it.
            tokio::spawn(async move { stdin.write_all(format!("{input}\n").as_bytes()).await });
        }
        let (mut result, mut all) = (Output::default(), Output::default());
        let take = |stream, bytes: &[u8]| {
            all.push(bytes).inspect(|lines| cx.update(lines));
            (stream == Stream::Out).then(|| result.push(bytes));
        };
        let ending = process.finish(limit, cx.cancelled(), take).await?;
        hints.verdict(if ending.is_success() { result } else { all }.into_text(), ending)
    }
}
