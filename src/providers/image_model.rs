//! A [`Model`] that generates images.

use serde_json::{Map, Value, json};

use super::api::Api;
use super::catalog::family::normalize_id;
use super::json::{count, merge};
use super::options::ModelOptions;
use super::provider::Provider;
use super::wire::gemini;
use crate::{ErrorClass, Keys, Message, Model, ModelError, Price, Reply, Request, async_trait};

/// This is charged when the provider reports no usage. The kernel would otherwise count the base64 as text, which is
/// about a hundred times too high.
const ASSUMED_IMAGE_TOKENS: u64 = 1_600;

/// A model of a [`Provider`] that generates the image described by the last user message. Its reply's text is the
/// image file in base64. Its name is `provider/id`.
#[derive(Clone, Debug)]
pub struct ImageModel {
    name: String,
    id: String,
    size: Option<String>,
    price: Option<Price>,
    params: Map<String, Value>,
    provider: Provider,
}

impl Provider {
    /// Returns the image generation model with this id. `size` is in pixels, such as `1536x1024`. Gemini uses only
    /// its aspect ratio, and also accepts `16:9` and `2K`.
    pub fn image_model(&self, id: impl AsRef<str>, size: Option<&str>) -> ImageModel {
        let id = normalize_id(&self.name, self.api, id.as_ref());
        ImageModel {
            name: format!("{}/{id}", self.name),
            id,
            size: size.map(|size| size.trim().to_lowercase()).filter(|size| !size.is_empty()),
            price: self.options.price,
            params: Map::new(),
            provider: self.clone(),
        }
    }
}

impl ImageModel {
    /// Uses the `price` and `params` of these options. The provider's `params` are for chat, and are not sent.
    pub fn options(mut self, own: ModelOptions) -> Self {
        self.price = own.price.or(self.price);
        merge(&mut self.params, own.params);
        self
    }

    async fn post(&self, path: &str, fields: Value, request: &Request<'_>) -> Result<Value, ModelError> {
        let mut body = self.params.clone();
        if let Value::Object(fields) = fields {
            merge(&mut body, fields);
        }
        let headers = self.provider.headers(request.key, request.key_is_token)?;
        self.provider.transport.post_json(path, headers, body).await
    }

    async fn generate_with_openai(&self, prompt: &str, request: &Request<'_>) -> Result<Reply, ModelError> {
        let mut body = json!({"model": self.id, "prompt": prompt});
        if let Some(size) = &self.size {
            body["size"] = size.as_str().into();
        }
        // GPT image models reject this field, and the others return a URL without it.
        if !self.id.contains("gpt-image") {
            body["response_format"] = "b64_json".into();
        }
        let answer = self.post("images/generations", body, request).await?;
        let image = answer["data"][0]["b64_json"].as_str().filter(|image| !image.is_empty());
        let image = image.ok_or_else(|| bad_request(format!("{} gave no image in base64", self.name)))?;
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
        let last_user_message =
            request.messages.iter().rfind(|message| matches!(message, Message::User { .. }));
        let prompt =
            last_user_message.ok_or_else(|| bad_request("no message says what to draw".into()))?.text();
        let reply = match self.provider.api {
            Api::OpenAiChat | Api::OpenAiResponses | Api::Ollama => {
                self.generate_with_openai(prompt, &request).await?
            }
            Api::Gemini => {
                let path = gemini::path(&self.id, "generateContent")?;
                let body = gemini::image::body(prompt, self.size.as_deref());
                gemini::image::read(&self.post(&path, body, &request).await?)?
            }
            Api::BedrockConverse => {
                return Err(bad_request(
                    "drawing on Bedrock is not supported; choose another provider".into(),
                ));
            }
            Api::Anthropic => {
                return Err(bad_request("Anthropic's API draws no images; choose another provider".into()));
            }
        };
        Ok(match reply.usage.total() {
            0 => reply.with_usage(request.input_tokens, ASSUMED_IMAGE_TOKENS),
            _ => reply,
        })
    }
}

fn bad_request(message: String) -> ModelError {
    ModelError::new(ErrorClass::BadRequest, message)
}
