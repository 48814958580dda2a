//! What the four wire formats ask alike of a request.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};

use reqwest::header::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::assembly::{Assembly, Reader};
use super::family::Thinks;
use super::{Api, HttpModel};
use crate::{ErrorClass, Image, Message, Model, ModelError, Reply, Request, Thinking, ToolCall};

/// What the user's `params` may not replace, since the conversation depends on it.
const OURS: [&str; 7] = ["model", "messages", "input", "contents", "tools", "stream", "previous_response_id"];
/// Each place in which some API takes the cap on a reply.
const CAPS: [&str; 4] =
    ["/max_tokens", "/max_completion_tokens", "/max_output_tokens", "/generationConfig/maxOutputTokens"];

/// With less room than this, a shorter history or another key serves better.
const LEAST_LOWERED_CAP: u64 = 1_024;

#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) model: &'a HttpModel,
    pub(super) request: &'a Request<'a>,
    pub(super) replays_native: bool,
    pub(super) shows_tool_images: bool,
    /// Set once the provider has refused a higher cap.
    pub(super) lowered_cap: Option<u64>,
}

/// A reply as its provider sent it, with a stub in the place of each call.
#[derive(Serialize, Deserialize)]
pub(super) struct Native {
    pub(super) api: Api,
    pub(super) parts: Vec<Value>,
}

impl<'a> Call<'a> {
    pub(super) fn new(model: &'a HttpModel, request: &'a Request<'a>) -> Self {
        Self { model, request, replays_native: true, shows_tool_images: true, lowered_cap: None }
    }

    /// A cap that may pass where the error blames this one: for lack of credit, or of room in the window.
    pub(super) fn lower_cap(&self, error: &ModelError) -> Option<u64> {
        let numbers = |text: &str| -> Vec<u64> {
            text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
        };
        let lower = match (error.class, error.message.split_once("can only afford")) {
            (ErrorClass::Billing, Some((_, rest))) => *numbers(rest).first()?,
            (ErrorClass::ContextOverflow, _) => {
                self.output_cap().filter(|cap| numbers(&error.message).contains(cap))? / 2
            }
            _ => return None,
        };
        (LEAST_LOWERED_CAP..self.output_cap().unwrap_or(u64::MAX)).contains(&lower).then_some(lower)
    }

    pub(super) fn headers(&self) -> Result<HeaderMap, ModelError> {
        self.model.provider.headers(self.request.key, self.request.key_is_token)
    }

    pub(super) async fn stream(
        &self,
        path: &str,
        query: &str,
        body: impl Serialize,
        reader: impl Reader,
    ) -> Result<Reply, ModelError> {
        let transport = &self.model.provider.transport;
        let post = transport.post(path, query, self.headers()?, body)?;
        transport.stream(post, Assembly::new(*self, reader)).await
    }

    /// Signatures mean something only to the model that made them.
    pub(super) fn native(&self, message: &Message) -> Option<Vec<Value>> {
        let Message::Assistant { model, native: Some(native), .. } = message else { return None };
        let is_own = self.replays_native && model == self.model.name();
        let native: Native = serde_json::from_str(Some(native).filter(|_| is_own)?).ok()?;
        (native.api == self.model.provider.api).then_some(native.parts)
    }

