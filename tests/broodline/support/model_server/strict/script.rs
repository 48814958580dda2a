//! The requests that a test script sees and the replies that it gives, independent of the wire format.

use std::hash::{DefaultHasher, Hash, Hasher};

use axum::http::HeaderMap;
use broodline::providers::Api;
use serde_json::Value;

use crate::support::model_server::Answer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Wire {
    Chat,
    Responses,
    /// Responses over a WebSocket.
    Socket,
    Anthropic,
    Gemini,
}

impl Wire {
    pub(crate) const ALL: [Self; 5] =
        [Self::Chat, Self::Responses, Self::Socket, Self::Anthropic, Self::Gemini];

    pub(crate) fn api(self) -> Api {
        match self {
            Self::Chat => Api::OpenAiChat,
            Self::Responses | Self::Socket => Api::OpenAiResponses,
            Self::Anthropic => Api::Anthropic,
            Self::Gemini => Api::Gemini,
        }
    }

    /// Of the family with the strictest rules for thinking.
    pub(crate) fn model(self) -> &'static str {
        match self {
            Self::Chat => "big",
            Self::Responses | Self::Socket => "gpt-5.2",
            Self::Anthropic => "claude-sonnet-4-5",
            Self::Gemini => "gemini-3-pro",
        }
    }
}

/// A raw request, and its content in a form that is common to all wire formats.
#[derive(Clone, Debug, Default)]
pub(crate) struct MockRequest {
    pub(super) port: u16,
    /// The request's index among those that the server accepted.
    pub(crate) number: usize,
    /// Empty on a socket.
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Value,
    pub(crate) key: String,
    pub(crate) model: String,
    pub(crate) system: String,
    pub(crate) tools: Vec<String>,
    pub(crate) cap: Option<u64>,
    /// The user's texts.
    pub(crate) told: Vec<String>,
    /// The model's earlier texts.
    pub(crate) said: Vec<String>,
    pub(crate) results: Vec<String>,
    /// Each as a data URL.
    pub(crate) images: Vec<String>,
    /// How many of the server's own signatures came back.
    pub(crate) signatures: usize,
}

impl MockRequest {
    pub(crate) fn is_by_socket(&self) -> bool {
        self.path.is_empty()
    }

    /// Only this model on this server makes the same one.
    pub(super) fn sign(&self, content: &str) -> String {
        let mut hasher = DefaultHasher::new();
        (self.port, &self.model, content).hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    }

    pub(super) fn verify(&mut self, signature: &Value, content: &str) -> Result<(), String> {
        require!(*signature == self.sign(content), "the signature {signature} is not ours");
        self.signatures += 1;
        Ok(())
    }
}

pub(crate) enum MockAction {
    Reply(MockReply),
    /// An error with a status, a code and a message, which allows an immediate retry.
    Refuse(u16, &'static str, &'static str),
    /// On a socket, a stream that begins with `Hang` is silence, one with `Repeat` is pings, and any
    /// other closes it.
    Raw(Answer),
}

/// A reply. Each counts 100 tokens in, of which 60 were cached, and 30 out, of which 10 were thought.
#[derive(Clone, Default)]
pub(crate) struct MockReply {
    pub(super) thinking: String,
    pub(super) text: String,
    pub(super) calls: Vec<(&'static str, Value)>,
    pub(super) end: End,
    pub(super) is_split: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum End {
    #[default]
    Whole,
    CutOff,
    Filtered,
    /// An error with this message comes in place of the end.
    Error(&'static str),
    /// The stream stops without a final event.
    Dropped,
}

impl MockReply {
    pub(crate) fn text(text: &str) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub(crate) fn call(name: &'static str, arguments: Value) -> Self {
        Self::default().and_call(name, arguments)
    }

    pub(crate) fn and_call(mut self, name: &'static str, arguments: Value) -> Self {
        self.calls.push((name, arguments));
        self
    }

    pub(crate) fn thinking(self, thinking: &str) -> Self {
        Self { thinking: thinking.into(), ..self }
    }

    pub(crate) fn ending(self, end: End) -> Self {
        Self { end, ..self }
    }

    /// Sends each byte on its own. A socket's frames stay whole.
    pub(crate) fn split(self) -> Self {
        Self { is_split: true, ..self }
    }
}

impl From<MockReply> for MockAction {
    fn from(say: MockReply) -> Self {
        Self::Reply(say)
    }
}

/// The deltas in which a text comes: short enough to break every tag.
pub(super) fn fragments(text: &str) -> Vec<String> {
    text.chars().collect::<Vec<_>>().chunks(3).map(String::from_iter).collect()
}
