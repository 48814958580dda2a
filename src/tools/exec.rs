mod allowlist;
mod background;
mod process;
mod refusals;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use self::allowlist::Allowlist;
use self::background::Backgrounds;
pub use self::process::Process;
pub(super) use self::refusals::{Hints, Remedies};
use super::workspace::Workspace;
use crate::sandbox::{self, Invocation, Output, environment, quoted};
use crate::{Arguments, BoxError, NotStarted, Refused, Tool, ToolContext, ToolDefinition, async_trait};

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// For a command to be killed, in a container or on another host too.
pub(super) const COMMAND_GRACE: Duration = Duration::from_secs(5);

/// Which commands wait for the user's [approval](crate::Supervisor::answer_approval).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Ask {
    /// None. A call that asks for the network is refused.
    #[default]
    #[serde(alias = "off")]
    Never,
    /// Those that are not on the [allowlist](Exec::allow), and have no sandbox or one that cannot hide what is hidden.
    Unsandboxed,
    /// Those that are not on the allowlist.
    #[serde(alias = "on_miss")]
    OnMiss,
    /// All.
    Always,
}

/// `exec {command, workdir, env, timeout, memoryMb, network, background, yieldMs}`: runs a command in its workspace's
/// sandbox, with bash or else `/bin/sh`.
///
/// All that a command starts is killed when it returns, times out or is cancelled, and when this process dies. One in
/// the background also ends when its session is steered or its task is over.
#[derive(Clone, Debug)]
pub struct Exec {
    workspace: Workspace,
    passed: Vec<String>,
    ask: Ask,
    allowlist: Allowlist,
    backgrounds: Arc<Backgrounds>,
}

/// What the schema skips is taken all the same. Every request would pay for listing it.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Parameters {
    command: String,
    /// Default: the workspace
    workdir: Option<String>,
    #[schemars(skip)]
    env: Option<BTreeMap<String, String>>,
    /// In seconds
    timeout: Option<f64>,
    memory_mb: Option<u64>,
    /// Ask the user for it
    network: Option<bool>,
    /// Return at once; see process
    background: Option<bool>,
    #[schemars(skip)]
    yield_ms: Option<u64>,
    #[schemars(skip)]
    elevated: Option<bool>,
    /// This and the next four are OpenClaw's. The config decides such things, and there is no terminal.
    #[schemars(skip)]
    #[serde(rename = "pty")]
    _pty: Option<IgnoredAny>,
    #[schemars(skip)]
    #[serde(rename = "host")]
    _host: Option<IgnoredAny>,
    #[schemars(skip)]
    #[serde(rename = "security")]
    _security: Option<IgnoredAny>,
    #[schemars(skip)]
    #[serde(rename = "ask")]
    _ask: Option<IgnoredAny>,
    #[schemars(skip)]
    #[serde(rename = "node")]
    _node: Option<IgnoredAny>,
}

impl Exec {
    /// Runs commands in this workspace, without asking anyone.
    pub fn new(workspace: Workspace) -> Self {
        let (passed, ask, allowlist, backgrounds) = Default::default();
        Self { workspace, passed, ask, allowlist, backgrounds }
    }

    /// Sets which commands need approval.
    pub fn ask(self, ask: Ask) -> Self {
        Self { ask, ..self }
    }

    /// Adds the first words of commands that need no approval, such as `git status`. In a word, `*` matches
    /// anything but `/` and `..`.
    /// A chained or substituted command needs none only if every part begins so.
    pub fn allow(mut self, beginnings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        beginnings.into_iter().for_each(|beginning| self.allowlist.add(beginning.as_ref()));
        self
    }

    /// The longest that a call may ask for, and what it gets in the background or with no sandbox. Default: 30 minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { workspace: self.workspace.max_timeout(timeout), ..self }
    }

    /// Passes these variables on to commands, which otherwise get only a few such as `PATH` and `HOME`.
    pub fn pass_env(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.passed.extend(names.into_iter().map(Into::into));
        self
    }

    /// The tool that reaches the commands which this one has put in the background.
    pub fn process(&self) -> Process {
        Process(self.clone())
    }

    /// Whether any command could need approval.
    #[doc(hidden)]
    pub fn may_ask(&self) -> bool {
        self.ask != Ask::Never
    }

    /// Whether a command that is not on the allowlist needs approval, whatever it asks for and the workspace holds.
    fn asks_by_default(&self) -> bool {
        match self.ask {
            Ask::Never => false,
            Ask::Unsandboxed => self.workspace.sandbox.name().is_none(),
            Ask::OnMiss | Ask::Always => true,
        }
    }

    /// Gets the approval that the command needs, and gives it the network if that was approved. Returns whether what is
    /// typed into it needs approval too.
    async fn approve(
        &self,
        parameters: &Parameters,
        job: &mut Invocation,
        cx: &ToolContext,
    ) -> Result<bool, BoxError> {
        let sandbox = &self.workspace.sandbox;
        let wants_network = parameters.network == Some(true)
            && !job.has_network
            && sandbox.name().is_some()
            && sandbox.is_local();
        if wants_network && self.ask == Ask::Never {
            return Err("The network needs approval, and `[exec] ask` is `never`. Only the user can give it, by `[sandbox] network`.".into());
        }
        let exposure = if self.ask == Ask::Unsandboxed { self.workspace.exposure(job).await? } else { None };
        let is_guarded = self.asks_by_default() || exposure.is_some();
        // A variable such as `PATH` or `PAGER` makes any command another.
        let is_listed = parameters.env.iter().all(BTreeMap::is_empty)
            && self.allowlist.allows(&parameters.command, &job.folder);
        if wants_network || self.ask == Ask::Always || (is_guarded && !is_listed) {
            let whereabouts = self.workspace.whereabouts(&job.folder);
            let network = if wants_network { ", with network access" } else { "" };
            let action = format!("run, {whereabouts}{}{network}", exposure.unwrap_or_default());
            cx.ask_approval(&action, &parameters.as_one_line()).await?;
        }
        job.has_network |= wants_network;
        Ok(is_guarded || wants_network)
    }

    fn remedies(&self, job: &Invocation, limit: Duration, cx: &ToolContext) -> Remedies {
        let mut remedies = Remedies::in_config(cx);
        if cx.is_check() {
            return remedies;
        }
        if limit < self.workspace.max_timeout {
            remedies.time = "A call can ask for more by `timeout`";
        }
        remedies.memory = if job.quota.memory < self.workspace.memory_cap() {
            "A call can ask for more by `memoryMb`, or the user can raise `[sandbox] memory`"
        } else {
            "The user can raise `[exec] memory`"
        };
        if self.may_ask() {
            remedies.network = "A call can ask for it by `network`, or the user can set `[sandbox] network`";
        }
        remedies
    }

    fn limit(
        &self,
        parameters: &Parameters,
        job: &Invocation,
        cx: &ToolContext,
    ) -> Result<Duration, BoxError> {
        let asked = Duration::try_from_secs_f64(parameters.timeout.unwrap_or(0.0));
        Ok(match asked.map_err(|_| "timeout must be a number of seconds.")? {
            _ if cx.is_check() => job.quota.timeout,
            asked if !asked.is_zero() => asked.min(self.workspace.max_timeout),
            _ if self.workspace.sandbox.name().is_none() || parameters.patience().is_some() => {
                self.workspace.max_timeout
            }
            _ => job.quota.timeout.min(self.workspace.max_timeout),
        })
    }
}

