//! The trait that connects a chat service to the gateway, and the messages that pass through it.

use std::time::Duration;

use axum::http::HeaderMap;
use serde::{Deserialize, Serialize};

use crate::config::QueueMode;
use crate::gateway::error::RequestError;
use crate::{BoxError, async_trait};

/// A chat service through which people write to an agent, and are answered.
///
/// A channel only translates. The gateway stores each message, drops repeats, keeps a session for each person and
/// each group, runs the owner's commands, and retries deliveries. Implement [`send`](Self::send), and then
/// [`poll`](Self::poll) if the service must be asked for messages, or [`receive`](Self::receive) if it calls a
/// webhook. Register the channel with [`GatewayBuilder::channel`](crate::gateway::GatewayBuilder::channel).
///
/// Errors are logged and shown, so they must hold no secret, such as a URL with a bot's token in it. A panic in
/// `send` or `poll` counts as [`ChannelError::Fatal`].
///
/// ```
/// use broodline::async_trait;
/// use broodline::gateway::{Channel, ChannelError, IncomingMessage, OutgoingMessage, Polled};
/// # struct Update { id: u64, from: String, group: Option<String>, text: String }
/// # struct BotApi;
/// # impl BotApi {
/// #     async fn updates(&self, _offset: u64) -> std::io::Result<Vec<Update>> { Ok(Vec::new()) }
/// #     async fn send(&self, _chat: &str, _text: &str) -> std::io::Result<()> { Ok(()) }
/// # }
///
/// struct Bot(BotApi);
///
/// #[async_trait]
/// impl Channel for Bot {
///     async fn poll(&self, cursor: Option<&str>) -> Result<Polled, ChannelError> {
///         let mut offset = cursor.and_then(|cursor| cursor.parse().ok()).unwrap_or(0);
///         let mut messages = Vec::new();
///         for update in self.0.updates(offset).await.map_err(ChannelError::temporary)? {
///             offset = update.id + 1;
///             let mut message = IncomingMessage::new(update.id.to_string(), update.from, update.text);
///             message.is_for_agent = update.group.is_none() || message.text.contains("@my_bot");
///             message.group = update.group;
///             messages.push(message);
///         }
///         Ok(Polled::new(messages, offset.to_string()))
///     }
///
///     async fn send(&self, message: &OutgoingMessage) -> Result<(), ChannelError> {
///         self.0.send(&message.to, &message.content.text).await.map_err(ChannelError::temporary)
///     }
/// }
/// ```
#[async_trait]
pub trait Channel: Send + Sync + 'static {
    /// Delivers one message. Each recipient's messages are sent one at a time, in order.
    ///
    /// Delivery is at least once: after a temporary error or a crash, the message is sent again with the same id.
    /// A call that takes over 25 seconds is dropped, and counts as a temporary error.
    async fn send(&self, message: &OutgoingMessage) -> Result<(), ChannelError>;

    /// Waits for the messages that come after `cursor`, which is `None` until a poll has returned one.
    ///
    /// The gateway stores the messages and then the new cursor, and only then polls again. So the service may forget
    /// what lies before `cursor`. After a crash or a reload the same messages may be fetched again, and are known by
    /// their ids, as long as one poll returns at most 500 for a chat. The call may be dropped at any point.
    ///
    /// While the gateway has no room for a message, it waits and does not poll. A message that it can never take,
    /// such as an empty one, is logged and skipped. In a cluster one node polls at a time, and another takes over about
    /// ten seconds after it has stopped.
    ///
    /// The default never returns.
    async fn poll(&self, cursor: Option<&str>) -> Result<Polled, ChannelError> {
        let _ = cursor;
        std::future::pending().await
    }

    /// Authenticates a request to `POST /channels/NAME`, and returns the messages in it.
    ///
    /// The route takes no token, so this method is its only authentication. The client gets 200 once the messages are
    /// stored. The default refuses every request.
    fn receive(&self, headers: &HeaderMap, body: &[u8]) -> Result<Vec<IncomingMessage>, RequestError> {
        let _ = (headers, body);
        Err(RequestError::NotFound)
    }
}

