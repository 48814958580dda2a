//! The tools that the config describes, before its policy takes any away.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::sandbox::Backend;
use super::values::{Size, Span, any_case, one_or_many};
use super::{Config, MAIN_AGENT, Providers};
use crate::context::CountingSkills;
use crate::context::memory::{MemoryGet, MemorySearch, Notes};
use crate::sandbox::Sandbox;
use crate::tools::{
    AddressRule, ApplyPatch, Ask, Browser, Canvas, Edit, Exec, Find, GenerateImage, GitWorktrees, Grep,
    McpTool, Pdf, Read, ViewImage, WebFetch, Workspace, Write,
};
use crate::{Agent, Settings};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ExecTable {
    #[serde(deserialize_with = "any_case")]
    ask: Option<Ask>,
    #[serde(deserialize_with = "one_or_many")]
    allow: Vec<String>,
    timeout: Option<Span>,
    memory: Option<Size>,
    #[serde(deserialize_with = "one_or_many")]
    pub(super) pass_env: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct WebTable {
    #[serde(deserialize_with = "one_or_many")]
    allow: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct BrowserTable {
    enabled: Option<bool>,
    program: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ImagesTable {
    pub(super) viewer: Option<String>,
    pub(super) generator: Option<String>,
    size: Option<String>,
}

/// What the agents' tools share.
pub(super) struct Toolbox<'a> {
    config: &'a Config,
    unconfined: Workspace,
    workspaces: BTreeMap<Backend, Workspace>,
    addresses: AddressRule,
    browser: Option<Browser>,
    of_servers: Vec<McpTool>,
    pub(super) notes: Option<Notes>,
}

impl<'a> Toolbox<'a> {
    pub(super) async fn new(config: &'a Config, store: &Path, providers: &Providers) -> Result<Self, String> {
        let (guarded, mut workspaces) = (config.guarded_workspace(store), BTreeMap::new());
        for backend in config.backends() {
            let sandbox = config.scripts().fold(config.sandbox_on(backend)?, Sandbox::read);
            workspaces
                .insert(backend, config.with_hidden(config.with_caps(guarded.clone()))?.sandbox(sandbox));
        }
        let addresses =
            config.web.allow.iter().try_fold(AddressRule::default(), |rule, entry| rule.allow(entry));
        let addresses = addresses.map_err(|fault| format!("[web] allow: {fault}"))?;
        let browser = config.browser.as_ref().filter(|table| table.enabled != Some(false)).map(|table| {
            let program = table
                .program
                .iter()
                .map(|name| if name.contains('/') { config.path(name) } else { name.into() });
            program.fold(Browser::new(addresses.clone()), Browser::program)
        });
        let state = store.parent().unwrap_or(store);
        let (of_servers, notes) = (config.mcp_tools(state).await?, config.notes(state, providers)?);
        let notes = notes.map(|notes| notes.hidden_by(workspaces[&config.backend_of(MAIN_AGENT)].clone()));
        Ok(Self { config, unconfined: guarded, workspaces, addresses, browser, of_servers, notes })
    }

    pub(super) fn workspace(&self, agent: &str) -> Workspace {
        self.workspaces[&self.config.backend_of(agent)].clone()
    }

    pub(super) fn canvas(&self, agent: &str) -> Canvas {
        Canvas::new(self.workspace(agent))
    }

    pub(super) fn worktrees(&self, home: &Path) -> GitWorktrees {
        let confined = self
            .config
            .agent_tables()
            .map(|(name, _)| name)
            .find(|name| self.config.backend_of(name) != Backend::None);
        GitWorktrees::new(
            self.workspace(
                confined
                    .filter(|_| self.config.backend_of(MAIN_AGENT) == Backend::None)
                    .unwrap_or(MAIN_AGENT),
            ),
            home,
        )
    }

    pub(super) fn equip(&self, name: &str, agent: Agent, providers: &Providers) -> Result<Agent, String> {
        let (config, workspace) = (self.config, || self.workspace(name));
        let exec = config.exec(workspace());
        let mut agent = agent
            .tool(CountingSkills(Read::new(workspace())))
            .tool(Write::new(workspace()))
            .tool(Edit::new(workspace()))
            .tool(ApplyPatch::new(workspace()))
            .tool(Find::new(workspace()))
            .tool(Grep::new(workspace()))
            .tool(exec.clone())
            .tool(exec.process())
            .tool(WebFetch::new(self.addresses.clone()))
            .tool(
                std::env::current_exe()
                    .into_iter()
                    .fold(Pdf::new(workspace()), |pdf, own| pdf.parse_in(own, ["pdf-text", "--"])),
            );
        agent = self.browser.iter().cloned().fold(agent, Agent::tool);
        if let Some(notes) = &self.notes {
            agent = agent.tool(MemorySearch::new(notes.clone())).tool(MemoryGet::new(notes.clone()));
        }
        if let Some(model) = &config.images.generator {
            let model = providers
                .image_model(model, config.images.size.as_deref())
                .map_err(|cause| format!("[images] generator: {cause}"))?;
            agent = agent.tool(GenerateImage::new(workspace(), model));
        }
        if let Some(model) = &config.images.viewer {
            let model = providers
                .model(model, &Settings::new())
                .map_err(|cause| format!("[images] viewer: {cause}"))?;
            agent = agent.tool(ViewImage::new(workspace(), model));
        }
        agent = config.cron_tool().into_iter().fold(agent, Agent::tool);
        for (name, tool) in &config.custom_tools {
            let workspace = if tool.sandbox == Some(false) { self.unconfined.clone() } else { workspace() };
            let mut tool = tool.build(name, workspace, config);
            if config.exec.ask != Some(Ask::Never) {
                tool = tool.ask_if_exposed();
            }
            agent = agent.tool(tool);
        }
        let agent = self.of_servers.iter().cloned().fold(agent, Agent::tool);
        Ok(config.rules_of(name).into_iter().fold(agent, |agent, (_, rule)| agent.rule(rule)))
    }
}

impl Config {
    /// Sets the most time and memory that a call may ask for.
    fn with_caps(&self, mut workspace: Workspace) -> Workspace {
        if let Some(timeout) = self.exec.timeout {
            workspace = workspace.max_timeout(timeout.or_endless());
        }
        if let Some(memory) = &self.exec.memory {
            workspace = workspace.max_memory(memory.0);
        }
        workspace
    }

    fn exec(&self, workspace: Workspace) -> Exec {
        let ExecTable { ask, allow, pass_env, .. } = &self.exec;
        Exec::new(workspace).ask(ask.unwrap_or(Ask::Unsandboxed)).allow(allow).pass_env(pass_env)
    }

    /// Whether a command could need approval. In any sandbox one may ask for the network.
    pub fn commands_may_ask(&self) -> bool {
        self.exec(Workspace::new(".")).may_ask()
    }

    /// Whether anything could come to need approval.
    pub fn may_ask(&self) -> bool {
        self.commands_may_ask() || self.custom_tools.values().any(|tool| tool.ask)
    }
}
