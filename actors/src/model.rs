//! The contract between the kernel and a language model.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use crate::outcome::display_as_stored;
use crate::{BoxError, CallId, SessionId, Settings, ToolDefinition};

/// A language model.
///
/// # Contract
///
/// - [`call`](Self::call) makes one attempt. The kernel retries, backs off and rotates keys by the
///   [`ErrorClass`] of a failure.
/// - A reply is returned whole or not at all: a stream that breaks off is an error.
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

    /// The tokens of input and output that fit in one call, where that is known.
    fn context_window(&self) -> Option<u64> {
        None
    }

    /// Asks for one reply.
    async fn call(&self, request: Request<'_>) -> Result<Reply, ModelError>;
}

/// Finds models by name, for names that no agent's own model has.
///
/// It is asked at each spawn and each call, so it must be quick and must not block.
pub trait Models: Send + Sync + 'static {
    /// The model, or an error that says what is missing.
    fn find(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Model>, BoxError>;
}

/// The API keys of one provider, in order of preference.
#[derive(Clone, Debug)]
pub struct Keys {
    pub(crate) pool: String,
    pub(crate) secrets: Arc<[SecretString]>,
}

impl Keys {
    /// Models that name the same `pool` share the health of its keys, and must list the same ones.
    pub fn new(pool: impl Into<String>, keys: impl IntoIterator<Item = impl Into<SecretString>>) -> Self {
        Self { pool: pool.into(), secrets: keys.into_iter().map(Into::into).collect() }
    }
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
    /// The cap on the reply that the tree's budget requires, if it has one.
    pub max_output_tokens: Option<u64>,
    /// The key to use, if the model has [`Keys`].
    pub key: Option<&'a SecretString>,
    pub(crate) on_text: &'a (dyn Fn(&str) + Sync),
}

impl Request<'_> {
    /// Shows subscribers a piece of the reply's text as it arrives. It never blocks.
    pub fn stream_text(&self, delta: &str) {
        (self.on_text)(delta);
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("session", &self.session).finish_non_exhaustive()
    }
}

/// One message of a history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Message {
    /// A task, message, steer, announcement or nudge.
    #[non_exhaustive]
    User {
        /// What the model is told.
        text: String,
    },
    /// A reply of the model, with text, calls or both.
    #[non_exhaustive]
    Assistant {
        /// What it said.
        text: String,
        /// What it called. The arguments here are always a JSON object.
        calls: Vec<ToolCall>,
    },
    /// The result of a call.
    #[non_exhaustive]
    Tool {
        /// The call that it answers.
        call: CallId,
        /// The tool's name.
        name: String,
        /// What the tool gave.
        text: String,
        /// Whether the call failed or did not finish.
        is_error: bool,
    },
}

impl Message {
    /// Its text, whatever its role.
    pub fn text(&self) -> &str {
        let (Self::User { text } | Self::Assistant { text, .. } | Self::Tool { text, .. }) = self;
        text
    }
}

/// A model's call of a tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// Assigned by the kernel when it records the reply.
    pub id: CallId,
    /// The tool's name.
    pub name: String,
    /// The JSON text that the model wrote.
    pub arguments: String,
}

/// What a model answered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reply {
    /// What it said.
    pub text: String,
    /// What it called.
    pub calls: Vec<ToolCall>,
    /// Whether the output limit ended it. None of its calls then runs.
    pub cut_off: bool,
    /// What the provider counted. Where it is zero, the kernel's estimate is recorded.
    pub usage: Usage,
}

impl Reply {
    /// A reply that says something.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// A reply that calls a tool. `arguments` prints as JSON: a string or a `serde_json::Value`.
    pub fn call(name: impl Into<String>, arguments: impl ToString) -> Self {
        Self::default().and_call(name, arguments)
    }

    /// Adds a call.
    pub fn and_call(mut self, name: impl Into<String>, arguments: impl ToString) -> Self {
        self.calls.push(ToolCall {
            id: CallId::default(),
            name: name.into(),
            arguments: arguments.to_string(),
        });
        self
    }

    /// Sets the tokens that the provider counted.
    pub fn with_usage(self, input_tokens: u64, output_tokens: u64) -> Self {
        Self { usage: Usage { input_tokens, output_tokens }, ..self }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.text.len() + self.calls.iter().map(|call| call.name.len() + call.arguments.len()).sum::<usize>()
    }
}

/// A count of tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens sent.
    pub input_tokens: u64,
    /// Tokens generated.
    pub output_tokens: u64,
}

impl Usage {
    /// Input and output together.
    pub fn total(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
    }
}

/// A high estimate of the tokens in so many bytes: prose has about four bytes a token, code fewer.
pub(crate) fn estimate_tokens(bytes: usize) -> u64 {
    bytes.div_ceil(3) as u64
}

/// A failed call of a model.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ModelError {
    /// Decides what the kernel tries next.
    pub class: ErrorClass,
    /// The cause, and what a person can do about it. The kernel removes keys from it.
    pub message: String,
    /// How long the provider asked us to wait.
    pub retry_after: Option<Duration>,
}

impl ModelError {
    /// A failure with no hint of when to retry.
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self { class, message: message.into(), retry_after: None }
    }

    /// Adds the provider's hint.
    pub fn retry_after(self, delay: Duration) -> Self {
        Self { retry_after: Some(delay), ..self }
    }
}

/// The classes of [`ModelError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorClass {
    /// The key must rest, for this model. The next key is tried.
    RateLimit,
    /// The key was refused. The next key is tried.
    Auth,
    /// The key has no credit. The next key is tried.
    Billing,
    /// The provider is too busy. The call is retried.
    Overloaded,
    /// The provider or the connection to it failed. The call is retried.
    Server,
    /// The provider took too long. The call is retried.
    Timeout,
    /// The provider does not know the model.
    ModelNotFound,
    /// The request does not fit the model's window.
    ContextOverflow,
    /// The model does not take the thinking setting.
    ThinkingUnsupported,
    /// The provider refused the content.
    ContentFilter,
    /// The provider refused the request for another reason.
    BadRequest,
}

impl ErrorClass {
    pub(crate) fn blames_key(self) -> bool {
        matches!(self, Self::RateLimit | Self::Auth | Self::Billing)
    }

    pub(crate) fn is_passing(self) -> bool {
        matches!(self, Self::Overloaded | Self::Server | Self::Timeout)
    }
}

display_as_stored!(ErrorClass);
