//! A model server: its address, keys, headers and default options.

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};

use super::api::Api;
use super::catalog::known::{KNOWN, Known, NO_QUIRKS, Quirks};
use super::options::ModelOptions;
use super::transport::Transport;
use super::transport::socket_pool::SocketPool;
use crate::{Error, ErrorClass, Key, Keys, ModelError, SecretString};

/// Compatible servers implement this version too.
const ANTHROPIC_VERSION: &str = "2023-06-01";
/// A shorter secret would match ordinary words.
const MIN_SECRET_LEN: usize = 4;

/// A model server and its API keys. Its models and clones share a connection pool.
#[derive(Clone, Debug)]
pub struct Provider {
    pub(super) name: String,
    pub(super) api: Api,
    pub(super) keys: Keys,
    pub(super) quirks: Quirks,
    pub(super) options: ModelOptions,
    pub(super) transport: Transport,
    pub(super) sockets: Option<Arc<SocketPool>>,
    headers: HeaderMap,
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
        // These vendors' SDKs take the URL without its version, so users write it both ways.
        let path = url.path().trim_end_matches('/').to_owned();
        match api {
            Api::Anthropic if !path.ends_with("/v1") => url.set_path(&format!("{path}/v1")),
            Api::Gemini if path.is_empty() => url.set_path("/v1beta"),
            _ => {}
        }
        let has_same_origin =
            |known: &&Known| known.base_url.starts_with(&format!("{}/", url.origin().ascii_serialization()));
        let by_origin = KNOWN.iter().filter(|known| known.key_variable.is_some()).find(has_same_origin);
        // Many servers that are named `openai` are only compatible with it.
        let known = by_origin.or(Known::find(&name).filter(|known| !known.quirks.is_openai));
        let quirks = known.map_or(NO_QUIRKS, |known| known.quirks);
        let transport = Transport::new(url);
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

    /// Sets the API keys, in order of preference.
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

    /// Sets how long the server may send nothing before a call times out. It may send only keep-alives for five
    /// times as long. Default: 120 s.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.transport.idle_timeout = timeout;
        self
    }

    /// With [`Api::OpenAiResponses`], calls go over a WebSocket, on which a tool loop sends only what
    /// is new. They fall back to SSE when that fails.
    pub fn websocket(self) -> Self {
        Self { sockets: Some(Arc::default()), ..self }
    }

    /// Returns the base URL without any password or query, so that it is safe to show.
    pub fn address(&self) -> String {
        self.transport.address()
    }

    /// Returns the provider's API keys.
    pub fn key_list(&self) -> &Keys {
        &self.keys
    }

    /// Builds the headers for a request outside a session, fetching the key's token if it has one.
    pub(super) async fn headers_for(&self, key: Option<&Key>) -> Result<HeaderMap, ModelError> {
        match key {
            Some(key) => self.headers(Some(&key.secret().await?), key.is_token()),
            None => self.headers(None, false),
        }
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

/// Redacts the request's keys from an error. A supervisor does this for the requests that it makes itself.
pub(super) fn without_secrets(mut error: ModelError, headers: &HeaderMap) -> ModelError {
    let values = headers.values().filter(|value| value.is_sensitive());
    // What follows a scheme such as `Bearer` is the secret.
    let secrets = values.filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
    for secret in secrets.filter(|secret| secret.len() >= MIN_SECRET_LEN) {
        error.message = error.message.replace(secret, "[redacted]");
    }
    error
}

/// Marks the value as sensitive, so that it is never logged.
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
