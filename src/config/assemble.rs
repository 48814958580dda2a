use std::path::Path;

use broodline::store::Sqlite;
use broodline::tools::{Approver, Edit, Exec, Read, Workspace, Write};
use broodline::{Agent, Builder, Limits, Model, Settings};

use super::models::Providers;
use super::values::Span;
use super::{Ask, Backend, Config, FILE_NAME, LanesTable, LimitsTable};

/// The one agent of the command line.
pub(crate) const AGENT: &str = "main";

const PROMPT: &str = "You are an agent that works in a folder of files. Use your tools to find things out \
    rather than guess, and give independent parts of a large task to subagents if you can.";

impl Config {
    /// Gives the builder its agent, models, limits and lanes. `store` is the path of its store.
    pub(crate) fn configure(&self, builder: Builder, store: &Path, approver: impl Approver) -> Builder {
        let providers = Providers::new(self);
        let builder = self.secrets().into_iter().fold(builder, Builder::secret);
        let LanesTable { main, subagent, cron } = self.lanes;
        let lanes = [("main", main), ("subagent", subagent), ("cron", cron)];
        let lanes = lanes.into_iter().filter_map(|(name, width)| Some((name, width?.get())));
        lanes
            .fold(builder, |builder, (name, width)| builder.lane(name, width))
            .agent(AGENT, self.with_models(self.agent(store, approver), &providers))
            .models(providers)
            .limits(self.limits.limits())
    }

    fn with_models(&self, agent: Agent, providers: &Providers) -> Agent {
        // By their true names, so that an alias of a session's own model is not tried as another.
        let true_name = |name: &String| match providers.model(name, &Settings::new()) {
            Ok(model) => model.name().to_owned(),
            Err(_) => name.clone(),
        };
        let agent = self.fallbacks().map(true_name).fold(agent, Agent::fallback_named);
        let agent = self.thinking.into_iter().fold(agent, Agent::thinking);
        let agent = self.prefer_key.iter().fold(agent, Agent::prefer_key);
        let agent = self.compaction.model.iter().map(true_name).fold(agent, Agent::compaction_model);
        self.compaction.timeout.and_then(Span::positive).into_iter().fold(agent, Agent::compaction_timeout)
    }

    fn agent(&self, store: &Path, approver: impl Approver) -> Agent {
        // An agent that could write a config could lift its own limits for the next run.
        let configs = self.source.file().map(Into::into).into_iter().chain(Self::users_file());
        let workspace = configs.fold(Workspace::new(".").read_only_name(FILE_NAME), Workspace::read_only);
        let workspace =
            Sqlite::files(store).into_iter().chain(self.secret_files()).fold(workspace, Workspace::hide);

        let mut exec = Exec::new(workspace.clone()).pass_env(&self.exec.pass_env);
        if let Some(timeout) = self.exec.timeout.and_then(Span::positive) {
            exec = exec.timeout(timeout);
        }
        exec = match (
            self.exec.ask.unwrap_or(Ask::Unsandboxed),
            self.sandbox.backend.unwrap_or(Backend::Auto),
        ) {
            (Ask::Never, _) => exec,
            (Ask::Always, _) | (Ask::Unsandboxed, Backend::Auto | Backend::None) => exec.ask(approver),
        };
        Agent::default()
            .prompt(PROMPT)
            .tool(Read::new(workspace.clone()))
            .tool(Write::new(workspace.clone()))
            .tool(Edit::new(workspace))
            .tool(exec)
            .allow(&self.tools.allow)
            .deny(&self.tools.deny)
    }
}

impl LimitsTable {
    fn limits(&self) -> Limits {
        let limits = self.max_spawn_depth.into_iter().fold(Limits::default(), Limits::max_spawn_depth);
        let limits = self.max_children.into_iter().fold(limits, Limits::max_children);
        let limits = self.max_agents.into_iter().fold(limits, Limits::max_agents);
        let limits = self.max_turns.into_iter().map(Into::into).fold(limits, Limits::max_turns);
        let limits = self.max_tokens.into_iter().map(Into::into).fold(limits, Limits::max_tokens);
        self.run_timeout.into_iter().map(|span| span.0).fold(limits, Limits::run_timeout)
    }
}
