use serde_json::{Map, Value, json};

use super::assembly::count;
use super::call::merge;
use super::family::normalise;
use super::{Api, ModelOptions, Provider, gemini};
use crate::{ErrorClass, Keys, Message, Model, ModelError, Price, Reply, Request, async_trait};

/// Charged where the provider counts nothing. The kernel would count the base64 as text, some
/// hundred times too high.
const ASSUMED_IMAGE_TOKENS: u64 = 1_600;

/// A model of a [`Provider`] that draws what the last user message describes. The text of its reply
/// is the image file, in base64. Its name is `provider/id`.
#[derive(Clone, Debug)]
pub struct ImageModel {
    name: String,
    id: String,
    size: Option<String>,
    price: Option<Price>,
    params: Map<String, Value>,
    provider: Provider,
}

impl ImageModel {
    pub(super) fn new(provider: Provider, id: &str, size: Option<&str>) -> Self {
        let id = normalise(&provider.name, provider.api, id);
        Self {
            name: format!("{}/{id}", provider.name),
            id,
            size: size.map(|size| size.trim().to_lowercase()).filter(|size| !size.is_empty()),
            price: provider.options.price,
            params: Map::new(),
            provider,
        }
    }

    /// Takes `price` and `params` from these. Its provider's `params` are meant for chat, and are not sent.
    pub fn options(mut self, own: ModelOptions) -> Self {
        self.price = own.price.or(self.price);
        merge(&mut self.params, own.params);
        self
    }

    async fn post(&self, path: &str, ours: Value, request: &Request<'_>) -> Result<Value, ModelError> {
        let mut body = self.params.clone();
        if let Value::Object(ours) = ours {
            merge(&mut body, ours);
        }
        let headers = self.provider.headers(request.key, request.key_is_token)?;
        self.provider.transport.post_json(path, headers, body).await
    }

    async fn ask_openai(&self, prompt: &str, request: &Request<'_>) -> Result<Reply, ModelError> {
        let mut body = json!({"model": self.id, "prompt": prompt});
        if let Some(size) = &self.size {
            body["size"] = size.as_str().into();
        }
        // GPT's image models refuse the field, and the others give a link without it.
        if !self.id.contains("gpt-image") {
            body["response_format"] = "b64_json".into();
        }
        let answer = self.post("images/generations", body, request).await?;
        let image = answer["data"][0]["b64_json"].as_str().filter(|image| !image.is_empty());
        let image = image.ok_or_else(|| refusal(format!("{} gave no image in base64", self.name)))?;
        let usage = &answer["usage"];
        Ok(Reply::text(image).with_usage(count(&usage["input_tokens"]), count(&usage["output_tokens"])))
    }
}

#[async_trait]
impl Model for ImageModel {
    fn name(&self) -> &str {
        &self.name
    }

    fn keys(&self) -> Option<&Keys> {
        Some(&self.provider.keys)
    }

    fn price(&self) -> Option<Price> {
        self.price
    }

    async fn call(&self, request: Request<'_>) -> Result<Reply, ModelError> {
        let asked = request.messages.iter().rfind(|message| matches!(message, Message::User { .. }));
        let prompt = asked.ok_or_else(|| refusal("no message says what to draw".into()))?.text();
        let reply = match self.provider.api {
            Api::OpenAiChat | Api::OpenAiResponses => self.ask_openai(prompt, &request).await?,
            Api::Gemini => {
                let path = gemini::path(&self.id, "generateContent")?;
                let body = gemini::picture::body(prompt, self.size.as_deref());
                gemini::picture::read(&self.post(&path, body, &request).await?)?
            }
            Api::Anthropic => {
                return Err(refusal("Anthropic's API draws no images; choose another provider".into()));
            }
        };
        Ok(match reply.usage.total() {
            0 => reply.with_usage(request.input_tokens, ASSUMED_IMAGE_TOKENS),
            _ => reply,
        })
    }
}

fn refusal(message: String) -> ModelError {
    ModelError::new(ErrorClass::BadRequest, message)
}
