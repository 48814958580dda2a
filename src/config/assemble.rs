use std::path::Path;

use broodline::store::Sqlite;
use broodline::tools::{Approver, Edit, Exec, Read, Workspace, Write};
use broodline::{Agent, Builder, Limits};

use super::agents::AgentTable;
use super::models::Providers;
use super::values::Span;
use super::{Ask, Backend, Config, FILE_NAME};

const PROMPT: &str = "You are an agent that works in a folder of files. Use your tools to find things out \
    rather than guess, and give independent parts of a large task to subagents if you can.";

impl Config {
    /// Gives the builder its agents, models and limits. `store` is the path of its store.
    pub(crate) fn configure(
        &self,
        builder: Builder,
        store: &Path,
        approver: impl Approver + Clone,
    ) -> Builder {
        let (providers, workspace) = (Providers::new(self), self.guarded_workspace(store));
        let builder = self.secrets().into_iter().fold(builder, Builder::secret);
        let builder = self.agent_tables().fold(builder, |builder, (name, table)| {
            builder.agent(
                name,
                self.equip(self.describe(&table, &providers), &table, &workspace, approver.clone()),
            )
        });
        builder.models(providers).limits(self.limits())
    }

    pub(crate) fn lanes(&self) -> impl Iterator<Item = (String, usize)> {
        self.lanes.iter().map(|(name, width)| (name.clone(), width.get()))
    }

    /// An agent that could write a config, or git's, could lift its own limits or have a command run unasked.
    fn guarded_workspace(&self, store: &Path) -> Workspace {
        let configs = self.source.file().map(Into::into).into_iter().chain(Self::users_file());
        let workspace = Workspace::new(".").read_only_name(FILE_NAME).read_only_name(".git");
        let workspace = configs.fold(workspace, Workspace::read_only);
        Sqlite::files(store).into_iter().chain(self.secret_files()).fold(workspace, Workspace::hide)
    }

    fn equip(
        &self,
        agent: Agent,
        table: &AgentTable,
        workspace: &Workspace,
        approver: impl Approver,
    ) -> Agent {
        let mut exec = Exec::new(workspace.clone()).pass_env(&self.exec.pass_env);
        if let Some(timeout) = self.exec.timeout.and_then(Span::positive) {
            exec = exec.timeout(timeout);
        }
        if self.asks_before_commands() {
            exec = exec.ask(approver);
        }
        let agent = agent
            .prompt(format!("{PROMPT}\n\n{}", table.prompt.replace("\r\n", "\n").trim()).trim_end())
            .tool(Read::new(workspace.clone()))
            .tool(Write::new(workspace.clone()))
            .tool(Edit::new(workspace.clone()))
            .tool(exec);
        [&self.tools, &table.tools]
            .into_iter()
            .fold(agent, |agent, tools| agent.allow(&tools.allow).deny(&tools.deny))
    }

    pub(crate) fn asks_before_commands(&self) -> bool {
        match (self.exec.ask.unwrap_or(Ask::Unsandboxed), self.sandbox.backend.unwrap_or(Backend::Auto)) {
            (Ask::Never, _) => false,
            (Ask::Always, _) | (Ask::Unsandboxed, Backend::Auto | Backend::None) => true,
        }
    }

    pub(crate) fn limits(&self) -> Limits {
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
