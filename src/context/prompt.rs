//! The hook that puts bootstrap files and the skills menu into the system prompt.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::access::Access;
use super::{Bootstrap, BootstrapFile, Skills, Warning};
use crate::tools::Workspace;
use crate::{Advice, BoxError, Hook, HookContext, HookPoint, Moment, PromptPart, Spec, async_trait};

/// A hook that adds the bootstrap files and the menu of skills to the prompts of a tree, as they are when its root's
/// task begins, and lets its agents read the skills' directories.
#[derive(Clone, Debug)]
pub struct WorkspacePrompt {
    workspace: PathBuf,
    rules: Workspace,
    bootstrap: Bootstrap,
    skills: Skills,
    agent_dirs: BTreeMap<String, PathBuf>,
    /// The warnings already logged, so that they are not repeated for every task.
    warned: Arc<Mutex<HashSet<String>>>,
}

impl WorkspacePrompt {
    /// `workspace` is used for roots that have no workspace [setting](Workspace::SETTING).
    pub fn new(workspace: impl Into<PathBuf>) -> Self {
        Self {
            workspace: workspace.into(),
            rules: Workspace::new("."),
            bootstrap: Bootstrap::default(),
            skills: Skills::default(),
            agent_dirs: BTreeMap::new(),
            warned: Arc::default(),
        }
    }

    /// Leaves out the bootstrap files and skills that `rules` hides from the file tools. Without this, only the secrets
    /// that every [`Workspace`] hides are left out.
    pub fn hidden_by(self, rules: Workspace) -> Self {
        Self { rules, ..self }
    }

    /// Sets the limits on bootstrap files, which hold for the workspace's and for each agent's own.
    pub fn bootstrap(self, bootstrap: Bootstrap) -> Self {
        Self { bootstrap, ..self }
    }

    /// Sets where skills are found, and which are offered.
    pub fn skills(self, skills: Skills) -> Self {
        Self { skills, ..self }
    }

    /// Gives an agent bootstrap files of its own, which come before the workspace's.
    pub fn agent_folder(mut self, agent: impl Into<String>, dir: impl Into<PathBuf>) -> Self {
        self.agent_dirs.insert(agent.into(), dir.into());
        self
    }

    fn snapshot(&self, root: &Spec) -> Advice {
        let workspace = root.settings.get(Workspace::SETTING).map_or(self.workspace.as_path(), Path::new);
        let workspace = workspace.canonicalize().unwrap_or(workspace.into());
        // Guests must not see the owner's notes, and scheduled jobs do not need them.
        let is_brief = root.is_guest || root.lane() == "cron";
        let bootstrap =
            if is_brief { self.bootstrap.clone().essentials_only() } else { self.bootstrap.clone() };
        let configured = self.skills.configured_dirs().chain(self.agent_dirs.values().cloned());
        let granted: Vec<_> = configured.filter_map(|dir| dir.canonicalize().ok()).collect();
        let access = Access { rules: &self.rules, root: &workspace, granted: &granted };
        let mut advice = Advice::default();
        let own = self.agent_dirs.iter().map(|(agent, dir)| (Some(agent), dir));
        for (agent, dir) in own.chain([(None, &workspace)]) {
            let found = bootstrap.read_visible([dir], Some(&access));
            self.warn(&found.warnings);
            for file in found.files {
                advice = advice.part(part(file, agent));
            }
        }
        let survey = self.skills.survey_visible(&workspace, Some(&access));
        self.warn(&survey.warnings);
        let readable_dirs = self.skills.readable_dirs(&workspace, &survey);
        let readable: Vec<_> =
            readable_dirs.iter().filter_map(|dir| dir.to_str()).filter(|dir| !dir.contains('\n')).collect();
        if !readable.is_empty() || root.settings.contains_key(Workspace::READABLE) {
            advice = advice.setting(Workspace::READABLE, readable.join("\n"));
        }
        advice.part(PromptPart::new("skills", survey.menu).with_tool("read"))
    }

    fn warn(&self, warnings: &[Warning]) {
        for warning in warnings.iter().map(Warning::to_string) {
            if self.warned.lock().insert(warning.clone()) {
                tracing::warn!("{}", warning.replace(char::is_control, " "));
            }
        }
    }
}

fn part(file: BootstrapFile, agent: Option<&String>) -> PromptPart {
    let name = file.path.file_name().unwrap_or_default().to_string_lossy();
    let title = agent.map_or(name.to_string(), |agent| format!("{name} of the agent {agent}"));
    let mut part = PromptPart::new(&title, format!("## {title}\n\n{}", file.text));
    if let Some(agent) = agent {
        part = part.for_agent(agent);
    }
    if file.is_essential() { part } else { part.for_roots() }
}

#[async_trait]
impl Hook for WorkspacePrompt {
    fn name(&self) -> &str {
        "workspace prompt"
    }

    fn points(&self) -> Vec<HookPoint> {
        vec![HookPoint::BeforeSnapshot]
    }

    /// The timeout is long because thousands of roots may start together and queue for a thread.
    fn timeout(&self) -> Duration {
        Duration::from_secs(600)
    }

    async fn call(&self, moment: &Moment, cx: &HookContext) -> Result<Advice, BoxError> {
        if matches!(moment, Moment::BeforeSnapshot { mid_task: true, .. }) {
            return Ok(Advice::default());
        }
        static THREADS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(4);
        let own = self.clone();
        let cx = cx.clone();
        let _thread = THREADS.acquire().await?;
        Ok(tokio::task::spawn_blocking(move || own.snapshot(cx.session())).await?)
    }
}
