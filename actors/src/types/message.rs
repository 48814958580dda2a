use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CallId, Image};

/// What a message costs beyond its text: its role, ids and framing.
const MESSAGE_TOKENS: u64 = 20;
/// Providers scale an image down to about so many tokens, whatever its bytes.
const IMAGE_TOKENS: u64 = 1_600;

/// One message of a history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Message {
    /// A task, message, steer, announcement, nudge or summary.
    #[non_exhaustive]
    User {
        /// What the model is told.
        text: String,
        /// What it is shown.
        images: Vec<Image>,
    },
    /// A reply of a model, with text, calls or both.
    #[non_exhaustive]
    Assistant {
        /// What it said.
        text: String,
        /// What it called. The arguments here are always a JSON object.
        calls: Vec<ToolCall>,
        /// The name of the model that replied.
        model: String,
        /// Its [`Reply::native`]. No other model may be sent it.
        native: Option<String>,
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
        /// What it attached.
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
        let calls: usize = self.calls().iter().map(|call| call.name.len() + call.arguments.len()).sum();
        estimate_message(self.text().len() + calls, self.images().len())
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
    /// What it thought, for the log.
    pub thinking: String,
    /// Whatever else the provider wants back with this reply, such as signed thinking. The kernel
    /// stores it unread, and drops it when it edits the history or the calls.
    pub native: Option<String>,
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
        Self { usage: Usage { input_tokens, output_tokens, ..self.usage }, ..self }
    }

    pub(crate) fn bytes(&self) -> usize {
        let calls: usize = self.calls.iter().map(|call| call.name.len() + call.arguments.len()).sum();
        self.text.len() + self.thinking.len() + calls
    }
}

/// A count of tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens sent, cached ones included.
    pub input_tokens: u64,
    /// Tokens generated, thinking included.
    pub output_tokens: u64,
    /// The input tokens that came from the provider's cache.
    pub cache_read_tokens: u64,
    /// The input tokens that went into it.
    pub cache_write_tokens: u64,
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
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(other.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
    }
}

/// A high estimate of the tokens in so many bytes: prose has about four bytes a token, code fewer.
pub(crate) fn estimate_tokens(bytes: usize) -> u64 {
    bytes.div_ceil(3) as u64
}

pub(crate) fn estimate_message(bytes: usize, images: usize) -> u64 {
    MESSAGE_TOKENS + estimate_tokens(bytes) + IMAGE_TOKENS * images as u64
}
