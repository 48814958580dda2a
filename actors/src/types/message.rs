//! The messages of a conversation, a model's reply, and token counts and estimates.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::display_as_stored;
use crate::{CallId, Image, Money, is_default};

/// A low figure, which makes estimates high: prose has about four bytes per token, and code has fewer.
pub(crate) const BYTES_PER_TOKEN: usize = 3;
/// The tokens that a message takes for its role, ids and framing.
const MESSAGE_TOKENS: u64 = 20;
/// Providers scale an image down to about this many tokens, whatever its size.
const IMAGE_TOKENS: u64 = 1_600;

/// One message of a history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Message {
    /// A task, a message or a steer, or text from the runtime: a child's result, a warning or a summary.
    #[non_exhaustive]
    User {
        /// The message's text.
        text: String,
        /// The attached images.
        images: Vec<Image>,
    },
    /// A reply of a model, with text, calls or both.
    #[non_exhaustive]
    Assistant {
        /// The reply's text.
        text: String,
        /// The tool calls. In a history, their arguments are always a JSON object.
        calls: Vec<ToolCall>,
        /// The name of the model that replied.
        model: String,
        /// The reply's [`Reply::native`] data, which must not be sent to another model.
        native: Option<String>,
    },
    /// The result of a call.
    #[non_exhaustive]
    Tool {
        /// The call that it answers.
        call: CallId,
        /// The tool's name.
        name: String,
        /// The tool's output.
        text: String,
        /// The images that the tool attached.
        images: Vec<Image>,
        /// Whether the call failed or did not finish.
        is_error: bool,
    },
}

impl Message {
    pub(crate) fn user(text: impl Into<String>) -> Self {
        Self::User { text: text.into(), images: Vec::new() }
    }

    pub(crate) fn tokens(&self) -> u64 {
        estimate_message(self.text().len() + ToolCall::total_bytes(self.calls()), self.images().len())
    }

    /// Its text, whatever its role.
    pub fn text(&self) -> &str {
        let (Self::User { text, .. } | Self::Assistant { text, .. } | Self::Tool { text, .. }) = self;
        text
    }

    /// Its images, whatever its role.
    pub fn images(&self) -> &[Image] {
        match self {
            Self::User { images, .. } | Self::Tool { images, .. } => images,
            Self::Assistant { .. } => &[],
        }
    }

    /// Its calls, if it is a reply.
    pub fn calls(&self) -> &[ToolCall] {
        if let Self::Assistant { calls, .. } = self { calls } else { &[] }
    }
}

/// A model's call of a tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolCall {
    /// The id, which the kernel assigns when it records the reply.
    pub id: CallId,
    /// The tool's name.
    pub name: String,
    /// The JSON text that the model wrote, normalized to fit the tool's schema when the reply is recorded.
    pub arguments: String,
}

impl ToolCall {
    pub(crate) fn total_bytes(calls: &[Self]) -> usize {
        calls.iter().map(|call| call.name.len() + call.arguments.len()).sum()
    }
}

/// How a tool call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ToolStatus {
    /// The call succeeded.
    Ok,
    /// The call failed or was refused.
    Error,
    /// The call was cancelled before it began.
    NotStarted,
    /// The call was interrupted, and may have done all, part or none of its work.
    Unknown,
}

display_as_stored!(ToolStatus);

/// A model's reply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reply {
    /// The reply's text.
    pub text: String,
    /// The tool calls.
    pub calls: Vec<ToolCall>,
    /// The model's reasoning, which is kept in the log.
    pub thinking: String,
    /// Opaque data that the provider needs back with this reply, such as signed thinking. The kernel stores
    /// it, and drops it when it edits the history or the calls.
    pub native: Option<String>,
    /// Whether the provider refused the `native` data of this model's earlier replies, so that the request was sent
    /// without it. The kernel then drops that data from the history.
    pub native_refused: bool,
    /// Whether the output limit truncated the reply. If so, none of its calls runs.
    pub cut_off: bool,
    /// The usage that the provider reported. If it is zero, the kernel records its own estimate.
    pub usage: Usage,
    /// What the provider says that the call cost, in the currency of the prices. It outranks the model's price.
    pub cost: Option<Money>,
}

impl Reply {
    /// Creates a reply with this text.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Creates a reply that calls a tool. `arguments` is a JSON string or a `serde_json::Value`.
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
        Self { usage: Usage { input_tokens, output_tokens, ..self.usage }, ..self }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.text.len() + self.thinking.len() + ToolCall::total_bytes(&self.calls)
    }
}

/// A count of tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// The tokens sent, including cached ones.
    pub input_tokens: u64,
    /// The tokens generated, including thinking.
    pub output_tokens: u64,
    /// The input tokens that came from the provider's cache.
    pub cache_read_tokens: u64,
    /// The input tokens that were written to the provider's cache.
    pub cache_write_tokens: u64,
    /// The part of `cache_write_tokens` that is kept for an hour, which costs more.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_write_1h_tokens: u64,
}

impl Usage {
    /// The sum of the input and output tokens.
    pub fn total(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(other.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
        self.cache_write_1h_tokens = self.cache_write_1h_tokens.saturating_add(other.cache_write_1h_tokens);
    }
}

/// An upper estimate of the tokens in this many bytes.
pub(crate) fn estimate_tokens(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

pub(crate) fn estimate_message(bytes: usize, images: usize) -> u64 {
    MESSAGE_TOKENS + estimate_tokens(bytes) + IMAGE_TOKENS * images as u64
}
