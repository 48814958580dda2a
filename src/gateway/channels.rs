//! Chat channels. A [`Channel`] only translates: queues, sessions, commands and delivery are the same for all.
//!
//! A message comes in a request or from the `poller`. The `inbox` stores it in its peer's `conversation`, and only
//! then is it acknowledged. The `dispatcher` takes it out in the transaction that gives it to the session, and copies
//! the session's `replies` from its log to the `outbox`, where they stay until the channel has taken them.

mod channel;
mod conversation;
mod directives;
mod dispatcher;
mod inbox;
mod keyed_tasks;
mod outbox;
mod poller;
mod prompt;
mod registry;
mod replies;
mod webhook;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::Notify;
use uuid::Uuid;

pub use self::channel::{Channel, ChannelError, Content, IncomingMessage, OutgoingMessage, Polled};
pub(crate) use self::directives::parse_answer;
use self::dispatcher::Dispatcher;
use self::inbox::{Inbox, Origin};
use self::keyed_tasks::KeyedTasks;
use self::outbox::Outbox;
pub(crate) use self::prompt::ChannelPromptHook;
pub use self::registry::ChannelOptions;
pub(crate) use self::registry::Registration;
use self::registry::{ConfiguredChannel, Registry};
pub(crate) use self::webhook::{Webhook, WebhookMessage};
use super::admission::Admission;
use super::background::spawn_supervised;
use super::board::Board;
use super::error::{ApiError, RequestError};
use super::generation::Generations;
use super::peer::Peer;
use crate::{Error, Event, EventKind, Spec, Supervisor};

/// What another process has left in a conversation or in the outbox is found within this time.
const SCAN_INTERVAL: Duration = Duration::from_secs(60);
/// Nodes scan more often, because they routinely leave work to each other.
const NODE_SCAN_INTERVAL: Duration = Duration::from_secs(3);
/// A scan reads every conversation, so the pause after it is at least this many times as long as it took.
const PAUSE_PER_SCAN_TIME: u32 = 20;

pub(crate) struct Channels {
    generations: Arc<Generations>,
    registry: Arc<Registry>,
    inbox: Arc<Inbox>,
    pub(crate) outbox: Arc<Outbox>,
    scan_now: Notify,
    /// This names the gateway in the leases of its pollers, and stays the same through reloads.
    id: Uuid,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct FailedChannel {
    name: String,
    error: String,
}

impl Channels {
    pub(crate) fn new(
        generations: &Arc<Generations>,
        admission: &Arc<Admission>,
        board: &Arc<Board>,
    ) -> Self {
        let shutdown = &generations.shutdown;
        let registry = Arc::new(Registry::new(shutdown.draining.clone()));
        let outbox = Arc::new(Outbox::new(generations.clone(), registry.clone(), shutdown.closed.clone()));
        let dispatcher = Arc::new(Dispatcher {
            generations: generations.clone(),
            registry: registry.clone(),
            outbox: outbox.clone(),
            board: board.clone(),
            tasks: KeyedTasks::new("conversation task", shutdown.closed.clone()),
        });
        let inbox = Arc::new(Inbox { admission: admission.clone(), dispatcher });
        Self {
            generations: generations.clone(),
            registry,
            inbox,
            outbox,
            scan_now: Notify::new(),
            id: Uuid::new_v4(),
        }
    }

    /// Replaces the channels, at the start and after each reload. A channel that had failed gets a new start.
    pub(crate) fn configure(&self, registrations: Vec<Registration>) {
        for channel in self.registry.replace(registrations).into_iter().filter(|channel| channel.may_poll) {
            let inbox = Arc::clone(&self.inbox);
            let stop = channel.stop_polling.clone();
            let id = self.id;
            spawn_supervised("poller", &stop, move || poller::poll_loop(inbox.clone(), channel.clone(), id));
        }
        self.scan_now.notify_one();
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.registry.all().iter().map(|channel| channel.name.clone()).collect()
    }

    pub(crate) fn failed(&self) -> Vec<FailedChannel> {
        let failed = |channel: &Arc<ConfiguredChannel>| {
            Some(FailedChannel { name: channel.name.clone(), error: channel.failure()?.into() })
        };
        self.registry.all().iter().filter_map(failed).collect()
    }

    /// Stores the messages in an HTTP request to a channel.
    pub(crate) async fn receive(&self, name: &str, headers: &HeaderMap, body: &[u8]) -> Result<(), ApiError> {
        let channel = self.registry.get(&name.to_lowercase()).ok_or(RequestError::NotFound)?;
        let messages = channel.adapter.receive(headers, body)?;
        if channel.failure().is_some() {
            return Err(ApiError::unavailable("the channel has failed, and is stopped"));
        }
        self.generations.check_store()?;
        let inbox = Arc::clone(&self.inbox);
        // This is a task, so that a client that hangs up cannot leave a message stored and never dispatched.
        let storing = tokio::spawn(async move {
            for message in &messages {
                inbox.store(&channel, message, Origin::Request).await?;
            }
            Ok::<_, ApiError>(())
        });
        storing.await.map_err(|error| Error::Internal(error.to_string()))?
    }

    pub(crate) fn on_event(&self, spec: &Spec, event: &Event) {
        let concerns_conversation = match event.kind {
            EventKind::Idle(_) | EventKind::Ended(_) | EventKind::Received { .. } => spec.parent.is_none(),
            EventKind::ApprovalAsked { .. } => true,
            _ => false,
        };
        if concerns_conversation && let Some(peer) = Peer::of(spec) {
            self.inbox.dispatcher.wake(peer);
        }
    }

    /// Picks up the stored work that no event here announces. Any number of processes may do this at once, because
    /// every write of a note is a compare-and-swap.
    pub(crate) async fn scan_loop(self: Arc<Self>) {
        let warn = |error: Error| tracing::warn!(%error, "cannot read what the channels have stored");
        loop {
            let began = Instant::now();
            self.inbox.dispatcher.wake_unfinished().await.unwrap_or_else(warn);
            self.outbox.deliver_all().await.unwrap_or_else(warn);
            let min_pause =
                if self.generations.current().is_node() { NODE_SCAN_INTERVAL } else { SCAN_INTERVAL };
            let pause = (began.elapsed() * PAUSE_PER_SCAN_TIME).clamp(min_pause, SCAN_INTERVAL);
            let _ = tokio::time::timeout(pause, self.scan_now.notified()).await;
        }
    }
}

pub(crate) async fn remove_unused(supervisor: &Supervisor) -> Result<(), Error> {
    conversation::remove_unused(supervisor).await?;
    outbox::remove_damaged(supervisor).await?;
    poller::remove_damaged(supervisor).await
}
