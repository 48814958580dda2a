//! Sends HTTP requests and reads their responses, with timeouts and size limits, for any wire format.

pub(super) mod classify;
mod error_signs;
mod framing;
mod retry_after;
pub(super) mod socket_pool;
pub(super) mod timeouts;

use std::error::Error;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Client, Method, RequestBuilder, Response, Url};
use serde_json::Value;
use sse_stream::SseByteStream;
use tokio::time::timeout;

use self::framing::Framing;
use self::timeouts::{Silence, Stall};
use super::reply_builder::{Activity, EventParser, ReplyBuilder, too_large};
use crate::http::root_cause;
use crate::limits::MAX_REPLY_BYTES;
use crate::{ErrorClass, ModelError, Reply};

/// A model may fall silent in the middle of a reply too, to think or to write a large call.
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(300);
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the usage and the end of the body may take once the reply is complete. A connection is reused only if
/// its body was read to the end.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// Escaping can make one event larger than the reply in it.
pub(super) const MAX_EVENT_BYTES: usize = 4 * MAX_REPLY_BYTES;
const MAX_ERROR_BYTES: usize = 64 << 10;
const INITIAL_BODY_CAPACITY: usize = 16 << 10;
const TAIL_BYTES: usize = 4 << 10;
/// ENOMEM, ENFILE and EMFILE, which every Unix numbers alike.
const RESOURCE_EXHAUSTED_ERRNOS: [i32; 3] = [12, 23, 24];

#[derive(Clone, Debug)]
pub(super) struct Transport {
    base_url: Url,
    pub(super) idle_timeout: Duration,
    /// The clients are built on first use, since loading root certificates is slow. The second uses only HTTP/1.1,
    /// which a WebSocket upgrade needs.
    clients: Arc<[OnceLock<reqwest::Result<Client>>; 2]>,
}

/// Keeps the last bytes of a stream, since an error may arrive without SSE framing.
#[derive(Default)]
struct Tail {
    bytes: Vec<u8>,
    since_last_event: usize,
}

impl Transport {
    pub(super) fn new(base_url: Url) -> Self {
        Self { base_url, idle_timeout: DEFAULT_IDLE_TIMEOUT, clients: Arc::default() }
    }

    pub(super) fn base_url(&self) -> &Url {
        &self.base_url
    }

    /// The same settings for another base URL.
    pub(super) fn at(&self, base_url: Url) -> Self {
        let is_same_server = base_url.origin() == self.base_url.origin();
        let clients = if is_same_server { Arc::clone(&self.clients) } else { Arc::default() };
        Self { base_url, clients, ..self.clone() }
    }

    /// Returns the base URL without the parts that may hold a secret.
    pub(super) fn address(&self) -> String {
        format!(
            "{}{}",
            self.base_url.origin().ascii_serialization(),
            self.base_url.path().trim_end_matches('/')
        )
    }

    /// An empty `path` is the base URL itself.
    pub(super) fn request(
        &self,
        method: Method,
        path: &str,
        query: &str,
        is_upgrade: bool,
    ) -> Result<RequestBuilder, ModelError> {
        let client = self.clients[usize::from(is_upgrade)].get_or_init(|| self.build_client(is_upgrade));
        let mut url = self.base_url.clone();
        if !path.is_empty() {
            url.set_path(&format!("{}/{path}", self.base_url.path().trim_end_matches('/')));
        }
        if !query.is_empty() {
            url.set_query(Some(&self.base_url.query().map_or(query.into(), |own| format!("{own}&{query}"))));
        }
        Ok(client
            .as_ref()
            .map_err(|error| ModelError::local(format!("no request was sent: {}", causes(error))))?
            .request(method, url))
    }

    pub(super) fn post(
        &self,
        path: &str,
        query: &str,
        headers: HeaderMap,
        body: impl serde::Serialize,
    ) -> Result<RequestBuilder, ModelError> {
        let mut bytes = Vec::with_capacity(INITIAL_BODY_CAPACITY);
        serde_json::to_writer(&mut bytes, &body).map_err(|error| ModelError::local(error.to_string()))?;
        // The client keeps this buffer until the response begins.
        bytes.shrink_to_fit();
        Ok(self
            .request(Method::POST, path, query, false)?
            .header(CONTENT_TYPE, "application/json")
            .headers(headers)
            .body(bytes))
    }