/// Why a channel could not send or poll. The variant decides what the gateway does next.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ChannelError {
    /// The call is made again, after a pause that grows to five minutes.
    #[error("{0}")]
    Temporary(BoxError),
    /// The call is made again after this long, as the service asked.
    #[error("rate limited for {0:?}")]
    RateLimited(Duration),
    /// This message can never be delivered, as when its recipient has blocked the bot. It is logged and dropped, and
    /// the next one is sent. From a poll, this counts as temporary.
    #[error("{0}")]
    Undeliverable(BoxError),
    /// The channel cannot work at all, as when its token was revoked. It is stopped until the next reload or restart,
    /// and shows in `/api/status`, the metrics and the dashboard. Its undelivered messages stay stored.
    #[error("{0}")]
    Fatal(BoxError),
}

impl ChannelError {
    /// Makes a [`Temporary`](Self::Temporary) error of any error or text.
    pub fn temporary(cause: impl Into<BoxError>) -> Self {
        Self::Temporary(cause.into())
    }
}

/// The result of one [`Channel::poll`].
#[derive(Debug)]
pub struct Polled {
    pub(super) messages: Vec<IncomingMessage>,
    pub(super) cursor: String,
}

impl Polled {
    /// Takes the messages, the oldest first, and the cursor from which the next poll goes on.
    pub fn new(messages: Vec<IncomingMessage>, cursor: impl Into<String>) -> Self {
        Self { messages, cursor: cursor.into() }
    }
}

/// A message from a person.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct IncomingMessage {
    /// Identifies the message within its chat, in at most 200 bytes. A repeat of one of the last 500 is dropped.
    pub id: String,
    /// Identifies the person, as [`ChannelOptions::owner`](crate::gateway::ChannelOptions::owner) does.
    pub sender: String,
    /// Holds what the person wrote, in at most 100,000 bytes.
    pub text: String,
    /// Identifies the group chat in which it was written, or is `None` for a direct message.
    ///
    /// A group has one session, `CHANNEL:group:ID`, whose answers go to the group. Any member can write to its
    /// history, so its tasks always run as a guest's. An owner's commands work there too.
    pub group: Option<String>,
    /// Says whether the agent is to answer. If not, the message starts no task. The last 20 such messages are given to
    /// the agent as context, with the next one that is for it.
    pub is_for_agent: bool,
    /// Overrides the channel's queue mode for this message.
    pub queue: Option<QueueMode>,
}

impl IncomingMessage {
    /// Makes a direct message to the agent.
    pub fn new(id: impl Into<String>, sender: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            sender: sender.into(),
            text: text.into(),
            group: None,
            is_for_agent: true,
            queue: None,
        }
    }
}

/// A message to a person or a group. The outbox stores it as this JSON, and the webhook channel posts it so.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OutgoingMessage {
    /// Stays the same if the message is sent again.
    pub id: String,
    /// Names the channel.
    pub channel: String,
    /// Identifies the recipient: an incoming message's `group` if it had one, and otherwise its `sender`.
    pub to: String,
    /// Says whether the message goes to a group's conversation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_group: bool,
    /// Holds what is to be sent.
    #[serde(flatten)]
    pub content: Content,
}

/// The text of an outgoing message, and what the agent's directives say about its delivery.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Content {
    /// Holds the text without its directives. It is empty only if there is media.
    pub text: String,
    /// Identifies the incoming message to quote.
    pub reply_to: Option<String>,
    /// Lists the http and https URLs of the files to attach.
    pub media: Vec<String>,
    /// Says whether attached audio is to be sent as a voice message.
    pub audio_as_voice: bool,
}

impl Content {
    pub(super) fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}
