//! One exchange over HTTP, with its timeouts and limits, whatever the wire format.

use std::error::Error;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;
use sse_stream::SseByteStream;
use tokio::time::{Instant, timeout};

use super::assembly::{Assembly, Reader, too_large};
use super::{ListingError, failure};
use crate::http::root_cause;
use crate::limits::MAX_REPLY_BYTES;
use crate::{ErrorClass, ModelError, Reply};

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(120);
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Some providers queue a request for up to ten minutes, and send keep-alives meanwhile.
const KEEP_ALIVE_FACTOR: u32 = 5;
/// After the reply is whole, how long its usage and the end of the body may take. A connection is
/// reused only if its body was read to the end.
const TIME_TO_FINISH: Duration = Duration::from_secs(2);
/// Escaping can make one event larger than the reply in it.
pub(super) const MAX_EVENT_BYTES: usize = 4 * MAX_REPLY_BYTES;
const MAX_ERROR_BYTES: usize = 64 << 10;
const USUAL_BODY_BYTES: usize = 16 << 10;
const TAIL_BYTES: usize = 4 << 10;
/// ENOMEM, ENFILE and EMFILE, which every Unix numbers alike.
const LOCAL_SHORTAGES: [i32; 3] = [12, 23, 24];

#[derive(Clone, Debug)]
pub(super) struct Transport {
    base_url: Url,
    pub(super) idle_timeout: Duration,
    /// Built on first use, since reading the system's roots takes a while. The second speaks only
    /// HTTP/1.1, which an upgrade needs.
    clients: Arc<[OnceLock<Result<Client, String>>; 2]>,
}

/// The latest bytes of a stream, since an error may come without SSE framing.
#[derive(Default)]
struct Tail {
    bytes: Vec<u8>,
    since_last_event: usize,
}

impl Transport {
    pub(super) fn new(base_url: Url) -> Self {
        Self { base_url, idle_timeout: DEFAULT_IDLE_TIMEOUT, clients: Arc::default() }
    }

