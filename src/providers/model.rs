use serde::Deserialize;
use serde_json::{Map, Value};

use super::call::{Call, merge};
use super::family::{Family, normalise};
use super::{Api, Provider, anthropic, gemini, openai_chat, openai_responses};
use crate::{ErrorClass, Keys, Message, Model, ModelError, Price, Reply, Request, async_trait};

/// One model of a [`Provider`]. Its name is `provider/id`.
#[derive(Clone, Debug)]
pub struct HttpModel {
    name: String,
    pub(super) id: String,
    pub(super) family: Family,
    /// With this model's own options laid over its provider's.
    pub(super) provider: Provider,
}

/// What can be set for a model. What is left out comes from its provider, and then from its family.
#[derive(Clone, Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelOptions {
    /// The tokens that fit in one call.
    pub context_window: Option<u64>,
    /// The cap on a reply.
    pub max_output_tokens: Option<u64>,
    /// Left out where the provider refuses it, as most do beside thinking.
    pub temperature: Option<f64>,
    /// More fields for the body of each request, merged into it.
    pub params: Map<String, Value>,
    /// What it costs.
    pub price: Option<Price>,
}

impl HttpModel {
    pub(super) fn new(provider: Provider, id: &str) -> Self {
        let id = normalise(&provider.name, provider.api, id);
        Self { name: format!("{}/{id}", provider.name), family: Family::of(&id), id, provider }
    }

    /// Lays these options over its provider's.
    pub fn options(mut self, own: ModelOptions) -> Self {
        let options = &mut self.provider.options;
        options.context_window = own.context_window.or(options.context_window);
        options.max_output_tokens = own.max_output_tokens.or(options.max_output_tokens);
        options.temperature = own.temperature.or(options.temperature);
        options.price = own.price.or(options.price);
        merge(&mut options.params, own.params);
        self
    }

    /// Its id at its provider.
    #[doc(hidden)]
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its provider.
    #[doc(hidden)]
    pub fn provider(&self) -> &Provider {
        &self.provider
    }

    async fn send(&self, call: Call<'_>) -> Result<Reply, ModelError> {
        match self.provider.api {
            // Boxed, or every call would hold room for the largest.
            Api::OpenAiChat => Box::pin(openai_chat::send(call)).await,
            Api::OpenAiResponses => Box::pin(openai_responses::send(call)).await,
            Api::Anthropic => Box::pin(anthropic::send(call)).await,
            Api::Gemini => Box::pin(gemini::send(call)).await,
        }
    }
}

#[async_trait]
impl Model for HttpModel {
    fn name(&self) -> &str {
        &self.name
    }

    fn keys(&self) -> Option<&Keys> {
        Some(&self.provider.keys)
    }

    fn context_window(&self) -> Option<u64> {
        self.provider.options.context_window.or(self.family.context_window).filter(|window| *window > 0)
    }

    /// None is built in, since a stale price is worse than an unknown one.
    fn price(&self) -> Option<Price> {
        self.provider.options.price
    }

    /// Two things in a history can get every later request refused: signed thinking that no longer
    /// verifies, as after a change of prompt or key, and a tool's image sent to a model that takes
    /// none. The request is then sent again without them, and likewise with a lower cap if that is refused.
    async fn call(&self, request: Request<'_>) -> Result<Reply, ModelError> {
        let mut call = Call::new(self, &request);
        loop {
            let error = match self.send(call).await {
                Err(error) if let Some(cap) = call.lower_cap(&error) => {
                    call.lowered_cap = Some(cap);
                    continue;
                }
                Err(error) if matches!(error.class, ErrorClass::BadRequest | ErrorClass::ModelNotFound) => {
                    error
                }
                result => return result,
            };
            let is_about =
                |words: &[&str]| words.iter().any(|word| error.message.to_lowercase().contains(word));
            let has_image = |message: &Message| {
                matches!(message, Message::Tool { .. }) && !call.images(message).is_empty()
            };
            if is_about(&["signature", "encrypted"])
                && request.messages.iter().any(|message| call.native(message).is_some())
            {
                call.replays_native = false;
            } else if is_about(&["image", "multimodal", "vision"]) && request.messages.iter().any(has_image) {
                call.shows_tool_images = false;
            } else {
                return Err(error);
            }
        }
    }
}
