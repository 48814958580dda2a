//! Whether an item's system prompt is still the one that it would get now.
//!
//! That prompt is its agent's own, from the config, and the parts that hooks add, such as the bootstrap files.

use std::collections::{BTreeMap, HashMap};

use tokio::sync::Mutex;

use super::files::digest;
use crate::config::Config;
use crate::{Error, Handle, PromptPart, Row};

/// These parts give the date, the git branch and the limits, which change without changing the task.
const VOLATILE_PARTS: [&str; 3] = ["commands", "environment", "subagent limit"];
/// A hook may give every task another prompt, so the verdicts that are kept need a bound.
const MAX_VERDICTS: usize = 1_000;

pub(super) struct Prompts {
    /// The digest of each agent's own prompt.
    pub(super) of_agents: BTreeMap<String, String>,
    /// Whether the added parts of each stored version are current. Most items share one version.
    verdicts: Mutex<HashMap<Option<String>, bool>>,
}

impl Prompts {
    pub(super) fn new(config: &Config) -> Self {
        let of_agents = config.agent_prompts().map(|(name, prompt)| (name.into(), digest(&prompt))).collect();
        Self { of_agents, verdicts: Mutex::default() }
    }

    /// Whether the parts that hooks added to this root's prompt are as they would be now.
    pub(super) async fn added_parts_are_current(&self, tree: &Handle, root: &Row) -> Result<bool, Error> {
        let mut verdicts = self.verdicts.lock().await;
        if let Some(verdict) = verdicts.get(&root.spec.briefing) {
            return Ok(*verdict);
        }
        let essential = |mut parts: Vec<PromptPart>| {
            parts.retain(|part| !VOLATILE_PARTS.contains(&part.name.as_str()));
            parts
        };
        let had = essential(tree.prompt_parts().await?);
        // A task that a hook now refuses has no prompt at all.
        let verdict = Box::pin(tree.fresh_prompt_parts()).await.is_ok_and(|parts| essential(parts) == had);
        if verdicts.len() >= MAX_VERDICTS {
            verdicts.clear();
        }
        verdicts.insert(root.spec.briefing.clone(), verdict);
        Ok(verdict)
    }
}
