//! The part of the system prompt that tells an agent where it is.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use crate::sandbox::{Repository, worktree};
use crate::tools::{GitWorktrees, Workspace};
use crate::{
    Advice, BoxError, Hook, HookContext, HookPoint, Moment, PromptPart, Spec, Timestamp, async_trait,
};

static SYSTEM: LazyLock<String> = LazyLock::new(describe_system);

/// A hook that tells agents their directory, the date, the system, the git branch, their shell and what their sandbox allows.
///
/// The facts are taken when a root's task begins, and are the same for its whole tree. Add this after the other hooks, so that
/// what changes from day to day comes last and a provider's cache of the rest stays valid.
#[derive(Clone, Debug, Default)]
pub struct EnvironmentPrompt {
    workspaces: BTreeMap<String, Workspace>,
    max_children: Option<u32>,
}

impl EnvironmentPrompt {
    /// Describes `workspace` to the agent with this name. It should be the workspace that the agent's tools use.
    pub fn agent(mut self, name: impl Into<String>, workspace: Workspace) -> Self {
        self.workspaces.insert(name.into(), workspace);
        self
    }

    /// Tells the agents that can spawn how many children they may have at once.
    pub fn max_children(self, max_children: u32) -> Self {
        Self { max_children: Some(max_children), ..self }
    }

    fn for_tree(&self, root: &Spec) -> Advice {
        let mut advice = Advice::default();
        if let Some(count) = self.max_children {
            let text = format!("You may have at most {count} subagents at work at once.");
            advice = advice.part(PromptPart::new("subagent limit", text).with_tool("sessions_spawn"));
        }
        for (agent, workspace) in &self.workspaces {
            let commands = format!("## Commands\n\n{}", workspace.sandbox_facts(root));
            advice = advice
                .part(PromptPart::new("commands", commands).for_agent(agent).with_tool("exec"))
                .part(PromptPart::new("environment", describe(workspace, root)).for_agent(agent));
        }
        advice
    }
}

fn describe(workspace: &Workspace, root: &Spec) -> String {
    let mut lines = vec!["## Environment".to_owned()];
    // Guests are not told the owner's paths and branches, and those of a remote host are unknown here.
    if !root.is_guest && workspace.sandbox.is_local() {
        let directory = workspace.root(root);
        let directory = directory.canonicalize().unwrap_or(directory);
        lines.push(format!("Working directory: {directory:?}"));
        lines.push(format!("Git: {}", describe_checkout(&directory)));
    }
    if !root.is_guest && workspace.sandbox.uses_host_programs() {
        lines.push(format!("System: {}", *SYSTEM));
    }
    lines.push(format!("Date: {}", today()));
    lines.join("\n")
}

/// Quotes the branch name, since it is untrusted text from the repository.
fn describe_checkout(directory: &Path) -> String {
    match Repository::of(directory).map(|repository| repository.branch()) {
        None => "not a repository".into(),
        Some(None) => "a repository, on no branch that is known".into(),
        Some(Some(branch)) => format!("on the branch {branch:?}"),
    }
}

/// Omits the time of day, so that the prompt stays cacheable all day.
fn today() -> String {
    let millis = i64::try_from(Timestamp::now().as_millis()).unwrap_or_default();
    let now = jiff::Timestamp::from_millisecond(millis)
        .unwrap_or_default()
        .to_zoned_datetime(jiff::tz::TimeZone::system());
    now.strftime("%A, %Y-%m-%d (UTC%:z)").to_string()
}

fn describe_system() -> String {
    let release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    let name = name.map_or(std::env::consts::OS, |name| name.trim_matches('"'));
    format!("{name}, {}", std::env::consts::ARCH)
}

/// Appends to the tree's description without changing it, so that siblings share a prompt prefix.
fn for_worktree(session: &Spec) -> Advice {
    let Some(directory) = session.settings.get(Workspace::SETTING) else { return Advice::default() };
    let mut text = format!(
        "Your own working directory is {}the git worktree {directory:?}, {}. Change files only there.",
        if session.parent.is_some() { "instead " } else { "" },
        describe_checkout(Path::new(directory))
    );
    if let Some(description) = worktree::describe(&session.settings, Path::new(directory)) {
        text += &format!(" {description} Commands may show the worktree at the original's path.");
    }
    Advice::default().part(PromptPart::new("worktree", text))
}

#[async_trait]
impl Hook for EnvironmentPrompt {
    fn name(&self) -> &str {
        "environment prompt"
    }

    fn points(&self) -> Vec<HookPoint> {
        vec![HookPoint::BeforeSnapshot, HookPoint::BeforePromptBuild]
    }

    /// Skipping this hook saves most children a step before their first request.
    fn applies_to(&self, point: HookPoint, session: &Spec) -> bool {
        point == HookPoint::BeforeSnapshot || GitWorktrees::is_in_one(session)
    }

    async fn call(&self, moment: &Moment, cx: &HookContext) -> Result<Advice, BoxError> {
        Ok(match moment {
            Moment::BeforeSnapshot { mid_task: false, .. } => self.for_tree(cx.session()),
            Moment::BeforePromptBuild { mid_task: false, .. } => for_worktree(cx.session()),
            _ => Advice::default(),
        })
    }
}
