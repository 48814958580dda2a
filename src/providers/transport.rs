//! One streamed exchange over HTTP, with its timeouts and limits, whatever the wire format.

use std::error::Error as _;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, RequestBuilder, Response, Url};
use sse_stream::SseByteStream;
use tokio::time::{Instant, timeout, timeout_at};

use super::failure;
use crate::limits::MAX_REPLY_BYTES;
use crate::{ErrorClass, ModelError, Reply};

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Some providers queue a request for up to ten minutes, and send keep-alives meanwhile.
const KEEP_ALIVE_FACTOR: u32 = 5;
/// After the reply is whole, how long its usage and the end of the body may take. A connection is
/// reused only if its body was read to the end.
const TIME_TO_FINISH: Duration = Duration::from_secs(2);
/// Escaping can make one event larger than the reply in it.
const MAX_EVENT_BYTES: usize = 4 * MAX_REPLY_BYTES;
const MAX_ERROR_BYTES: usize = 64 << 10;

/// Builds a reply from the events of one wire format.
pub(super) trait Assembler {
    /// Takes the data of one event.
    fn feed(&mut self, data: &str) -> Result<(), ModelError>;
    /// What it has gathered so far. Growth is what counts as progress.
    fn bytes(&self) -> usize;
    /// Whether the stream has said that the reply is over.
    fn is_whole(&self) -> bool;
    fn finish(self) -> Result<Reply, ModelError>;
}

#[derive(Clone, Debug)]
pub(super) struct Transport {
    base_url: Url,
    pub(super) idle_timeout: Duration,
    /// Built on first use, since reading the system's roots takes a while.
    client: Arc<OnceLock<Result<Client, String>>>,
}

/// The bytes since the last event, of which the first are kept: an error may come without SSE framing.
#[derive(Default)]
struct Unframed {
    start: Vec<u8>,
    count: usize,
}

impl Transport {
    pub(super) fn new(base_url: Url) -> Self {
        Self { base_url, idle_timeout: DEFAULT_IDLE_TIMEOUT, client: Arc::default() }
    }

    /// The base URL without the parts that may hold a secret.
    pub(super) fn address(&self) -> String {
        format!(
            "{}{}",
            self.base_url.origin().ascii_serialization(),
            self.base_url.path().trim_end_matches('/')
        )
    }

    pub(super) fn host(&self) -> &str {
        self.base_url.host_str().unwrap_or_default()
    }

