//! The contract between the kernel and a language model.

mod keys;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::SecretString;
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

pub use self::keys::{Key, KeyHealth, KeyRest, Keys, Token, TokenSource};
use crate::types::display_as_stored;
use crate::{BoxError, Error, Message, ModelError, Price, Reply, SessionId, Settings, ToolDefinition};

/// A language model.
///
/// # Contract
///
/// - [`call`](Self::call) makes one attempt. The kernel retries, rotates keys, falls back and
///   compacts by the [`ModelError`].
/// - A reply is returned whole or not at all: a stream that breaks off is an error.
/// - The history may hold other models' replies, and must be accepted all the same.
/// - The future is dropped on a steer, kill, timeout or shutdown, which must end the request.
/// - A call must not hang: time out a silent server.
/// - A panic restarts the session, and counts as one of its attempts.
#[async_trait]
pub trait Model: Send + Sync + 'static {
    /// The name that is stored with a session, and by which `sessions_spawn` asks for this model.
    fn name(&self) -> &str;

    /// The keys that it takes. Each request then carries a healthy one.
    fn keys(&self) -> Option<&Keys> {
        None
    }

    /// The tokens that fit in one call. Where that is known, a history is compacted before it overflows.
    fn context_window(&self) -> Option<u64> {
        None
    }

    /// What it costs. Where that is not known, no cost is shown and it cannot run under `max_cost`.
    fn price(&self) -> Option<Price> {
        None
    }

    /// Asks for one reply.
    async fn call(&self, request: Request<'_>) -> Result<Reply, ModelError>;
}

#[async_trait]
impl<M: Model + ?Sized> Model for Arc<M> {
    fn name(&self) -> &str {
        M::name(self)
    }

    fn keys(&self) -> Option<&Keys> {
        M::keys(self)
    }

    fn context_window(&self) -> Option<u64> {
        M::context_window(self)
    }

    fn price(&self) -> Option<Price> {
        M::price(self)
    }

    async fn call(&self, request: Request<'_>) -> Result<Reply, ModelError> {
        M::call(self, request).await
    }
}

/// Finds models by name, for names that no agent's own model has.
///
/// It is asked at each spawn and each call, so it must be quick and must not block. It may take
/// aliases; the model's own [`name`](Model::name) is what is stored, and must find it too.
pub trait Models: Send + Sync + 'static {
    /// The model, or an error that says what is missing.
    fn find(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Model>, BoxError>;
}

/// One call of a model.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The session that asks.
    pub session: SessionId,
    /// The system prompt, which may be empty.
    pub system: &'a str,
    /// The history. Each tool call is followed by exactly one result, in the order of the calls.
    pub messages: &'a [Message],
    /// The tools on offer.
    pub tools: &'a [ToolDefinition],
    /// A high estimate of the tokens in all of those.
    pub input_tokens: u64,
    /// The cap on the reply that the tree's budget requires, if it has one.
    pub max_output_tokens: Option<u64>,
    /// How hard to think. `None` leaves it to the provider.
    pub thinking: Option<Thinking>,
    /// The key to use, if the model has [`Keys`].
    pub key: Option<&'a SecretString>,
    /// Whether that key came from a [`TokenSource`], and so is a bearer token.
    pub key_is_token: bool,
    pub(crate) on_delta: &'a (dyn Fn(Delta<'_>) + Sync),
}

pub(crate) enum Delta<'a> {
    Began,
    Text(&'a str),
    Thinking(&'a str),
}

impl Request<'_> {
    /// Shows subscribers a piece of the reply's text as it arrives. It never blocks.
    pub fn stream_text(&self, delta: &str) {
        (self.on_delta)(Delta::Text(delta));
    }

    /// Shows subscribers a piece of the model's thinking.
    pub fn stream_thinking(&self, delta: &str) {
        (self.on_delta)(Delta::Thinking(delta));
    }

    /// Says that the reply has begun, where there is no text to show for it. Sessions that wait to
    /// see whether a rested key works again then go on, without waiting for the end of this call.
    pub fn stream_began(&self) {
        (self.on_delta)(Delta::Began);
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("session", &self.session).finish_non_exhaustive()
    }
}

/// How hard a model thinks. A level that a model refuses steps down to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the levels are in order, and mean what each provider makes of them")]
pub enum Thinking {
    Off,
    Minimal,
    Low,
    Medium,
    High,
    XHigh,
    Max,
}

impl Thinking {
    /// Below `Off` comes saying nothing, for a model that must think or knows no such setting.
    pub(crate) fn lowered(self, steps: u8) -> Option<Self> {
        let ladder = [Self::Off, Self::Minimal, Self::Low, Self::Medium, Self::High, Self::XHigh, Self::Max];
        Some(ladder[(self as usize).checked_sub(steps.into())?])
    }
}

impl FromStr for Thinking {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::deserialize(text.trim().to_lowercase().into_deserializer()).map_err(
            |error: serde::de::value::Error| Error::Invalid(error.to_string().replace("variant", "level")),
        )
    }
}

display_as_stored!(Thinking);
