//! `[gateway]` and `[channels.NAME]`, and the settings that the gateway gets from them.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::env::{expand, variable};
use super::values::{ConfigDuration, Keyword, Names, Secret, Size, literal_schema, parsed};
use super::{Config, MAIN_AGENT, SettingError};
use crate::{BoxError, SecretString};

/// The environment variable that gives the gateway its token, in place of the file in the state directory.
pub const TOKEN_VARIABLE: &str = "BROODLINE_TOKEN";

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct GatewayTable {
    /// The address to listen on, as HOST:PORT or as a port on loopback.
    #[serde(deserialize_with = "parsed")]
    listen: Option<Address>,
    /// The most unfinished trees.
    max_unfinished: Option<NonZeroUsize>,
    /// The most open connections.
    max_connections: Option<NonZeroUsize>,
    /// The largest body of a request.
    max_body: Option<Size>,
    /// How long calls in flight may take to finish after SIGTERM.
    drain_timeout: Option<ConfigDuration>,
}

/// The limits of `[gateway]`, with their defaults filled in.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GatewayLimits {
    /// The most unfinished trees.
    pub max_unfinished: usize,
    /// The most open connections.
    pub max_connections: usize,
    /// The most bytes in the body of a request.
    pub max_body: usize,
    /// How long calls in flight may take to finish at a shutdown.
    pub drain_timeout: Duration,
}

/// An address to listen on, parsed from `HOST:PORT` or from a port on loopback.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address(pub SocketAddr);

literal_schema!(Address, {"type": ["string", "integer"]});

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        let text = text.trim_start_matches("http://").trim_end_matches('/');
        if let Ok(port) = text.trim_start_matches("localhost").trim_start_matches(':').parse() {
            return Ok(Self((Ipv4Addr::LOCALHOST, port).into()));
        }
        let address = text.to_socket_addrs().ok().and_then(|mut found| found.next());
        address.map(Self).ok_or("expected an address such as 127.0.0.1:7433, or a port")
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ChannelTable {
    /// How its messages arrive.
    kind: Option<Keyword<ChannelKind>>,
    /// The secret with which its messages are signed.
    secret: Option<Secret>,
    /// Where answers are posted.
    reply_url: Option<Secret>,
    /// The agent that answers.
    agent: Option<String>,
    /// The senders who count as the owner.
    owners: Names,
    /// What happens to a message that arrives while the agent is working.
    queue: Option<Keyword<QueueMode>>,
}

/// How a channel's messages arrive.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ChannelKind {
    /// As signed HTTP requests.
    Webhook,
    /// Through a channel that an embedder registers. The table only declares its name, for `[tools.channels]`.
    Embedded,
}

/// What becomes of a message that finds its session at work.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum QueueMode {
    /// It waits, and all that waited are the next task together.
    Collect,
    /// It waits, and is a task of its own.
    Followup,
    /// It joins the task under way, at its next request.
    Steer,
    /// It aborts the calls under way, and is the new instruction.
    Interrupt,
}

/// One `[channels.NAME]`, with its variables expanded and its defaults filled in.
#[non_exhaustive]
pub struct ChannelSettings {
    /// Its name, in lower case.
    pub name: String,
    /// The secret with which its messages are signed.
    pub secret: SecretString,
    /// Where answers are posted. The URL may hold a secret too.
    pub reply_url: Option<SecretString>,
    /// The agent that answers.
    pub agent: String,
    /// The senders who count as the owner.
    pub owners: Vec<String>,
    /// What happens to a message that arrives while the agent is working.
    pub queue: QueueMode,
}

impl Config {
    /// The address that `[gateway] listen` gives.
    pub fn listen(&self) -> Option<Address> {
        self.gateway.listen
    }

    /// The limits of a gateway. A node's drain is shorter by default, because other nodes wait for its trees.
    pub fn gateway_limits(&self, is_node: bool) -> GatewayLimits {
        let GatewayTable { max_unfinished, max_connections, max_body, drain_timeout, .. } = self.gateway;
        let bytes =
            |Size(bytes)| usize::try_from(bytes).ok().filter(|bytes| *bytes > 0).unwrap_or(usize::MAX);
        GatewayLimits {
            max_unfinished: max_unfinished.map_or(20_000, Into::into),
            max_connections: max_connections.map_or(1_024, Into::into),
            max_body: max_body.map_or(8 << 20, bytes),
            drain_timeout: drain_timeout
                .map_or(Duration::from_secs(if is_node { 2 } else { 5 }), |timeout| timeout.0),
        }
    }

    /// The settings of each webhook channel.
    pub fn channels(&self) -> Result<Vec<ChannelSettings>, SettingError> {
        let settings = |(name, table): (&String, &ChannelTable)| {
            let settings = table.settings(name, self);
            settings.map_err(|cause| SettingError::trigger(&format!("channels.{name}"), cause))
        };
        self.channels.iter().filter(|(_, table)| !table.is_embedded()).map(settings).collect()
    }

    pub(crate) fn gateway_secrets(&self) -> impl Iterator<Item = String> {
        let secrets = self.channels.values().filter_map(|table| table.secret.as_ref());
        secrets.filter_map(|secret| expand(secret.0.expose_secret()).ok()).chain(variable(TOKEN_VARIABLE))
    }
}

impl ChannelTable {
    fn is_embedded(&self) -> bool {
        self.kind == Some(Keyword(ChannelKind::Embedded))
    }

    /// Whether it seems to set the options of an embedder's channel, which come from the code alone.
    pub(super) fn has_ignored_keys(&self) -> bool {
        let has_webhook_keys = self.secret.is_some() || self.reply_url.is_some();
        let has_options = self.agent.is_some() || self.queue.is_some() || !self.owners.is_empty();
        self.is_embedded() && (has_webhook_keys || has_options)
    }

    fn settings(&self, name: &str, config: &Config) -> Result<ChannelSettings, BoxError> {
        let expanded = |key: &str, value: &Secret| -> Result<SecretString, BoxError> {
            Ok(expand(value.0.expose_secret()).map_err(|cause| format!("`{key}` {cause}"))?.into())
        };
        let agent = self.agent.as_deref().unwrap_or(MAIN_AGENT).to_lowercase();
        config.check_unattended(&agent, None)?;
        Ok(ChannelSettings {
            name: name.to_lowercase(),
            secret: expanded("secret", self.secret.as_ref().ok_or("it needs a `secret`")?)?,
            reply_url: self.reply_url.as_ref().map(|url| expanded("reply_url", url)).transpose()?,
            agent,
            owners: self.owners.to_vec(),
            queue: self.queue.map_or(QueueMode::Collect, |queue| queue.0),
        })
    }
}
