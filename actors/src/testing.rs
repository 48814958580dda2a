//! A model for testing agents without a provider. Pair it with [`Memory`](crate::store::Memory).

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::{ErrorClass, Keys, Message, Model, ModelError, Price, Reply, Request, SessionId, Thinking};

type Script = dyn Fn(Turn) -> BoxFuture<'static, Result<Reply, ModelError>> + Send + Sync;

/// A mock model whose replies come from a function. Like a real provider, it refuses a history in which calls
/// and results do not pair up. Clones share one list of turns.
#[derive(Clone, derive_more::Debug)]
#[debug("ScriptedModel({:?})", self.name)]
#[doc(alias("mock", "fake", "stub"))]
pub struct ScriptedModel {
    name: String,
    keys: Option<Keys>,
    window: Option<u64>,
    max_output_tokens: Option<u64>,
    price: Option<Price>,
    script: Arc<Script>,
    turns: Arc<Mutex<Vec<Turn>>>,
}

/// A copy of one request to a [`ScriptedModel`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Turn {
    /// The session that asked.
    pub session: SessionId,
    /// The name of the model that was asked.
    pub model: String,
    /// The system prompt.
    pub system: String,
    /// The history.
    pub messages: Vec<Message>,
    /// The names of the tools on offer.
    pub tools: Vec<String>,
    /// The limit on output tokens.
    pub max_output_tokens: Option<u64>,
    /// The level of thinking.
    pub thinking: Option<Thinking>,
    /// The key that it carried.
    pub key: Option<String>,
}

impl ScriptedModel {
    /// Creates a model named `scripted`.
    pub fn new<F>(script: impl Fn(Turn) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Reply, ModelError>> + Send + 'static,
    {
        let script = Arc::new(move |turn| Box::pin(script(turn)) as BoxFuture<'static, _>);
        Self {
            name: "scripted".into(),
            keys: None,
            window: None,
            max_output_tokens: None,
            price: None,
            script,
            turns: Arc::default(),
        }
    }

    /// Sets the model's name.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets the API keys that its requests carry.
    pub fn with_keys(self, keys: Keys) -> Self {
        Self { keys: Some(keys), ..self }
    }

    /// Sets its context window.
    pub fn with_window(self, tokens: u64) -> Self {
        Self { window: Some(tokens), ..self }
    }

    /// Sets the most tokens that one of its replies can have.
    pub fn with_max_output_tokens(self, tokens: u64) -> Self {
        Self { max_output_tokens: Some(tokens), ..self }
    }

    /// Sets its price.
    pub fn with_price(self, price: Price) -> Self {
        Self { price: Some(price), ..self }
    }

    /// Returns every request that it has received.
    pub fn turns(&self) -> Vec<Turn> {
        self.turns.lock().clone()
    }
}

#[async_trait]
impl Model for ScriptedModel {
    fn name(&self) -> &str {
        &self.name
    }

    fn keys(&self) -> Option<&Keys> {
        self.keys.as_ref()
    }

    fn context_window(&self) -> Option<u64> {
        self.window
    }

    fn max_output_tokens(&self) -> Option<u64> {
        self.max_output_tokens
    }

    fn price(&self) -> Option<Price> {
        self.price
    }

    async fn call(&self, request: Request<'_>) -> Result<Reply, ModelError> {
        if let Some(error) = history_error(request.messages) {
            return Err(ModelError::new(ErrorClass::BadRequest, error));
        }
        let turn = Turn {
            session: request.session,
            model: self.name.clone(),
            system: request.system.into(),
            messages: request.messages.to_vec(),
            tools: request.tools.iter().map(|tool| tool.name.clone()).collect(),
            max_output_tokens: request.max_output_tokens,
            thinking: request.thinking,
            key: request.key.map(|key| key.expose_secret().into()),
        };
        self.turns.lock().push(turn.clone());
        let reply = (self.script)(turn).await?;
        reply.text.split_inclusive(' ').for_each(|word| request.stream_text(word));
        Ok(reply)
    }
}

impl Turn {
    /// The text of the first message.
    pub fn task(&self) -> &str {
        self.messages.first().map_or("", Message::text)
    }

    /// The text of the last message.
    pub fn last(&self) -> &str {
        self.messages.last().map_or("", Message::text)
    }

    /// How many replies the history holds.
    pub fn replies(&self) -> usize {
        self.messages.iter().filter(|message| matches!(message, Message::Assistant { .. })).count()
    }

    /// The children's results in the history, in the order in which they arrived.
    pub fn results(&self) -> Vec<&str> {
        let inputs = self.messages.iter().filter(|message| matches!(message, Message::User { .. }));
        let fenced = inputs.filter_map(|message| message.text().split_once("<subagent_result>\n"));
        fenced.filter_map(|(_, rest)| Some(rest.split_once("\n</subagent_result>")?.0)).collect()
    }

    /// Counts the occurrences of `text` in all messages other than the model's own.
    pub fn heard(&self, text: &str) -> usize {
        let inputs = self.messages.iter().filter(|message| !matches!(message, Message::Assistant { .. }));
        inputs.map(|message| message.text().matches(text).count()).sum()
    }
}

/// Why a provider would refuse this history, or `None` if it is valid.
pub(crate) fn history_error(messages: &[Message]) -> Option<String> {
    let mut open = VecDeque::new();
    for message in messages {
        match message {
            Message::Tool { call, .. } if open.pop_front() == Some(*call) => {}
            Message::Tool { call, .. } => return Some(format!("the result for {call} answers no open call")),
            _ if !open.is_empty() => break,
            Message::Assistant { text, calls, .. } if text.trim().is_empty() && calls.is_empty() => {
                return Some("an assistant message is empty".into());
            }
            Message::Assistant { calls, .. } => open.extend(calls.iter().map(|call| call.id)),
            Message::User { .. } => {}
        }
    }
    match (open.front(), messages.last()) {
        (Some(call), _) => Some(format!("the call {call} has no result")),
        (None, None | Some(Message::Assistant { .. })) => Some("there is nothing to reply to".into()),
        (None, Some(_)) => None,
    }
}
