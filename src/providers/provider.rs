use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::known::{KNOWN, Known, PLAIN, Quirks};
use super::openai_responses::Sockets;
use super::transport::Transport;
use super::{HttpModel, ImageModel, ModelOptions};
use crate::{Error, ErrorClass, Key, Keys, ModelError, SecretString};

/// Still served, and the one that compatible servers implement.
const ANTHROPIC_VERSION: &str = "2023-06-01";
/// Anything shorter would be found in ordinary words.
const SHORTEST_SECRET: usize = 4;

/// A wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Api {
    /// OpenAI's Chat Completions, which most other servers speak too.
    #[serde(rename = "openai-chat")]
    OpenAiChat,
    /// OpenAI's Responses.
    #[serde(rename = "openai-responses")]
    OpenAiResponses,
    /// Anthropic's Messages.
    Anthropic,
    /// Google's Gemini.
    Gemini,
}

/// A server of models, with its keys. Its models and clones share their connections.
#[derive(Clone, Debug)]
pub struct Provider {
    pub(super) name: String,
    pub(super) api: Api,
    pub(super) keys: Keys,
    pub(super) quirks: Quirks,
    pub(super) options: ModelOptions,
    pub(super) transport: Transport,
    pub(super) sockets: Option<Arc<Sockets>>,
    headers: HeaderMap,
}

/// A model that a server says it has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listed {
    /// Its id.
    pub id: String,
    /// Its window, if the server tells.
    pub context_window: Option<u64>,
}

/// Why a server gave no list of models.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ListingError {
    /// No connection could be made.
    #[error("{0}")]
    Unreachable(String),
    /// It answers, but has no such list.
    #[error("it does not list its models")]
    Unsupported,
    /// It refused, or failed.
    #[error(transparent)]
    Failed(#[from] ModelError),
}

