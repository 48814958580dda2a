//! Whether an item's system prompt is still the one that it would get now.

use std::collections::HashMap;
use std::sync::Arc;

use broodline::{Error, Handle, Spawn, Supervisor};
use tokio::sync::Mutex;

use super::inputs::digest;
use crate::cli::launch::Launch;

/// This section holds the date and the git branch, which change without changing the task.
const ENVIRONMENT: &str = "\n\n## Environment\n";

pub(super) struct Prompts {
    supervisor: Supervisor,
    launch: Arc<Launch>,
    /// By agent. Each is worked out once in a run.
    digests: Mutex<HashMap<String, String>>,
}

impl Prompts {
    pub(super) fn new(supervisor: Supervisor, launch: Arc<Launch>) -> Self {
        Self { supervisor, launch, digests: Mutex::default() }
    }

    /// The digest of the prompt that the batch's own agent gets.
    pub(super) async fn of_root(&self) -> String {
        self.of_agent(&self.launch.agent).await
    }

    /// Any other agent than the batch's is taken as its subagent.
    pub(super) async fn of_agent(&self, agent: &str) -> String {
        let mut digests = self.digests.lock().await;
        if let Some(known) = digests.get(agent) {
            return known.clone();
        }
        let found = if agent == self.launch.agent {
            preview(self.launch.spawn(&self.supervisor, String::new()), &[]).await
        } else {
            let mut spawn = self.supervisor.spawn(agent, "").model(&self.launch.model);
            for (name, value) in &self.launch.settings {
                spawn = spawn.setting(name, value);
            }
            preview(spawn, &[&self.launch.agent]).await
        };
        digests.insert(agent.into(), found.clone());
        found
    }

    /// Whether the bootstrap files, and all else that hooks added to this root's prompt, are as they would be now.
    pub(super) async fn additions_are_unchanged(&self, root: &Handle, task: &str) -> Result<bool, Error> {
        let had = digest(&without_environment(&root.system_prompt().await?));
        // A hook may add a part that depends on the task.
        Ok(had == self.of_root().await
            || had == preview(self.launch.spawn(&self.supervisor, task.into()), &[]).await)
    }
}

/// A task that a hook refuses has no prompt, and so an empty digest.
async fn preview(spawn: Spawn, ancestors: &[&str]) -> String {
    let preview = Box::pin(spawn.preview(ancestors)).await;
    preview.map(|preview| digest(&without_environment(&preview.prompt))).unwrap_or_default()
}

fn without_environment(prompt: &str) -> String {
    let Some((before, section)) = prompt.rsplit_once(ENVIRONMENT) else { return prompt.into() };
    match section.trim_start().split_once("\n\n") {
        Some((_, after)) => format!("{before}\n\n{after}"),
        None => before.into(),
    }
}