impl Parameters {
    /// The variables change what a command does, so the user sees them too.
    fn as_one_line(&self) -> String {
        let variables = self
            .env
            .iter()
            .flatten()
            .map(|(name, value)| format!("export {}; ", quoted(&format!("{name}={value}"))));
        variables.chain([self.command.clone()]).collect()
    }

    /// How long the call waits before it leaves the command in the background, if it ever does.
    fn patience(&self) -> Option<Duration> {
        let at_once = self.background.filter(|background| *background).map(|_| 0);
        at_once.or(self.yield_ms.filter(|ms| *ms > 0)).map(Duration::from_millis)
    }
}

/// Starts it, unless the call is cancelled first.
pub(super) async fn start(
    workspace: &Workspace,
    job: Invocation,
    cx: &ToolContext,
) -> Result<sandbox::Process, BoxError> {
    tokio::select! {
        biased;
        () = cx.cancelled() => Err(NotStarted.into()),
        // No other answer would mend a broken sandbox, so a check is not tried again.
        started = workspace.sandbox.start(job) => Ok(started.map_err(|cause| Refused::new(cause.to_string()))?),
    }
}

#[async_trait]
impl Tool for Exec {
    fn definition(&self) -> ToolDefinition {
        let description = match self.workspace.sandbox.name() {
            None => "Run a shell command. Nothing it starts outlives it.".into(),
            Some(_) => format!(
                "Run a shell command in a sandbox, for {} s by default. Nothing it starts outlives it.",
                self.workspace.sandbox.quota.timeout.min(self.workspace.max_timeout).as_secs()
            ),
        };
        ToolDefinition::of::<Parameters>("exec", description)
    }

    fn grace(&self) -> Duration {
        COMMAND_GRACE
    }

    fn sandbox(&self) -> Option<String> {
        self.workspace.sandbox_name()
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let parameters: Parameters = arguments.parse()?;
        if parameters.elevated == Some(true) && self.workspace.sandbox.name().is_some() {
            return Err(
                "No call can leave the sandbox. Only the user can lift it, by `[sandbox] backend`.".into()
            );
        }
        let words = sandbox::command_line(&parameters.command);
        let mut job = self.workspace.job(cx, parameters.workdir.clone(), words).await?;
        job.merges_output = true;
        job.is_background = parameters.patience().is_some();
        job.variables = environment::named(|name| self.passed.iter().any(|passed| passed == name));
        job.variables.extend(parameters.env.clone().unwrap_or_default());
        // Where memory has no limit, there is nothing to ask for.
        if let Some(asked) = parameters.memory_mb.filter(|_| job.quota.memory > 0) {
            let asked = asked.saturating_mul(1 << 20).min(self.workspace.memory_cap());
            job.quota.memory = job.quota.memory.max(asked);
        }
        let limit = self.limit(&parameters, &job, cx)?;
        let input_needs_approval = self.approve(&parameters, &mut job, cx).await?;
        let mut hints = Hints::new(&self.workspace, &job, self.remedies(&job, limit, cx));
        hints.has_background_command = self.backgrounds.of(cx).iter().any(|it| it.ending().is_none());
        if let Some(patience) = parameters.patience() {
            self.backgrounds.make_room(cx)?;
            let process = start(&self.workspace, job, cx).await?;
            let hints = hints.for_process(&process);
            return self
                .backgrounds
                .adopt(process, parameters.command, limit, hints, input_needs_approval, cx)
                .first_report(patience, cx)
                .await;
        }
        let mut output = Output::default();
        let show = |_, bytes: &[u8]| drop(output.push(bytes).inspect(|lines| cx.update(lines)));
        let process = start(&self.workspace, job, cx).await?;
        let hints = hints.for_process(&process);
        let ending = process.finish(limit, cx.cancelled(), show).await?;
        hints.verdict(output.into_text(), ending)
    }
}