    fn build_client(&self, is_upgrade: bool) -> reqwest::Result<Client> {
        // A redirect would carry the key to wherever it points.
        let client = crate::http::client_only_for(&self.base_url)
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        if is_upgrade { client.http1_only() } else { client }.build()
    }

    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Response, ModelError> {
        let response = timeout(self.idle_timeout, request.send())
            .await
            .map_err(|_| self.silent_for(self.idle_timeout))?;
        response.map_err(|error| self.send_error(error))
    }

    /// Sends a request whose response is not streamed.
    pub(super) async fn post_json(
        &self,
        path: &str,
        headers: HeaderMap,
        body: impl serde::Serialize,
    ) -> Result<Value, ModelError> {
        let mut response = self.send(self.post(path, "", headers, body)?).await?;
        if !response.status().is_success() {
            return Err(self.response_error(response).await);
        }
        let body = self.body(&mut response, MAX_EVENT_BYTES).await;
        match serde_json::from_slice::<Value>(&body) {
            Ok(answer) if answer["error"].is_null() => Ok(answer),
            Ok(answer) => Err(classify::in_stream(&answer["error"])),
            Err(_) if body.len() >= MAX_EVENT_BYTES => Err(too_large()),
            Err(error) => {
                let message = format!("{} sent an unreadable answer: {error}", self.address());
                Err(ModelError::new(ErrorClass::Server, message))
            }
        }
    }

    pub(super) async fn stream(
        &self,
        request: RequestBuilder,
        mut builder: ReplyBuilder<'_, impl EventParser>,
    ) -> Result<Reply, ModelError> {
        let silence = Silence::new(self);
        let response = silence.limit(request.send()).await?.map_err(|error| self.send_error(error))?;
        if !response.status().is_success() {
            return Err(self.response_error(response).await);
        }
        let tail = Mutex::new(Tail::default());
        let events = self.events(response, &tail, &silence);
        let ended = self.read_events(events, &mut builder, &silence, DRAIN_TIMEOUT).await?;
        // A complete reply has been paid for, so a later stream error does not discard it.
        if builder.is_complete() {
            return builder.finish();
        }
        let unfinished = || {
            ModelError::new(
                ErrorClass::Server,
                format!("{} ended its stream before the reply was whole", self.address()),
            )
        };
        Err(classify::after_last_event(&String::from_utf8_lossy(&tail.lock().bytes))
            .or(ended)
            .unwrap_or_else(unfinished))
    }

