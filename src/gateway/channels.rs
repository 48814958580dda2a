//! Chat channels. A [`Channel`] only translates; queues, sessions, commands and delivery are the same for all.
//!
//! Each sender has a stored conversation, which holds what waits to be heard. A message is acknowledged once it is
//! there, and leaves in the transaction that gives it to the session. Answers are read from the session's log into
//! the outbox, and leave that when the channel has taken them.

mod conversation;
mod directives;
mod errands;
mod message_tool;
mod outbox;
mod webhook;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::HeaderMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use self::directives::Content;
use self::errands::Errands;
pub(super) use self::message_tool::MessageTool;
use self::outbox::Outbox;
use self::webhook::{Delivered, Webhook};
use super::Gateway;
use super::refusal::Refusal;
use super::routes::{Call, Nothing, Raw};
use crate::config::{ChannelKind, ChannelSettings, QueueMode};
use crate::{
    Advice, BoxError, Error, Event, EventKind, Hook, HookContext, HookPoint, Moment, PromptPart, Spec,
    async_trait,
};

/// The setting that ties a session to its conversation.
const SETTING: &str = "broodline.conversation";
/// How soon what another process left in a conversation or the outbox is found.
const UPKEEP: Duration = Duration::from_secs(60);
/// Likewise among nodes, where that is an everyday thing.
const SHARED_UPKEEP: Duration = Duration::from_secs(3);
/// A round reads every conversation, so with many of them a node rests for this many times as long as that took.
const REST_A_ROUND: u32 = 20;

/// A way for people to write to agents, and to be answered.
#[async_trait]
trait Channel: Send + Sync {
    /// Makes sure that a request is the channel's own, and gives the messages in it.
    fn receive(&self, headers: &HeaderMap, body: &[u8]) -> Result<Vec<Incoming>, Refusal>;

    /// It gives up within 20 seconds. After an error, or a crash, the same message is sent again.
    /// The error must hold no secret.
    async fn send(&self, message: &Outgoing) -> Result<(), String>;
}

struct Incoming {
    /// The same if the channel delivers it again.
    id: String,
    sender: String,
    text: String,
    queue: Option<QueueMode>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Outgoing {
    id: String,
    channel: String,
    to: String,
    #[serde(flatten)]
    content: Content,
}

/// Someone on a channel.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Party {
    channel: String,
    person: String,
}

impl Party {
    /// The quotes keep one from being the start of another.
    fn key(&self) -> String {
        format!("{} {}", self.channel, serde_json::Value::from(&*self.person))
    }

    fn from_key(key: &str) -> Option<Self> {
        let (channel, person) = key.split_once(' ')?;
        Some(Self { channel: channel.into(), person: serde_json::from_str(person).ok()? })
    }

    fn of(spec: &Spec) -> Option<Self> {
        Self::from_key(spec.settings.get(SETTING)?)
    }

    fn session_name(&self) -> String {
        format!("{}:direct:{}", self.channel, self.person)
    }

    /// So that it fits in a session's name.
    fn check(&self) -> Result<(), &'static str> {
        let person = &self.person;
        let is_fit =
            !person.trim().is_empty() && person.chars().count() <= 128 && !person.contains(char::is_control);
        is_fit.then_some(()).ok_or("one line of 1 to 128 characters")
    }
}

/// A channel, as the config has it.
pub(super) struct Line {
    channel: Box<dyn Channel>,
    settings: ChannelSettings,
}

/// The first reason why a gateway would not open these.
pub fn check_channels(all: Vec<ChannelSettings>) -> Result<(), String> {
    all.into_iter().try_for_each(|settings| Line::open(settings).map(drop))
}

impl Line {
    pub(super) fn open(settings: ChannelSettings) -> Result<(String, Self), String> {
        let channel = match settings.kind {
            ChannelKind::Webhook => Webhook::new(&settings).map(|it| Box::new(it) as Box<dyn Channel>),
        };
        let channel = channel.map_err(|cause| format!("[channels.{}]: {cause}", settings.name))?;
        Ok((settings.name.clone(), Self { channel, settings }))
    }

    fn is_owner(&self, party: &Party) -> bool {
        self.settings.owners.contains(&party.person)
    }
}

#[derive(Default)]
pub(super) struct Switchboard {
    conversations: Errands<Party>,
    outbox: Outbox,
    to_review: Notify,
}

impl Switchboard {
    pub(super) fn backlog(&self) -> usize {
        self.outbox.backlog()
    }

    /// Has every conversation looked at again, as after a start.
    pub(super) fn review(&self) {
        self.to_review.notify_one();
    }
}

pub(super) async fn receive(call: Call<Raw<Delivered>>) -> Result<Json<Nothing>, Refusal> {
    let Call { gateway, target, headers, input } = call;
    let engine = gateway.engine();
    let line = engine
        .lines
        .get(&target.to_lowercase())
        .ok_or_else(|| Refusal::not_found("there is no such channel"))?;
    let messages = line.channel.receive(&headers, &input.0)?;
    gateway.check_store()?;
    for message in messages {
        let (gateway, name) = (Arc::clone(&gateway), line.settings.name.clone());
        // A task, so that a message is not left stored and unattended if its sender hangs up.
        let taken = tokio::spawn(conversation::take(gateway, name, message)).await;
        taken.map_err(|error| Error::Internal(error.to_string()))??;
    }
    Ok(Json(Nothing {}))
}

/// Who is sent this session's answers.
pub(super) fn recipient(spec: &Spec) -> Option<String> {
    let Party { channel, person } = Party::of(spec).filter(|_| spec.parent.is_none())?;
    Some(format!("{person} on {channel}"))
}

pub(super) fn hear(gateway: &Arc<Gateway>, spec: &Spec, event: &Event) {
    let is_news = match event.kind {
        EventKind::Idle(_) | EventKind::Ended(_) | EventKind::Received { .. } => spec.parent.is_none(),
        EventKind::ApprovalAsked { .. } => true,
        _ => false,
    };
    if is_news && let Some(party) = Party::of(spec) {
        conversation::attend(gateway, party);
    }
}

/// Any number of processes may do this at once: a note is changed only by whoever read it last.
pub(super) async fn keep_up(gateway: Arc<Gateway>) {
    let warn = |error: Error| tracing::warn!(%error, "cannot read what the channels have stored");
    loop {
        let began = Instant::now();
        conversation::attend_all(&gateway).await.unwrap_or_else(warn);
        outbox::deliver_all(&gateway).await.unwrap_or_else(warn);
        let least = if gateway.engine().is_node() { SHARED_UPKEEP } else { UPKEEP };
        let pause = (began.elapsed() * REST_A_ROUND).clamp(least, UPKEEP);
        let _ = tokio::time::timeout(pause, gateway.switchboard.to_review.notified()).await;
    }
}

/// Tells the root of a conversation how its answers are delivered.
pub(super) struct Manners;

#[async_trait]
impl Hook for Manners {
    fn name(&self) -> &str {
        "channels"
    }

    fn points(&self) -> Vec<HookPoint> {
        vec![HookPoint::BeforeSnapshot]
    }

    async fn call(&self, _: &Moment, cx: &HookContext) -> Result<Advice, BoxError> {
        let part = Party::of(cx.session()).map(|_| PromptPart::new("channel", directives::GUIDE).for_roots());
        Ok(part.into_iter().fold(Advice::default(), Advice::part))
    }
}

pub(super) async fn remove_unused(supervisor: &crate::Supervisor) -> Result<(), Error> {
    conversation::remove_unused(supervisor).await?;
    outbox::remove_unreadable(supervisor).await
}