    /// The base URL without the parts that may hold a secret.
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
        let client = self.clients[usize::from(is_upgrade)]
            .get_or_init(|| self.connect(is_upgrade).map_err(|error| causes(&error)));
        let mut url = self.base_url.clone();
        if !path.is_empty() {
            url.set_path(&format!("{}/{path}", self.base_url.path().trim_end_matches('/')));
        }
        if !query.is_empty() {
            url.set_query(Some(&self.base_url.query().map_or(query.into(), |own| format!("{own}&{query}"))));
        }
        Ok(client
            .as_ref()
            .map_err(|cause| ModelError::local(format!("no request was sent: {cause}")))?
            .request(method, url))
    }

    pub(super) fn post(
        &self,
        path: &str,
        query: &str,
        headers: HeaderMap,
        body: impl serde::Serialize,
    ) -> Result<RequestBuilder, ModelError> {
        let mut bytes = Vec::with_capacity(USUAL_BODY_BYTES);
        serde_json::to_writer(&mut bytes, &body).map_err(|error| ModelError::local(error.to_string()))?;
        // The client holds it until the reply begins.
        bytes.shrink_to_fit();
        Ok(self
            .request(Method::POST, path, query, false)?
            .header(CONTENT_TYPE, "application/json")
            .headers(headers)
            .body(bytes))
    }

    fn connect(&self, is_upgrade: bool) -> reqwest::Result<Client> {
        // A redirect would carry the key to wherever it points.
        let client = crate::http::client_only_for(&self.base_url)
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        if is_upgrade { client.http1_only() } else { client }.build()
    }

    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Response, ModelError> {
        let response = timeout(self.idle_timeout, request.send()).await.map_err(|_| self.silence())?;
        response.map_err(|error| self.unsent(error))
    }

    pub(super) async fn get_json(
        &self,
        path: &str,
        query: &str,
        headers: HeaderMap,
    ) -> Result<Value, ListingError> {
        let request =
            self.request(Method::GET, path, query, false)?.headers(headers).timeout(2 * CONNECT_TIMEOUT);
        let mut response = request.send().await.map_err(|error| match error.is_connect() {
            true => ListingError::Unreachable(self.unsent(error).message),
            false => self.unsent(error).into(),
        })?;
        match response.status() {
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED => {
                Err(ListingError::Unsupported)
            }
            status if !status.is_success() => Err(self.refusal(response).await.into()),
            _ => serde_json::from_slice(&self.body(&mut response, MAX_REPLY_BYTES).await)
                .map_err(|_| ListingError::Unsupported),
        }
    }

    /// For an answer that comes in one piece.
    pub(super) async fn post_json(
        &self,
        path: &str,
        headers: HeaderMap,
        body: impl serde::Serialize,
    ) -> Result<Value, ModelError> {
        let mut response = self.send(self.post(path, "", headers, body)?).await?;
        if !response.status().is_success() {
            return Err(self.refusal(response).await);
        }
        let body = self.body(&mut response, MAX_EVENT_BYTES).await;
        match serde_json::from_slice::<Value>(&body) {
            Ok(answer) if answer["error"].is_null() => Ok(answer),
            Ok(answer) => Err(failure::in_stream(&answer["error"])),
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
        mut assembly: Assembly<'_, impl Reader>,
    ) -> Result<Reply, ModelError> {
        let response = self.send(request).await?;
        if !response.status().is_success() {
            return Err(self.refusal(response).await);
        }
        let tail = Mutex::new(Tail::default());
        let ended = self.gather(self.events(response, &tail), &mut assembly, TIME_TO_FINISH).await?;
        // The reply is paid for, whatever became of the stream after it.
        if assembly.is_whole() {
            return assembly.finish();
        }
        let unfinished = || {
            ModelError::new(
                ErrorClass::Server,
                format!("{} ended its stream before the reply was whole", self.address()),
            )
        };
        Err(failure::after_last_event(&String::from_utf8_lossy(&tail.lock().bytes))
            .or(ended)
            .unwrap_or_else(unfinished))
    }

    /// The data of each event.
    fn events<'a>(
        &'a self,
        response: Response,
        tail: &'a Mutex<Tail>,
    ) -> impl Stream<Item = Result<String, ModelError>> + Send + 'a {
        // The parser hides keep-alive comments, so silence is timed on the bytes.
        let chunks = futures_util::stream::try_unfold(response, move |mut response| async move {
            let chunk = timeout(self.idle_timeout, response.chunk()).await.map_err(|_| self.silence())?;
            Ok(chunk.map_err(|error| self.broken(&error.without_url()))?.map(|chunk| (chunk, response)))
        });
        let chunks = chunks.and_then(|chunk| std::future::ready(tail.lock().add(&chunk).map(|()| chunk)));
        let events = SseByteStream::new(chunks.boxed()).map(move |event| match event {
            Ok(event) => {
                tail.lock().since_last_event = 0;
                Ok(event.data.unwrap_or_default())
            }
            Err(sse_stream::Error::Body(error)) => {
                Err(error.downcast().map_or_else(|other| self.broken(&*other), |error| *error))
            }
            Err(error) => Err(self.broken(&error)),
        });
        events.boxed()
    }

    /// Feeds the assembly until the events end, or until `linger` after the reply is whole. The error
    /// is the reply's own; what went wrong with the connection, if anything did, is the value.
    pub(super) async fn gather(
        &self,
        events: impl Stream<Item = Result<String, ModelError>>,
        assembly: &mut Assembly<'_, impl Reader>,
        linger: Duration,
    ) -> Result<Option<ModelError>, ModelError> {
        let patience = self.idle_timeout.saturating_mul(KEEP_ALIVE_FACTOR);
        // `None` while events that bring progress follow each other with no wait, which needs no clock.
        let (mut events, mut progressed_at) = (std::pin::pin!(events), None);
        loop {
            let mut event = progressed_at.is_none().then(|| events.next().now_or_never()).flatten();
            if event.is_none() {
                let since = *progressed_at.get_or_insert_with(Instant::now);
                let left =
                    if assembly.is_whole() { linger } else { patience }.saturating_sub(since.elapsed());
                event = if left.is_zero() { None } else { timeout(left, events.next()).await.ok() };
            }
            match event {
                None => {
                    let message = format!("{} sent nothing but keep-alives for {patience:?}", self.address());
                    return Ok(Some(ModelError::new(ErrorClass::Timeout, message)));
                }
                Some(None) => return Ok(None),
                Some(Some(Err(error))) => return Ok(Some(error)),
                Some(Some(Ok(data))) => {
                    let is_progress = !matches!(data.trim(), "" | "[DONE]") && assembly.feed(&data)?;
                    progressed_at = (!is_progress).then(|| progressed_at.unwrap_or_else(Instant::now));
                }
            }
        }
    }

    pub(super) async fn body(&self, response: &mut Response, most: usize) -> Vec<u8> {
        let mut body = Vec::new();
        let read = async {
            while let Ok(Some(chunk)) = response.chunk().await
                && body.len() < most
            {
                body.extend(chunk);
            }
        };
        let _ = timeout(self.idle_timeout, read).await;
        body
    }

    pub(super) async fn refusal(&self, mut response: Response) -> ModelError {
        let body = self.body(&mut response, MAX_ERROR_BYTES).await;
        failure::in_response(response.status().as_u16(), response.headers(), &String::from_utf8_lossy(&body))
    }

    pub(super) fn silence(&self) -> ModelError {
        let message = format!(
            "{} sent nothing for {:?}; if it is only slow, raise idle_timeout",
            self.address(),
            self.idle_timeout
        );
        ModelError::new(ErrorClass::Timeout, message)
    }

    fn unsent(&self, error: reqwest::Error) -> ModelError {
        let class = if error.is_timeout() { ErrorClass::Timeout } else { ErrorClass::Server };
        let first = error.source().map(root_cause);
        let code = first.and_then(|first| first.downcast_ref::<std::io::Error>()?.raw_os_error());
        let cause = first.map(ToString::to_string).unwrap_or_default();
        if code.is_some_and(|code| LOCAL_SHORTAGES.contains(&code)) {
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
            self.broken(&error.without_url())
        }
    }

    pub(super) fn broken(&self, error: &(dyn Error + 'static)) -> ModelError {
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