impl Provider {
    /// A provider with no keys. `base_url` is what comes before `/chat/completions`, `/responses`,
    /// `/messages` or `/models`. It has the quirks of the [`Known`] provider of that name or host.
    pub fn new(name: impl Into<String>, api: Api, base_url: &str) -> Result<Self, Error> {
        let name = name.into();
        let url = crate::http::web_url(base_url);
        let mut url = url.ok_or_else(|| {
            Error::Invalid(format!(
                "the base URL of `{name}` must look like https://host/v1 or http://127.0.0.1:8080/v1"
            ))
        })?;
        // These vendors' own clients take the URL without its version, so people write it both ways.
        let path = url.path().trim_end_matches('/').to_owned();
        match api {
            Api::Anthropic if !path.ends_with("/v1") => url.set_path(&format!("{path}/v1")),
            Api::Gemini if path.is_empty() => url.set_path("/v1beta"),
            _ => {}
        }
        let is_there =
            |known: &&Known| known.base_url.starts_with(&format!("{}/", url.origin().ascii_serialization()));
        let hosted_there = KNOWN.iter().filter(|known| known.key_variable.is_some()).find(is_there);
        // Much that is called `openai` is only compatible with it.
        let known = hosted_there.or(Known::find(&name).filter(|known| !known.quirks.is_openai));
        let (quirks, transport) = (known.map_or(PLAIN, |known| known.quirks), Transport::new(url));
        let keys = Keys::new(transport.address(), Vec::<Key>::new());
        Ok(Self {
            name,
            api,
            keys,
            quirks,
            options: ModelOptions::default(),
            transport,
            sockets: None,
            headers: HeaderMap::new(),
        })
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
            Ok(key) if !key.trim().is_empty() => Ok(provider.keys([Key::from(key.trim()).named(variable)])),
            _ => Err(Error::Invalid(format!("`{name}` needs a key: set {variable}"))),
        }
    }

    /// Sets its keys, in order of preference.
    pub fn keys(self, keys: impl IntoIterator<Item = impl Into<Key>>) -> Self {
        Self { keys: Keys::new(self.transport.address(), keys), ..self }
    }

    /// Adds a header to each request. It replaces one of the same name that would be sent anyway.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, Error> {
        let header = HeaderName::try_from(name).ok().zip(secret_header(value).ok());
        let (name, value) = header.ok_or_else(|| {
            Error::Invalid(format!("the header `{name}` holds a character that cannot be sent"))
        })?;
        self.headers.insert(name, value);
        Ok(self)
    }

    /// Sets the options of all its models.
    pub fn options(self, options: ModelOptions) -> Self {
        Self { options, ..self }
    }

    /// Sets how long it may send nothing before a call times out. It may send nothing but
    /// keep-alives for five times as long. Default: 120 s.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.transport.idle_timeout = timeout;
        self
    }

    /// With [`Api::OpenAiResponses`], calls go over a WebSocket, on which a tool loop sends only what
    /// is new. They fall back to SSE when that fails.
    pub fn websocket(self) -> Self {
        Self { sockets: Some(Arc::default()), ..self }
    }

    /// The model with this id.
    pub fn model(&self, id: impl AsRef<str>) -> HttpModel {
        HttpModel::new(self.clone(), id.as_ref())
    }

    /// The model with this id, which draws. `size` is in pixels, as `1536x1024`. Gemini takes only
    /// the shape from that, and also knows `16:9` and `2K`.
    pub fn image_model(&self, id: impl AsRef<str>, size: Option<&str>) -> ImageModel {
        ImageModel::new(self.clone(), id.as_ref(), size)
    }

    /// Its base URL, without any password or query.
    #[doc(hidden)]
    pub fn address(&self) -> String {
        self.transport.address()
    }

    /// Its keys.
    #[doc(hidden)]
    pub fn key_list(&self) -> &Keys {
        &self.keys
    }

    /// Asks the server for its models, which also shows whether it takes the key. It costs no tokens.
    pub async fn list_models(&self, key: Option<&Key>) -> Result<Vec<Listed>, ListingError> {
        let secret = match key {
            Some(key) => Some(key.secret().await?),
            None => None,
        };
        let page_size = match self.api {
            Api::Anthropic => "limit=1000",
            Api::Gemini => "pageSize=1000",
            _ => "",
        };
        let headers = self.headers(secret.as_ref(), key.is_some_and(Key::is_token))?;
        let listing = match self.transport.get_json("models", page_size, headers.clone()).await {
            Err(ListingError::Failed(error)) => return Err(without_secrets(error, &headers).into()),
            listing => listing?,
        };
        let models = listing["data"].as_array().or(listing["models"].as_array()).or(listing.as_array());
        Ok(models.ok_or(ListingError::Unsupported)?.iter().filter_map(listed).collect())
    }

    pub(super) fn headers(
        &self,
        key: Option<&SecretString>,
        is_token: bool,
    ) -> Result<HeaderMap, ModelError> {
        let mut headers = HeaderMap::new();
        if let Some(key) = key.map(SecretString::expose_secret) {
            match self.api {
                Api::Anthropic if !is_token => headers.insert("x-api-key", secret_header(key)?),
                Api::Gemini if !is_token => headers.insert("x-goog-api-key", secret_header(key)?),
                _ => headers.insert(AUTHORIZATION, secret_header(&format!("Bearer {key}"))?),
            };
        }
        if self.api == Api::Anthropic {
            headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        headers.extend(self.headers.clone());
        Ok(headers)
    }
}

fn listed(model: &Value) -> Option<Listed> {
    let id = model["id"].as_str().or_else(|| Some(model["name"].as_str()?.trim_start_matches("models/")))?;
    let fields = ["context_length", "context_window", "max_model_len", "max_input_tokens", "inputTokenLimit"];
    let window = fields.iter().find_map(|field| model[field].as_u64()).or(model["meta"]["n_ctx"].as_u64());
    Some(Listed { id: id.into(), context_window: window })
}

/// For a request that no supervisor sees, so that none removes the keys that its error quotes.
pub(super) fn without_secrets(mut error: ModelError, headers: &HeaderMap) -> ModelError {
    let values = headers.values().filter(|value| value.is_sensitive());
    // What follows a scheme such as `Bearer` is the secret.
    let secrets = values.filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
    for secret in secrets.filter(|secret| secret.len() >= SHORTEST_SECRET) {
        error.message = error.message.replace(secret, "[redacted]");
    }
    error
}

/// Marked so that no log shows it.
fn secret_header(value: &str) -> Result<HeaderValue, ModelError> {
    let unusable = |_| {
        ModelError::new(
            ErrorClass::Auth,
            "the key holds a line break or another character that cannot be sent",
        )
    };
    let mut header = HeaderValue::from_str(value).map_err(unusable)?;
    header.set_sensitive(true);
    Ok(header)
}