    pub(super) fn post(
        &self,
        path: &str,
        headers: HeaderMap,
        body: &impl serde::Serialize,
    ) -> Result<RequestBuilder, ModelError> {
        let local_fault =
            |cause: String| ModelError::new(ErrorClass::BadRequest, format!("no request was sent: {cause}"));
        let client = self.client.get_or_init(|| self.connect().map_err(|error| causes(&error)));
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}/{path}", self.base_url.path().trim_end_matches('/')));
        let body = serde_json::to_vec(body).map_err(|error| local_fault(error.to_string()))?;
        let request = client.as_ref().map_err(|cause| local_fault(cause.clone()))?.post(url);
        Ok(request.header(CONTENT_TYPE, "application/json").headers(headers).body(body))
    }

    fn connect(&self) -> reqwest::Result<Client> {
        // A redirect would carry the key to wherever it points.
        let mut client = Client::builder()
            .user_agent(concat!("broodline/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        let address = self.host().trim_matches(['[', ']']).parse::<IpAddr>();
        if self.host() == "localhost" || address.is_ok_and(|address| address.is_loopback()) {
            client = client.no_proxy();
            if self.base_url.scheme() == "http" {
                client = client.tls_certs_only([]);
            }
        }
        client.build()
    }

    pub(super) async fn stream(
        &self,
        request: RequestBuilder,
        mut assembler: impl Assembler,
    ) -> Result<Reply, ModelError> {
        let response = timeout(self.idle_timeout, request.send()).await.map_err(|_| self.silence())?;
        let response = response.map_err(|error| self.unreachable(error))?;
        if !response.status().is_success() {
            return Err(self.refusal(response).await);
        }
        let unframed = Mutex::new(Unframed::default());
        let ended = self.read_events(response, &unframed, &mut assembler).await;
        match ended {
            // The reply is paid for, whatever became of the stream after it.
            Ok(()) | Err(Broken::Stream(_)) if assembler.is_whole() => assembler.finish(),
            Err(Broken::Stream(error) | Broken::Reply(error)) => Err(error),
            Ok(()) => Err(failure::in_unframed(&String::from_utf8_lossy(&unframed.lock().start))
                .unwrap_or_else(|| {
                    let message = format!("{} ended its stream before the reply was whole", self.address());
                    ModelError::new(ErrorClass::Server, message)
                })),
        }
    }

    async fn read_events(
        &self,
        response: Response,
        unframed: &Mutex<Unframed>,
        assembler: &mut impl Assembler,
    ) -> Result<(), Broken> {
        // The parser hides keep-alive comments, so silence is timed on the bytes.
        let chunks = futures_util::stream::try_unfold(response, |mut response| async move {
            let chunk = timeout(self.idle_timeout, response.chunk()).await.map_err(|_| self.silence())?;
            Ok(chunk.map_err(|error| self.broken(&error.without_url()))?.map(|chunk| (chunk, response)))
        });
        let chunks = chunks.and_then(|chunk| std::future::ready(unframed.lock().add(&chunk).map(|()| chunk)));
        let mut events = SseByteStream::new(chunks.boxed());

        let patience = self.idle_timeout.saturating_mul(KEEP_ALIVE_FACTOR);
        let mut progressed_at = Instant::now();
        loop {
            let wait = if assembler.is_whole() { TIME_TO_FINISH } else { patience };
            let event = match progressed_at.checked_add(wait) {
                Some(deadline) => timeout_at(deadline, events.next()).await,
                None => Ok(events.next().await),
            };
            let stalled = || format!("{} sent nothing but keep-alives for {patience:?}", self.address());
            let data =
                match event.map_err(|_| Broken::Stream(ModelError::new(ErrorClass::Timeout, stalled())))? {
                    None => return Ok(()),
                    Some(Ok(event)) => event.data.unwrap_or_default(),
                    Some(Err(sse_stream::Error::Body(error))) => {
                        return Err(Broken::Stream(
                            error.downcast().map_or_else(|other| self.broken(&*other), |error| *error),
                        ));
                    }
                    Some(Err(error)) => return Err(Broken::Stream(self.broken(&error))),
                };
            if data.trim().is_empty() {
                continue;
            }
            unframed.lock().reset();
            let before = (assembler.bytes(), assembler.is_whole());
            assembler.feed(&data).map_err(Broken::Reply)?;
            if assembler.bytes() > MAX_REPLY_BYTES {
                return Err(Broken::Reply(too_large()));
            }
            if before != (assembler.bytes(), assembler.is_whole()) {
                progressed_at = Instant::now();
            }
        }
    }

    async fn refusal(&self, mut response: Response) -> ModelError {
        let mut body = Vec::new();
        let read = async {
            while let Ok(Some(chunk)) = response.chunk().await
                && body.len() < MAX_ERROR_BYTES
            {
                body.extend(chunk);
            }
        };
        let _ = timeout(self.idle_timeout, read).await;
        failure::in_response(response.status().as_u16(), response.headers(), &String::from_utf8_lossy(&body))
    }

    fn silence(&self) -> ModelError {
        let message = format!(
            "{} sent nothing for {:?}; if it is only slow, raise idle_timeout",
            self.address(),
            self.idle_timeout
        );
        ModelError::new(ErrorClass::Timeout, message)
    }

    fn unreachable(&self, error: reqwest::Error) -> ModelError {
        if !error.is_connect() {
            return self.broken(&error.without_url());
        }
        let class = if error.is_timeout() { ErrorClass::Timeout } else { ErrorClass::Server };
        let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        let cause = cause.map(ToString::to_string).unwrap_or_default();
        ModelError::new(
            class,
            format!("cannot reach {}: {cause}; check the base URL, and that the server runs", self.address()),
        )
    }

    fn broken(&self, error: &(dyn std::error::Error + 'static)) -> ModelError {
        ModelError::new(
            ErrorClass::Server,
            format!("the connection to {} broke: {}", self.address(), causes(error)),
        )
    }
}

/// Whether it was the connection that failed, or the reply itself.
enum Broken {
    Stream(ModelError),
    Reply(ModelError),
}

impl Unframed {
    fn add(&mut self, chunk: &[u8]) -> Result<(), ModelError> {
        self.count += chunk.len();
        self.start.extend(&chunk[..chunk.len().min(MAX_ERROR_BYTES.saturating_sub(self.start.len()))]);
        if self.count > MAX_EVENT_BYTES { Err(too_large()) } else { Ok(()) }
    }

    fn reset(&mut self) {
        self.start.clear();
        self.count = 0;
    }
}

/// A header that carries a key, marked so that no log shows it.
pub(super) fn secret_header(value: &str) -> Result<HeaderValue, ModelError> {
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

fn too_large() -> ModelError {
    ModelError::new(ErrorClass::BadRequest, format!("the reply is over the limit of {MAX_REPLY_BYTES} bytes"))
}

fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}
