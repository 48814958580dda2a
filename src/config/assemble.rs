use std::path::Path;

use super::Config;
use super::models::Providers;
use super::toolbox::Toolbox;
use crate::context::EnvironmentPrompt;
use crate::{Agent, Builder, Limits};

const PROMPT: &str = "You are an agent that works in a folder of files. Use your tools to find things out \
    rather than guess, and give independent parts of a large task to subagents if you can.";

/// Adds the gateway's tools to an agent that it runs.
pub type Served<'a> = dyn Fn(Agent) -> Agent + Sync + 'a;

impl Config {
    /// Gives the builder its agents, models and limits. `store` is the path of its store.
    pub async fn configure(
        &self,
        builder: Builder,
        store: &Path,
        served: Option<&Served<'_>>,
    ) -> Result<Builder, String> {
        let providers = Providers::new(self);
        let toolbox = Toolbox::new(self, store, &providers).await?;
        let token = super::keys::read_secret(&super::token_file(store.parent().unwrap_or(store)));
        let mut builder = self.secrets().into_iter().chain(token).fold(builder, Builder::secret);
        for (name, table) in self.agent_tables() {
            let base = if table.outside.is_some() { "" } else { PROMPT };
            let prompt = format!("{base}\n\n{}", table.prompt.replace("\r\n", "\n").trim());
            let agent = self.describe(&table, &providers).prompt(prompt.trim());
            let agent =
                served.into_iter().fold(agent, |agent, equip| equip(agent).tool(toolbox.canvas(name)));
            builder = builder.agent(name, toolbox.equip(name, agent, &providers)?);
        }
        let builder = builder.hook(
            self.workspace_prompt(store.parent().unwrap_or(store))?
                .hidden_by(toolbox.workspace(super::MAIN_AGENT)),
        );
        let builder = toolbox.notes.iter().fold(builder, |builder, notes| self.hook_notes(builder, notes));
        let max_children = self.limits.max_children.unwrap_or(Limits::DEFAULT_MAX_CHILDREN);
        let mut environment = EnvironmentPrompt::default().max_children(max_children);
        for name in self.agent_names() {
            environment = environment.agent(name, toolbox.workspace(name));
            // A service may have no state home, and then nothing reads the register either.
            if let Ok(workspace) = self.workspace_of(name)
                && let Err(error) = crate::state::register_workspace(&workspace)
            {
                tracing::debug!(%error, "a workspace is not registered");
            }
        }
        let builder = self.add_hooks(builder).hook(environment);
        let worktrees = toolbox.worktrees(&store.with_file_name(crate::state::WORKTREES_DIR));
        Ok(builder.worktrees(worktrees).models(providers).limits(self.limits()))
    }

    pub fn lanes(&self) -> impl Iterator<Item = (String, usize)> {
        self.lanes.iter().map(|(name, width)| (name.clone(), width.get()))
    }

    pub fn limits(&self) -> Limits {
        let table = &self.limits;
        let limits = table.max_spawn_depth.into_iter().fold(Limits::default(), Limits::max_spawn_depth);
        let limits = table.max_children.into_iter().fold(limits, Limits::max_children);
        let limits = table.max_agents.into_iter().fold(limits, Limits::max_agents);
        let limits = table.max_turns.into_iter().map(Into::into).fold(limits, Limits::max_turns);
        let limits = table.max_tokens.into_iter().map(Into::into).fold(limits, Limits::max_tokens);
        let limits = table.max_cost.into_iter().fold(limits, Limits::max_cost);
        table.run_timeout.into_iter().map(|span| span.0).fold(limits, Limits::run_timeout)
    }
}
