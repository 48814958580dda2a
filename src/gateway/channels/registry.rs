//! The channels that the gateway has at present, each with its options and its health.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

use super::channel::{Channel, ChannelError, OutgoingMessage, Polled};
use crate::config::{MAIN_AGENT, QueueMode};
use crate::gateway::background::catch_panic;
use crate::gateway::peer::Peer;

/// Who answers on a channel, and who is trusted there. By default `main` answers, and everyone is a guest.
#[derive(Clone, Debug)]
pub struct ChannelOptions {
    pub(crate) agent: String,
    pub(crate) owners: Vec<String>,
    pub(crate) queue: QueueMode,
}

impl Default for ChannelOptions {
    fn default() -> Self {
        Self { agent: MAIN_AGENT.into(), owners: Vec::new(), queue: QueueMode::Collect }
    }
}

impl ChannelOptions {
    /// Sets the agent that answers.
    pub fn agent(mut self, name: &str) -> Self {
        self.agent = name.to_lowercase();
        self
    }

    /// Adds an owner: a sender who can use commands, and whose direct messages run with all of the agent's tools.
    pub fn owner(mut self, sender: impl Into<String>) -> Self {
        self.owners.push(sender.into());
        self
    }

    /// Sets what becomes of a message that finds its session busy.
    pub fn queue(mut self, mode: QueueMode) -> Self {
        self.queue = mode;
        self
    }
}

/// A channel as the config or the embedder gives it.
#[derive(Clone)]
pub(crate) struct Registration {
    pub(crate) name: String,
    pub(crate) channel: Arc<dyn Channel>,
    pub(crate) options: ChannelOptions,
    /// The config's webhooks are never polled, so no node needs a lease on them.
    pub(crate) may_poll: bool,
}

/// A channel in use. It is replaced at each reload.
pub(super) struct ConfiguredChannel {
    pub(super) name: String,
    pub(super) options: ChannelOptions,
    /// This is cancelled when the channel fails or is replaced, and when the gateway drains.
    pub(super) stop_polling: CancellationToken,
    pub(super) may_poll: bool,
    pub(super) adapter: Arc<dyn Channel>,
    failure: OnceLock<String>,
}

impl ConfiguredChannel {
    pub(super) fn is_owner(&self, sender: &str) -> bool {
        self.options.owners.iter().any(|owner| owner == sender)
    }

    /// Whether only an owner writes to this conversation and reads it, which is never so of a group.
    pub(super) fn is_trusted(&self, peer: &Peer) -> bool {
        !peer.is_group && self.is_owner(&peer.id)
    }

    /// Returns the cause, if the channel has failed permanently.
    pub(super) fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    pub(super) async fn send(&self, message: &OutgoingMessage) -> Result<(), ChannelError> {
        self.stop_if_fatal(self.adapter.send(message)).await
    }

    pub(super) async fn poll(&self, cursor: Option<&str>) -> Result<Polled, ChannelError> {
        self.stop_if_fatal(self.adapter.poll(cursor)).await
    }

    async fn stop_if_fatal<T>(
        &self,
        call: impl Future<Output = Result<T, ChannelError>>,
    ) -> Result<T, ChannelError> {
        let result = catch_panic("channel", call)
            .await
            .unwrap_or_else(|| Err(ChannelError::Fatal("it panicked".into())));
        if let Err(ChannelError::Fatal(cause)) = &result
            && self.failure.set(cause.to_string()).is_ok()
        {
            tracing::error!(channel = self.name, %cause, "a channel has failed, and is stopped until a reload");
            self.stop_polling.cancel();
        }
        result
    }
}

pub(super) struct Registry {
    channels: RwLock<BTreeMap<String, Arc<ConfiguredChannel>>>,
    draining: CancellationToken,
}

impl Registry {
    pub(super) fn new(draining: CancellationToken) -> Self {
        Self { channels: RwLock::default(), draining }
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<ConfiguredChannel>> {
        self.channels.read().get(name).cloned()
    }

    pub(super) fn all(&self) -> Vec<Arc<ConfiguredChannel>> {
        self.channels.read().values().cloned().collect()
    }

    /// Stops the polling of the old channels, and returns the new ones.
    pub(super) fn replace(&self, registrations: Vec<Registration>) -> Vec<Arc<ConfiguredChannel>> {
        let mut channels = self.channels.write();
        for old in std::mem::take(&mut *channels).values() {
            old.stop_polling.cancel();
        }
        for Registration { name, channel: adapter, options, may_poll } in registrations {
            let stop_polling = self.draining.child_token();
            let configured = ConfiguredChannel {
                name,
                options,
                stop_polling,
                may_poll,
                adapter,
                failure: OnceLock::new(),
            };
            channels.insert(configured.name.clone(), Arc::new(configured));
        }
        channels.values().cloned().collect()
    }
}
