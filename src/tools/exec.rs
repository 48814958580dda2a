use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::time::timeout;

use super::output::Output;
use super::process_group::ProcessGroup;
use super::workspace::Workspace;
use crate::{Arguments, BoxError, NotStarted, Refused, Tool, ToolContext, ToolDefinition, async_trait};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// From SIGTERM to SIGKILL: enough to remove a lock file, and no more.
const TIME_TO_CLEAN_UP: Duration = Duration::from_millis(200);
/// A process that escaped may hold the pipe open for ever.
const TIME_TO_DRAIN: Duration = Duration::from_millis(500);

/// What a command inherits, with the `LC_*` family. A list of what to keep cannot miss a key, as a
/// list of what to remove would.
const INHERITED: [&str; 22] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LANGUAGE",
    "TERM",
    "TZ",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "CARGO_HOME",
    "RUSTUP_HOME",
    "GOPATH",
    "JAVA_HOME",
    "NVM_DIR",
    "PYENV_ROOT",
    "VIRTUAL_ENV",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

/// Decides whether a command may run.
#[async_trait]
pub trait Approver: Send + Sync + 'static {
    /// `command` is all that would run, as one shell line. An error refuses it, and is shown to the model.
    async fn approve(&self, command: &str, cx: &ToolContext) -> Result<(), BoxError>;
}

/// `exec {command, workdir, env, timeout}`: runs a command with `/bin/sh`, with all the rights of
/// this process.
///
/// The command has a process group of its own, which is killed when it returns, times out or is
/// cancelled, and when this process dies. On Linux that includes processes which left the group.
pub struct Exec {
    workspace: Workspace,
    timeout: Duration,
    passed: Vec<String>,
    approver: Option<Box<dyn Approver>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Parameters {
    command: String,
    /// Default: the workspace
    workdir: Option<String>,
    #[schemars(skip)]
    env: Option<BTreeMap<String, String>>,
    /// In seconds
    timeout: Option<f64>,
}

enum Ending {
    Exited(ExitStatus),
    TimedOut,
    Cancelled,
}

impl Exec {
    /// Runs commands in this workspace, without asking anyone.
    pub fn new(workspace: Workspace) -> Self {
        Self { workspace, timeout: DEFAULT_TIMEOUT, passed: Vec::new(), approver: None }
    }

    /// Asks before each command.
    pub fn ask(self, approver: impl Approver) -> Self {
        Self { approver: Some(Box::new(approver)), ..self }
    }

    /// The longest that a command may run; a call may ask for less. Default: 30 minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Passes these variables on to commands, which otherwise get only a few such as `PATH` and `HOME`.
    pub fn pass_env(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.passed.extend(names.into_iter().map(Into::into));
        self
    }

    fn inherits(&self, name: &str) -> bool {
        INHERITED.contains(&name)
            || name.starts_with("LC_")
            || self.passed.iter().any(|passed| passed == name)
    }

    async fn run(
        &self,
        parameters: Parameters,
        folder: PathBuf,
        limit: Duration,
        cx: &ToolContext,
    ) -> std::io::Result<(Ending, String)> {
        let (printed, printer) = std::io::pipe()?;
        let mut printed = pipe::Receiver::from_owned_fd(printed.into())?;
        let inherited =
            std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(|name| self.inherits(name)));
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "--", &parameters.command]).current_dir(folder);
        command.env_clear().envs(inherited).envs(parameters.env.unwrap_or_default());
        command.stdin(Stdio::null()).stdout(printer.try_clone()?).stderr(printer);
        let mut group = ProcessGroup::new().await?;
        let mut child = group.spawn(command)?;

        let supervise = async {
            let ending = tokio::select! {
                status = child.wait() => Ending::Exited(status?),
                () = tokio::time::sleep(limit) => Ending::TimedOut,
                () = cx.cancelled() => Ending::Cancelled,
            };
            if !matches!(ending, Ending::Exited(_)) {
                group.ask_to_end();
                let _ = timeout(TIME_TO_CLEAN_UP, child.wait()).await;
            }
            group.kill().await;
            let _ = child.kill().await;
            std::io::Result::Ok(ending)
        };
        let mut output = Output::default();
        let ending = {
            let mut collect = std::pin::pin!(async {
                let mut buffer = vec![0; 16_384];
                while let Ok(count @ 1..) = printed.read(&mut buffer).await {
                    output.push(&buffer[..count]).inspect(|lines| cx.update(lines));
                }
            });
            let mut supervise = std::pin::pin!(supervise);
            tokio::select! {
                ending = &mut supervise => {
                    let _ = timeout(TIME_TO_DRAIN, &mut collect).await;
                    ending?
                }
                () = &mut collect => supervise.await?,
            }
        };
        Ok((ending, output.into_text()))
    }
}

impl Parameters {
    /// The folder and the variables change what a command does, so the approver sees them too.
    fn as_one_line(&self) -> String {
        let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        let folder = self.workdir.iter().map(|folder| format!("cd {}; ", quoted(folder)));
        let variables = self
            .env
            .iter()
            .flatten()
            .map(|(name, value)| format!("export {}; ", quoted(&format!("{name}={value}"))));
        folder.chain(variables).chain([self.command.clone()]).collect()
    }
}

#[async_trait]
impl Tool for Exec {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<Parameters>("exec", "Run a shell command. Nothing it starts outlives the call.")
    }

    fn grace(&self) -> Duration {
        Duration::from_secs(5)
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let parameters: Parameters = arguments.parse()?;
        let asked = Duration::try_from_secs_f64(parameters.timeout.unwrap_or(0.0));
        let asked = asked.map_err(|_| "timeout must be a number of seconds.")?;
        let limit = if asked.is_zero() { self.timeout } else { asked.min(self.timeout) };
        let folder = self.workspace.visit(cx, parameters.workdir.clone().unwrap_or(".".into()), |place| {
            if place.is_folder() { Ok(place.absolute) } else { Err("this is not a folder".into()) }
        });
        let folder = folder.await?;
        let line = parameters.as_one_line();
        let approval = async {
            match &self.approver {
                Some(approver) => approver.approve(&line, cx).await,
                None => Ok(()),
            }
        };
        tokio::select! {
            biased;
            () = cx.cancelled() => return Err(NotStarted.into()),
            approval = approval => approval.map_err(|why| Refused(why.to_string()))?,
        }
        let ran = self.run(parameters, folder, limit, cx).await;
        let (ending, output) = ran.map_err(|error| format!("The command could not be run: {error}"))?;
        let verdict = match ending {
            Ending::Exited(status) if status.success() && output.is_empty() => {
                return Ok("[No output.]".into());
            }
            Ending::Exited(status) if status.success() => return Ok(output),
            Ending::Exited(status) => format!("Failed with {status}"),
            Ending::TimedOut => format!("Killed: it timed out after {limit:?}"),
            Ending::Cancelled => "Killed: the call was cancelled".into(),
        };
        Err(format!("{}\n[{verdict}.]", output.trim_end()).trim_start_matches('\n').into())
    }
}

impl fmt::Debug for Exec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exec")
            .field("workspace", &self.workspace)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