    /// Returns the data of each server-sent event.
    fn events<'a>(
        &'a self,
        response: Response,
        tail: &'a Mutex<Tail>,
        silence: &'a Silence<'a>,
    ) -> impl Stream<Item = Result<String, ModelError>> + Send + 'a {
        let mut framing = Framing::of(response.headers());
        // The SSE parser drops keep-alive comments, so the idle timeout is applied to the raw bytes.
        let chunks = futures_util::stream::try_unfold(response, move |mut response| async move {
            let chunk = silence.limit(response.chunk()).await?;
            Ok(chunk
                .map_err(|error| self.connection_error(&error.without_url()))?
                .map(|chunk| (chunk, response)))
        });
        let chunks = chunks.and_then(|chunk| std::future::ready(tail.lock().add(&chunk).map(|()| chunk)));
        let chunks = chunks.and_then(move |chunk| std::future::ready(framing.convert(chunk)));
        let events = SseByteStream::new(chunks.boxed()).map(move |event| match event {
            Ok(event) => {
                tail.lock().since_last_event = 0;
                Ok(event.data.unwrap_or_default())
            }
            Err(sse_stream::Error::Body(error)) => {
                Err(error.downcast().map_or_else(|other| self.connection_error(&*other), |error| *error))
            }
            Err(error) => Err(self.connection_error(&error)),
        });
        events.boxed()
    }

    /// Feeds the builder until the events end, or until `linger` after the reply is complete. An error in the reply
    /// itself is returned as `Err`, and a connection error as `Ok(Some(_))`.
    pub(super) async fn read_events(
        &self,
        events: impl Stream<Item = Result<String, ModelError>>,
        builder: &mut ReplyBuilder<'_, impl EventParser>,
        silence: &Silence<'_>,
        linger: Duration,
    ) -> Result<Option<ModelError>, ModelError> {
        let mut stall = Stall::new(self);
        let mut events = std::pin::pin!(events);
        loop {
            let mut event = stall.is_growing().then(|| events.next().now_or_never()).flatten();
            if event.is_none() {
                let left = if builder.is_complete() {
                    linger.saturating_sub(stall.elapsed())
                } else {
                    stall.time_left()
                };
                event = if left.is_zero() { None } else { timeout(left, events.next()).await.ok() };
            }
            match event {
                None => return Ok(Some(stall.into_error())),
                Some(None) => return Ok(None),
                Some(Some(Err(error))) => return Ok(Some(error)),
                Some(Some(Ok(data))) if matches!(data.trim(), "" | "[DONE]") => {
                    stall.observe(Activity::KeepAlive)
                }
                Some(Some(Ok(data))) => stall.observe(builder.feed(&data)?),
            }
            if builder.has_begun() {
                silence.reply_began();
            }
        }
    }

    pub(super) async fn body(&self, response: &mut Response, max: usize) -> Vec<u8> {
        let mut body = Vec::new();
        let read = async {
            while let Ok(Some(chunk)) = response.chunk().await
                && body.len() < max
            {
                body.extend(chunk);
            }
        };
        let _ = timeout(self.idle_timeout, read).await;
        body
    }

    pub(super) async fn response_error(&self, mut response: Response) -> ModelError {
        let body = self.body(&mut response, MAX_ERROR_BYTES).await;
        classify::in_response(response.status().as_u16(), response.headers(), &String::from_utf8_lossy(&body))
    }

    fn silent_for(&self, time: Duration) -> ModelError {
        let message =
            format!("{} sent nothing for {time:?}; if it is only slow, raise idle_timeout", self.address());
        ModelError::new(ErrorClass::Timeout, message)
    }

    pub(super) fn send_error(&self, error: reqwest::Error) -> ModelError {
        let class = if error.is_timeout() { ErrorClass::Timeout } else { ErrorClass::Server };
        let first = error.source().map(root_cause);
        let code = first.and_then(|first| first.downcast_ref::<std::io::Error>()?.raw_os_error());
        let cause = first.map(ToString::to_string).unwrap_or_default();
        if code.is_some_and(|code| RESOURCE_EXHAUSTED_ERRNOS.contains(&code)) {
            ModelError::local(format!(
                "this machine cannot open a connection: {cause}; raise `ulimit -n`, or narrow the lanes"
            ))
        } else if error.is_connect() {
            ModelError::new(
                class,
                format!(
                    "cannot reach {}: {cause}; check the base URL, and that the server runs",
                    self.address()
                ),
            )
        } else {
            self.connection_error(&error.without_url())
        }
    }

    pub(super) fn connection_error(&self, error: &(dyn Error + 'static)) -> ModelError {
        ModelError::new(
            ErrorClass::Server,
            format!("the connection to {} broke: {}", self.address(), causes(error)),
        )
    }
}

impl Tail {
    fn add(&mut self, chunk: &[u8]) -> Result<(), ModelError> {
        if self.bytes.len() > 2 * TAIL_BYTES {
            self.bytes.drain(..self.bytes.len() - TAIL_BYTES);
        }
        self.bytes.extend(&chunk[chunk.len().saturating_sub(2 * TAIL_BYTES)..]);
        self.since_last_event += chunk.len();
        if self.since_last_event > MAX_EVENT_BYTES { Err(too_large()) } else { Ok(()) }
    }
}

fn causes(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}
