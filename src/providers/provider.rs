use std::time::Duration;

use reqwest::Url;

use super::known::{KNOWN, Known};
use super::openai_chat;
use super::transport::Transport;
use crate::{Error, Keys, Model, ModelError, Reply, Request, SecretString, async_trait};

/// A wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[non_exhaustive]
pub enum Api {
    /// OpenAI's Chat Completions, which most other servers speak too.
    #[serde(rename = "openai-chat")]
    OpenAiChat,
}

/// A server of models, with its keys. Its models and clones share their connections.
#[derive(Clone, Debug)]
pub struct Provider {
    name: String,
    api: Api,
    keys: Option<Keys>,
    context_window: Option<u64>,
    pub(super) transport: Transport,
}

/// One model of a [`Provider`]. Its name is `provider/id`.
#[derive(Clone, Debug)]
pub struct HttpModel {
    name: String,
    pub(super) id: String,
    pub(super) provider: Provider,
}

impl Provider {
    /// A provider with no keys. `base_url` is what comes before `/chat/completions`.
    pub fn new(name: impl Into<String>, api: Api, base_url: &str) -> Result<Self, Error> {
        let name = name.into();
        let url = Url::parse(base_url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            Error::Invalid(format!(
                "the base URL of `{name}` must look like https://host/v1 or http://127.0.0.1:8080/v1"
            ))
        })?;
        Ok(Self { name, api, keys: None, context_window: None, transport: Transport::new(url) })
    }

    /// One of the [`KNOWN`] providers, with the key in its usual environment variable.
    pub fn known(name: &str) -> Result<Self, Error> {
        let known = Known::find(name).ok_or_else(|| {
            let names: Vec<_> = KNOWN.iter().map(|known| known.name).collect();
            Error::Invalid(format!("no provider is named `{name}`; the known ones are: {}", names.join(", ")))
        })?;
        let provider = Self::new(known.name, known.api, known.base_url)?;
        let Some(variable) = known.key_variable else { return Ok(provider) };
        match std::env::var(variable) {
            Ok(key) if !key.trim().is_empty() => Ok(provider.keys([key.trim()])),
            _ => Err(Error::Invalid(format!("`{name}` needs a key: set {variable}"))),
        }
    }

    /// Sets its keys, in order of preference.
    pub fn keys(self, keys: impl IntoIterator<Item = impl Into<SecretString>>) -> Self {
        let pool = format!("{} at {}", self.name, self.transport.address());
        Self { keys: Some(Keys::new(pool, keys)), ..self }
    }

    /// Sets the tokens that fit in one call of its models.
    pub fn context_window(self, tokens: u64) -> Self {
        Self { context_window: Some(tokens), ..self }
    }

    /// Sets how long it may send nothing before a call times out. It may send nothing but
    /// keep-alives for five times as long. Default: 120 s.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.transport.idle_timeout = timeout;
        self
    }

    /// The model with this id.
    pub fn model(&self, id: impl Into<String>) -> HttpModel {
        let id = id.into();
        HttpModel { name: format!("{}/{id}", self.name), id, provider: self.clone() }
    }
}

#[async_trait]
impl Model for HttpModel {
    fn name(&self) -> &str {
        &self.name
    }

    fn keys(&self) -> Option<&Keys> {
        self.provider.keys.as_ref()
    }

    fn context_window(&self) -> Option<u64> {
        self.provider.context_window
    }

    async fn call(&self, request: Request<'_>) -> Result<Reply, ModelError> {
        match self.provider.api {
            Api::OpenAiChat => openai_chat::call(self, request).await,
        }
    }
}
