//! `[gateway]` and `[channels]`.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{Secret, Size, Span, any_case, expand, one_or_many, parsed, variable};
use super::{Config, MAIN_AGENT};
use crate::SecretString;

pub const TOKEN_VARIABLE: &str = "BROODLINE_TOKEN";
/// What the gateway's own ways in are called, for `[tools.channels]`.
const BUILT_IN_CHANNELS: [&str; 3] = ["api", "chat", "mcp"];

pub fn token_file(state: &Path) -> PathBuf {
    state.join("token")
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct GatewayTable {
    #[serde(deserialize_with = "parsed")]
    listen: Option<Address>,
    max_unfinished: Option<NonZeroUsize>,
    max_connections: Option<NonZeroUsize>,
    max_body: Option<Size>,
    drain_timeout: Option<Span>,
}

#[derive(Clone, Copy)]
pub struct GatewayLimits {
    pub max_unfinished: usize,
    pub max_connections: usize,
    pub max_body: usize,
    pub drain_timeout: Duration,
}

/// `HOST:PORT`, or a port on loopback.
#[derive(Clone, Copy, PartialEq)]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        let text = text.trim_start_matches("http://").trim_end_matches('/');
        let on_loopback = text
            .trim_start_matches("localhost")
            .trim_start_matches(':')
            .parse()
            .map(|port| (Ipv4Addr::LOCALHOST, port).into());
        let address = on_loopback.ok().or_else(|| text.to_socket_addrs().ok()?.next());
        address.map(Self).ok_or("expected an address such as 127.0.0.1:7433, or a port")
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ChannelTable {
    #[serde(deserialize_with = "any_case")]
    kind: Option<ChannelKind>,
    secret: Option<Secret>,
    reply_url: Option<Secret>,
    agent: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    owners: Vec<String>,
    #[serde(deserialize_with = "any_case")]
    queue: Option<QueueMode>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChannelKind {
    Webhook,
}

/// What becomes of a message that finds its session at work.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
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

pub struct ChannelSettings {
    pub name: String,
    pub kind: ChannelKind,
    pub secret: SecretString,
    /// It may hold a secret too.
    pub reply_url: Option<SecretString>,
    pub agent: String,
    /// Whether that is another program, which no policy narrows.
    pub is_outside: bool,
    pub owners: Vec<String>,
    pub queue: QueueMode,
}

impl Config {
    pub fn listen(&self) -> Option<Address> {
        self.gateway.listen
    }

    pub fn gateway_limits(&self) -> GatewayLimits {
        let GatewayTable { max_unfinished, max_connections, max_body, drain_timeout, .. } = self.gateway;
        let bytes =
            |Size(bytes)| usize::try_from(bytes).ok().filter(|bytes| *bytes > 0).unwrap_or(usize::MAX);
        GatewayLimits {
            max_unfinished: max_unfinished.map_or(20_000, Into::into),
            max_connections: max_connections.map_or(1_024, Into::into),
            max_body: max_body.map_or(8 << 20, bytes),
            drain_timeout: drain_timeout.map_or(Duration::from_secs(5), |span| span.0),
        }
    }

    /// A node's drain is shorter, since other nodes wait for its trees.
    pub fn node_limits(&self) -> GatewayLimits {
        let drain_timeout = self.gateway.drain_timeout.map_or(Duration::from_secs(2), |span| span.0);
        GatewayLimits { drain_timeout, ..self.gateway_limits() }
    }

    pub(super) fn is_channel(&self, name: &str) -> bool {
        self.channels
            .keys()
            .map(String::as_str)
            .chain(BUILT_IN_CHANNELS)
            .any(|other| other.eq_ignore_ascii_case(name))
    }

    pub fn has_channels(&self) -> bool {
        !self.channels.is_empty()
    }

    pub fn channels(&self) -> Result<Vec<ChannelSettings>, String> {
        let settings = |(name, table): (&String, &ChannelTable)| {
            let fault = |cause: String| format!("[channels.{name}]: {cause}");
            let expanded = |key: &str, value: &Option<Secret>| {
                let text = value.as_ref().map(|value| expand(value.0.expose_secret())).transpose();
                text.map(|text| text.map(SecretString::from))
                    .map_err(|cause| fault(format!("`{key}` {cause}")))
            };
            let agent = table.agent.as_ref().map_or(MAIN_AGENT.into(), |agent| agent.to_lowercase());
            self.check_schedulable(&agent, None).map_err(fault)?;
            Ok(ChannelSettings {
                name: name.to_lowercase(),
                kind: table.kind.unwrap_or(ChannelKind::Webhook),
                secret: expanded("secret", &table.secret)?
                    .ok_or_else(|| fault("it needs a `secret`".into()))?,
                reply_url: expanded("reply_url", &table.reply_url)?,
                is_outside: self.outside_of(&agent).is_some(),
                agent,
                owners: table.owners.clone(),
                queue: table.queue.unwrap_or(QueueMode::Collect),
            })
        };
        self.channels.iter().map(settings).collect()
    }

    pub(super) fn check_channels(&self) -> Result<(), (Vec<&str>, String)> {
        for name in self.channels.keys() {
            let is_word = (1..=60).contains(&name.len())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            let others = self.channels.keys().map(String::as_str).chain(BUILT_IN_CHANNELS);
            if !is_word || others.filter(|other| other.eq_ignore_ascii_case(name)).count() > 1 {
                let fault = "a channel's name has 1 to 60 letters, digits, `_` and `-`, and is not api, chat, mcp or another's";
                return Err((vec!["channels", name], fault.into()));
            }
        }
        Ok(())
    }

    pub(super) fn gateway_secrets(&self) -> impl Iterator<Item = String> {
        let secrets =
            self.channels.values().filter_map(|table| expand(table.secret.as_ref()?.0.expose_secret()).ok());
        secrets.chain(variable(TOKEN_VARIABLE))
    }
}