    pub(super) fn images(&self, message: &'a Message) -> &'a [Image] {
        if matches!(message, Message::Tool { .. }) && !self.shows_tool_images {
            &[]
        } else {
            message.images()
        }
    }

    /// Never blank, which some providers refuse.
    pub(super) fn result_text(&self, message: &'a Message) -> Cow<'a, str> {
        match message.text() {
            text if self.images(message).len() < message.images().len() => {
                format!("{text}\n[The image cannot be shown to this model.]").into()
            }
            text if text.trim().is_empty() => "[No output.]".into(),
            text => text.into(),
        }
    }

    pub(super) fn thinking(&self) -> Option<Thinking> {
        self.request.thinking.filter(|_| self.model.family.thinks != Thinks::Never)
    }

    /// A provider's one setting serves all its models, so it is left out for those that refuse it.
    pub(super) fn temperature(&self) -> Option<f64> {
        let (provider, thinks_unasked) = (&self.model.provider, self.model.family.thinks == Thinks::ByLevel);
        let may_think = self.thinking().map_or(thinks_unasked, |level| level != Thinking::Off);
        let is_refused = match provider.api {
            Api::OpenAiChat => may_think && (provider.quirks.is_openai || provider.quirks.needs_reasoning),
            Api::OpenAiResponses => may_think,
            Api::Anthropic => may_think || thinks_unasked,
            Api::Gemini => false,
        };
        provider.options.temperature.filter(|_| !is_refused)
    }

    /// The cap that the budget or the config asks for, within what the model can give.
    pub(super) fn output_cap(&self) -> Option<u64> {
        let configured = self.model.provider.options.max_output_tokens.filter(|cap| *cap > 0);
        let most = configured.or(self.model.family.max_output_tokens).unwrap_or(u64::MAX);
        let cap = self.request.max_output_tokens.or(configured).into_iter().chain(self.lowered_cap).min();
        cap.map(|cap| self.within_window(cap.min(most)))
    }

    /// A request whose input and cap together pass the window is refused, though its input fits.
    pub(super) fn within_window(&self, cap: u64) -> u64 {
        let room =
            self.model.context_window().and_then(|window| window.checked_sub(self.request.input_tokens));
        cap.min(room.filter(|room| *room > 0).unwrap_or(cap))
    }

    /// The same for siblings, whose requests begin alike, so that they reach the same cache.
    pub(super) fn cache_key(&self) -> Option<String> {
        self.model.provider.quirks.is_openai.then(|| {
            let mut hasher = DefaultHasher::new();
            self.request.system.hash(&mut hasher);
            self.request.tools.iter().for_each(|tool| tool.name.hash(&mut hasher));
            format!("broodline-{:x}", hasher.finish())
        })
    }

    /// Drops the fields that are null or empty, and merges the user's `params` in.
    pub(super) fn finish_body(&self, body: Value) -> Map<String, Value> {
        let Value::Object(mut body) = body else { return Map::new() };
        prune(&mut body);
        if !self.model.provider.options.params.is_empty() {
            merge(&mut body, self.params());
        }
        body
    }

    /// A cap among them is held to the budget like any other.
    fn params(&self) -> Map<String, Value> {
        let mut params = Value::Object(self.model.provider.options.params.clone());
        for place in CAPS {
            if let (Some(cap), Some(most)) = (params.pointer_mut(place), self.request.max_output_tokens) {
                *cap = cap.as_u64().filter(|cap| (1..most).contains(cap)).unwrap_or(most).into();
            }
        }
        let Value::Object(mut params) = params else { return Map::new() };
        params.retain(|name, _| !OURS.contains(&name.as_str()));
        params
    }
}

/// Lists are left alone: they hold schemas and arguments, in which null has a meaning.
fn prune(fields: &mut Map<String, Value>) {
    fields.retain(|_, value| match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(inner) => {
            prune(inner);
            !inner.is_empty()
        }
        _ => true,
    });
}

pub(super) fn merge(fields: &mut Map<String, Value>, over: Map<String, Value>) {
    for (name, value) in over {
        match (fields.get_mut(&name), value) {
            (Some(Value::Object(inner)), Value::Object(value)) => merge(inner, value),
            (_, value) => drop(fields.insert(name, value)),
        }
    }
}

/// OpenAI's word for a level, which most servers have taken over.
pub(super) fn effort(level: Thinking) -> String {
    if level == Thinking::Off { "none".into() } else { level.to_string() }
}

/// The tokens of thinking for a level, for models that take a number.
pub(super) fn thinking_budget(level: Thinking) -> u64 {
    match level {
        Thinking::Off => 0,
        Thinking::Minimal => 1_024,
        Thinking::Low => 2_048,
        Thinking::Medium => 8_192,
        Thinking::High => 16_384,
        _ => 24_576,
    }
}

pub(super) fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.media_type(), image.base64())
}

pub(super) fn arguments(call: &ToolCall) -> Value {
    serde_json::from_str(&call.arguments).unwrap_or_else(|_| Map::new().into())
}
