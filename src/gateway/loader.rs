//! Starts a generation: from an app's config, at the start and at each reload, or from agents defined in code.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::channels::{ChannelOptions, ChannelPromptHook, Registration, Webhook};
use super::error::Error;
use super::generation::{AgentInfo, Generation, RunConfig};
use super::state::WeakGateway;
use super::token::Token;
use super::tools::add_tools;
use crate::app::{self, App, InstanceBuilder, Notice};
use crate::config::{ChannelKind, Config, is_channel_name};
use crate::{BoxError, Builder, Keys};

/// What the embedder and the gateway add to every generation.
pub(crate) struct Extras {
    pub(crate) token: Token,
    pub(crate) channels: Vec<Registration>,
    pub(crate) on_notice: Arc<dyn Fn(Notice<'_>) + Send + Sync>,
    pub(crate) node_label: String,
    pub(crate) gateway: WeakGateway,
}

pub(crate) struct Loaded {
    pub(crate) generation: Arc<Generation>,
    pub(crate) channels: Vec<Registration>,
}

#[derive(Debug, thiserror::Error)]
enum RegistrationError {
    #[error(
        "a channel's name has 1 to 60 letters, digits, `_` and `-`, and is not api, chat, mcp or another's"
    )]
    InvalidName,
    #[error("there is no agent `{0}`")]
    UnknownAgent(String),
}

impl Extras {
    pub(crate) fn new(token: Token) -> Self {
        Self {
            token,
            channels: Vec::new(),
            on_notice: Arc::new(|_| {}),
            node_label: format!("pid {}", std::process::id()),
            gateway: WeakGateway::default(),
        }
    }

    /// Adds the embedder's channels to those of the config.
    fn all_channels(
        &self,
        mut channels: Vec<Registration>,
        config: &RunConfig,
    ) -> Result<Vec<Registration>, Error> {
        for registration in &self.channels {
            let Registration { name, options, .. } = registration;
            let error = |cause: RegistrationError| Error::Channel { name: name.clone(), cause: cause.into() };
            if !is_channel_name(name) || channels.iter().any(|other| other.name == *name) {
                return Err(error(RegistrationError::InvalidName));
            }
            if !config.agents.contains_key(&options.agent) {
                return Err(error(RegistrationError::UnknownAgent(options.agent.clone())));
            }
            channels.push(registration.clone());
        }
        Ok(channels)
    }

    /// Connects an instance to the gateway, and starts it.
    async fn start(
        &self,
        instance: InstanceBuilder,
        mut config: RunConfig,
        configured_channels: Vec<Registration>,
    ) -> Result<Loaded, Error> {
        let channels = self.all_channels(configured_channels, &config)?;
        let has_channels = !channels.is_empty();
        let tools_gateway = self.gateway.clone();
        let gateway = self.gateway.clone();
        let token = self.token.clone();
        let on_notice = Arc::clone(&self.on_notice);
        let connect = move |builder: Builder| {
            let builder =
                builder.secret(token.expose()).on_event(move |spec, event| gateway.on_event(spec, event));
            if has_channels { builder.hook(ChannelPromptHook) } else { builder }
        };
        let instance = instance
            .decorate_agents(move |agent| add_tools(agent, &tools_gateway, has_channels))
            .configure(connect)
            .serve(&self.node_label)
            .on_notice(move |notice| on_notice(notice))
            .start()
            .await?;
        config.keys.extend(instance.keys());
        Ok(Loaded { generation: Generation::new(instance, config), channels })
    }
}

pub(crate) struct AppLoader {
    pub(crate) app: App,
    pub(crate) extras: Extras,
}

impl AppLoader {
    pub(crate) async fn load(&self) -> Result<Loaded, Error> {
        let config = self.app.reload_config()?;
        let run_config = self.run_config(&config)?;
        self.start(config, run_config).await
    }

    /// Refuses a config under which an agent can no longer run.
    pub(crate) async fn reload(&self, old: &RunConfig) -> Result<Loaded, BoxError> {
        let config = self.app.reload_config()?;
        let run_config = self.run_config(&config)?;
        for (name, agent) in &run_config.agents {
            if let Some(problem) = &agent.problem
                && old.agents.get(name).is_none_or(|old| old.problem.is_none())
            {
                return Err(problem.clone().into());
            }
        }
        Ok(self.start(config, run_config).await?)
    }

    fn run_config(&self, config: &Config) -> Result<RunConfig, Error> {
        let problems = app::unusable_agents(config);
        let describe = |name: &str| {
            let is_outside = config.is_outside(name);
            let model = config.model_of(name).filter(|_| !is_outside);
            (
                name.to_owned(),
                AgentInfo { model, is_outside, problem: problems.get(name).map(ToString::to_string) },
            )
        };
        Ok(RunConfig {
            file: config.file().map(Into::into),
            agents: config.agent_names().map(describe).collect(),
            keys: Vec::new(),
            limits: if self.app.is_shared()? { config.node_limits() } else { config.gateway_limits() },
            hint: None,
            listen: config.listen(),
        })
    }

    async fn start(&self, config: Config, run_config: RunConfig) -> Result<Loaded, Error> {
        let channels = open_channels(&config)?;
        self.extras.start(self.app.instance(config), run_config, channels).await
    }
}

pub(crate) fn open_channels(config: &Config) -> Result<Vec<Registration>, Error> {
    let mut channels = Vec::new();
    for settings in config.channels().map_err(app::Error::from)? {
        let channel = match settings.kind {
            ChannelKind::Webhook => Webhook::new(&settings),
        };
        let channel =
            channel.map_err(|cause| Error::Channel { name: settings.name.clone(), cause: cause.into() })?;
        let options =
            ChannelOptions { agent: settings.agent, owners: settings.owners, queue: settings.queue };
        channels.push(Registration { name: settings.name, channel: Arc::new(channel), options });
    }
    Ok(channels)
}

/// Agents that are defined in code, for [`Gateway::without_config`](crate::gateway::Gateway::without_config).
///
/// They have only the tools that you gave them, and the gateway has its default limits.
#[must_use]
pub struct Standalone {
    builder: Builder,
    config: RunConfig,
}

impl Standalone {
    /// Takes the builder of the supervisor, which the gateway starts.
    pub fn new(builder: Builder) -> Self {
        let config = RunConfig {
            file: None,
            agents: BTreeMap::new(),
            keys: Vec::new(),
            limits: Config::default().gateway_limits(),
            hint: None,
            listen: None,
        };
        Self { builder, config }
    }

    /// Lists one of the builder's agents for clients and channels, with the name of its model to show.
    pub fn agent(mut self, name: impl Into<String>, model: impl Into<String>) -> Self {
        self.config
            .agents
            .insert(name.into(), AgentInfo { model: Some(model.into()), ..AgentInfo::default() });
        self
    }

    /// Shows the health of a provider's keys in the API and on the dashboard.
    pub fn keys(mut self, provider: impl Into<String>, keys: Keys) -> Self {
        self.config.keys.push((provider.into(), keys));
        self
    }

    /// Sets a task for the dashboard to suggest.
    pub fn hint(mut self, task: impl Into<String>) -> Self {
        self.config.hint = Some(task.into());
        self
    }

    pub(crate) async fn start(self, extras: &Extras) -> Result<Loaded, Error> {
        extras.start(self.builder.into(), self.config, Vec::new()).await
    }
}
