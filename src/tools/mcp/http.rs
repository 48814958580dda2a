//! The streamable HTTP transport, and the client that adds credentials to its requests.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Url;
use reqwest::redirect::Policy;
use rmcp::model::ClientJsonRpcMessage;
use rmcp::transport::common::client_side_sse::{BoxedSseResponse, FixedInterval};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse,
};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};

use super::credentials::{self, AccessError, Headers};
use super::settings::Settings;
use crate::BoxError;
use crate::http::root_cause;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_CONCURRENT_CALLS: usize = 256;
const MAX_REDIRECTS: usize = 3;
/// How many times a broken stream is resumed, a second apart. The call itself is never sent again.
const MAX_RESUMPTIONS: usize = 3;

pub(super) type HttpError = StreamableHttpError<reqwest::Error>;

/// An HTTP client for one server. A request that gets a 401 is sent once more, if its credentials can be renewed.
#[derive(Clone)]
pub(super) struct Client {
    pub(super) url: Url,
    http: reqwest::Client,
    settings: Arc<Settings>,
    latest_credentials: Arc<Mutex<Headers>>,
}

impl Client {
    /// Gets the credentials at once, so that a slow token command does not use up the handshake's time.
    pub(super) async fn new(url: &str, settings: &Arc<Settings>) -> Result<Self, BoxError> {
        let url = crate::http::web_url(url).ok_or("its URL must look like https://host/mcp")?;
        // Many servers redirect `/mcp` to `/mcp/`. Other origins are refused, since they must not get the headers.
        let origin = url.origin();
        let redirects = Policy::custom(move |to| {
            if to.url().origin() == origin && to.previous().len() <= MAX_REDIRECTS {
                to.follow()
            } else {
                to.stop()
            }
        });
        // Connections are not reused, since a call that fails on a stale one cannot be told from one that ran.
        let http = crate::http::client_only_for(&url)
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(0)
            .redirect(redirects)
            .build()?;
        let credentials = credentials::headers(settings, None).await.map_err(HttpError::from)?;
        Ok(Self {
            url,
            http,
            settings: Arc::clone(settings),
            latest_credentials: Arc::new(credentials.into()),
        })
    }

    pub(super) fn transport(&self) -> StreamableHttpClientTransport<Self> {
        let mut config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str())
            .max_concurrent_requests(MAX_CONCURRENT_CALLS);
        let mut resumption = FixedInterval::default();
        resumption.max_times = Some(MAX_RESUMPTIONS);
        config.retry_config = Arc::new(resumption);
        StreamableHttpClientTransport::with_client(self.clone(), config)
    }

    async fn with_credentials<T, F>(
        &self,
        headers: Headers,
        send: impl Fn(Headers) -> F,
    ) -> Result<T, HttpError>
    where
        F: Future<Output = Result<T, HttpError>>,
    {
        let send_with = |credentials: &Headers| {
            self.latest_credentials.lock().clone_from(credentials);
            send(headers.clone().into_iter().chain(credentials.clone()).collect())
        };
        let credentials = credentials::headers(&self.settings, None).await?;
        let mut error = match send_with(&credentials).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        if unauthorized_response(&error).is_some() {
            let renewed = credentials::headers(&self.settings, Some(&credentials)).await?;
            if renewed != credentials {
                error = match send_with(&renewed).await {
                    Ok(response) => return Ok(response),
                    Err(error) => error,
                };
            }
        }
        if let HttpError::InsufficientScope(challenge) = &error {
            return Err(credentials::forbidden(&self.settings, challenge.get_required_scope()).await.into());
        }
        match unauthorized_response(&error) {
            Some(response) => Err(credentials::unauthorized(&self.settings, response).into()),
            None => Err(error),
        }
    }
}

/// Describes the response if its status is 401.
fn unauthorized_response(error: &HttpError) -> Option<&str> {
    const STATUS: &str = "HTTP 401";
    match error {
        HttpError::AuthRequired(_) => Some(STATUS),
        HttpError::Client(error) if error.status() == Some(reqwest::StatusCode::UNAUTHORIZED) => Some(STATUS),
        // For a POST that is refused without a `WWW-Authenticate` header, `rmcp` keeps the status only in this text.
        HttpError::UnexpectedServerResponse(text) if text.starts_with(STATUS) => {
            Some(text.trim_end_matches([':', ' ']))
        }
        _ => None,
    }
}

/// The methods that take size limits are left to their defaults, so `rmcp`'s default limits apply.
impl StreamableHttpClient for Client {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let post =
            |headers| self.http.post_message(uri.clone(), message.clone(), session.clone(), None, headers);
        self.with_credentials(headers, post).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _token: Option<String>,
        headers: Headers,
    ) -> Result<BoxedSseResponse, HttpError> {
        let get =
            |headers| self.http.get_stream(uri.clone(), session.clone(), last_event.clone(), None, headers);
        match self.with_credentials(headers, get).await {
            // `rmcp` would fail the stream's call with an error that looks like the server's own. This one also ends the
            // stream, and the call gets `ServiceError::TransportClosed`.
            Err(HttpError::SessionExpired) => Err(HttpError::ServerDoesNotSupportSse),
            result => result,
        }
    }

    /// Renews nothing. The process may be about to exit, and would lose a rotated refresh token.
    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _token: Option<String>,
        mut headers: Headers,
    ) -> Result<(), HttpError> {
        headers.extend(self.latest_credentials.lock().clone());
        self.http.delete_session(uri, session, None, headers).await
    }
}

/// `rmcp`'s error has no variant for a client's own errors, so they travel as I/O errors.
impl From<AccessError> for HttpError {
    fn from(error: AccessError) -> Self {
        Self::Io(io::Error::other(error))
    }
}

pub(super) fn access_error(error: &HttpError) -> Option<&AccessError> {
    match error {
        HttpError::Io(error) => error.get_ref()?.downcast_ref(),
        _ => None,
    }
}

/// What went wrong with a request.
pub(super) struct RequestError {
    /// This leaves out the URL, which may contain a key.
    pub(super) cause: String,
    pub(super) may_have_run: bool,
    pub(super) needs_login: bool,
}

impl RequestError {
    pub(super) fn after_sending(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), may_have_run: true, needs_login: false }
    }
}

impl From<&HttpError> for RequestError {
    fn from(error: &HttpError) -> Self {
        if let Some(error) = access_error(error) {
            return Self { cause: error.to_string(), may_have_run: false, needs_login: error.needs_login() };
        }
        let HttpError::Client(error) = error else { return Self::after_sending(error.to_string()) };
        let first = error.source().map(root_cause);
        let cause = first.map(ToString::to_string).or(error.status().map(|status| status.to_string()));
        Self {
            may_have_run: !error.is_connect(),
            ..Self::after_sending(cause.unwrap_or("the request failed".into()))
        }
    }
}

impl From<&DynamicTransportError> for RequestError {
    fn from(error: &DynamicTransportError) -> Self {
        match error.error.downcast_ref::<HttpError>() {
            Some(error) => error.into(),
            None => Self::after_sending(error.error.to_string()),
        }
    }
}
