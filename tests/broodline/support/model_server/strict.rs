//! A mock server for each wire format, all scripted the same way. It rejects what the real server rejects, and any
//! rejection fails the test.

/// Refuses the request unless this holds.
macro_rules! require {
    ($holds:expr, $($why:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($why)+));
        }
    };
}

mod anthropic;
mod chat;
mod checks;
mod gemini;
mod responses;
mod script;
mod socket;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use axum::body::{Body, Bytes};
use axum::extract::{State, WebSocketUpgrade};
use axum::http::{HeaderMap, Response, Uri};
use axum::routing::get;
use broodline::providers::{Api, HttpModel, Provider};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub(crate) use self::script::{End, MockAction, MockReply, MockRequest, Wire};
use super::recorder::Recorded;
use super::{Answer, Piece};
use crate::support::eventually;

pub(crate) struct Mock {
    pub(crate) url: String,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

struct Shared {
    wire: Wire,
    /// Makes this server's signatures differ from those of any other.
    port: u16,
    script: Box<dyn Fn(&MockRequest) -> MockAction + Send + Sync>,
    /// The accepted requests, and the reasons why the others were rejected.
    log: watch::Sender<(Vec<MockRequest>, Vec<String>)>,
    upgrades: AtomicUsize,
    takes_upgrades: AtomicBool,
    is_open: AtomicBool,
}

impl Mock {
    pub(crate) async fn start<A: Into<MockAction>>(
        wire: Wire,
        script: impl Fn(&MockRequest) -> A + Send + Sync + 'static,
    ) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let shared = Arc::new(Shared {
            wire,
            port: address.port(),
            script: Box::new(move |asked| script(asked).into()),
            log: watch::Sender::default(),
            upgrades: 0.into(),
            is_open: false.into(),
            takes_upgrades: (wire == Wire::Socket).into(),
        });
        let routes = axum::Router::new()
            .route("/v1/models", get(list))
            .route("/v1/responses", get(upgrade).post(post))
            .fallback(post)
            .with_state(Arc::clone(&shared));
        let listener = axum::serve::ListenerExt::tap_io(listener, |socket| socket.set_nodelay(true).unwrap());
        let task = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { url: format!("http://{address}/v1"), shared, task }
    }

    /// With the quirks of the known provider of this name, if there is one.
    pub(crate) fn provider(&self, name: &str) -> Provider {
        let provider = Provider::new(name, self.shared.wire.api(), &self.url).unwrap().keys(["sk-mock-key"]);
        if self.shared.wire == Wire::Socket { provider.websocket() } else { provider }
    }

    pub(crate) fn model(&self) -> HttpModel {
        self.provider(&format!("mock{}", self.shared.port)).model(self.shared.wire.model())
    }

    /// Returns the server's provider table for a config, without keys.
    pub(crate) fn table(&self, name: &str) -> String {
        let (api, websocket) = (json!(self.shared.wire.api()), self.shared.wire == Wire::Socket);
        format!("[providers.{name}]\napi = {api}\nbase_url = \"{}\"\nwebsocket = {websocket}\n", self.url)
    }

    pub(crate) fn requests(&self) -> Vec<MockRequest> {
        self.shared.log.borrow().0.clone()
    }

    pub(crate) fn last(&self) -> MockRequest {
        self.requests().pop().expect("nothing was asked")
    }

    pub(crate) async fn asked(&self, count: usize) {
        eventually("a request", self.shared.log.subscribe().wait_for(|log| log.0.len() >= count))
            .await
            .unwrap();
    }

    /// Takes the reasons for the rejections so far, which then no longer fail the test.
    pub(crate) fn take_refusals(&self) -> Vec<String> {
        let mut refusals = Vec::new();
        self.shared.log.send_modify(|log| refusals = std::mem::take(&mut log.1));
        refusals
    }

    /// How often it was asked for a WebSocket.
    pub(crate) fn upgrades(&self) -> usize {
        self.shared.upgrades.load(Ordering::Relaxed)
    }

    /// As a local server does.
    pub(crate) fn need_no_key(&self) {
        self.shared.is_open.store(true, Ordering::Relaxed);
    }

    pub(crate) fn refuse_upgrades(&self) {
        self.shared.takes_upgrades.store(false, Ordering::Relaxed);
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.task.abort();
        let refusals = self.take_refusals();
        assert!(std::thread::panicking() || refusals.is_empty(), "{:?}: {refusals:?}", self.shared.wire);
    }
}

impl Shared {
    /// `context` is the body with all that a chain has put before it.
    fn take(&self, asked: &mut MockRequest, context: &Value) -> Result<MockAction, String> {
        asked.key = key(self.wire, &asked.headers).unwrap_or_default();
        let read = match self.wire.api() {
            _ if asked.key.is_empty() && !self.is_open.load(Ordering::Relaxed) => {
                Err("there is no key in the header that this API reads".into())
            }
            Api::OpenAiChat => chat::read(asked, context),
            Api::OpenAiResponses => responses::read(asked, context),
            Api::Anthropic => anthropic::read(asked, context),
            _ => gemini::read(asked, context),
        };
        self.log.send_modify(|log| match &read {
            Ok(()) => {
                asked.number = log.0.len();
                log.0.push(asked.clone());
            }
            Err(why) => log.1.push(why.clone()),
        });
        read.map(|()| (self.script)(asked))
    }

    fn stream(&self, asked: &MockRequest, say: &MockReply) -> Answer {
        let events = write(self.wire, asked, say);
        Answer::Stream(match say.is_split {
            true => events.concat().bytes().map(|byte| Piece::Bytes(vec![byte])).collect(),
            false => events.into_iter().map(|event| Piece::Bytes(event.into())).collect(),
        })
    }
}

fn write(wire: Wire, asked: &MockRequest, say: &MockReply) -> Vec<String> {
    let typed = |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
    match wire.api() {
        Api::OpenAiChat => chat::write(asked, say),
        Api::OpenAiResponses => responses::write(asked, say).iter().map(typed).collect(),
        Api::Anthropic => anthropic::write(asked, say).iter().map(typed).collect(),
        _ => gemini::write(asked, say),
    }
}

/// The same stream as a [`Mock`] sends, for a recorder that has a cloud's paths and credentials.
pub(crate) fn stream_for(wire: Wire, asked: &Recorded, say: &MockReply) -> String {
    let (number, body) = (asked.number, asked.body.clone());
    let model = body["model"].as_str().unwrap_or(wire.model()).into();
    write(wire, &MockRequest { number, body, model, ..MockRequest::default() }, say).concat()
}

fn key(wire: Wire, headers: &HeaderMap) -> Option<String> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let own = match wire {
        Wire::Anthropic => header("x-api-key"),
        Wire::Gemini => header("x-goog-api-key"),
        _ => None,
    };
    own.or_else(|| header("authorization")?.strip_prefix("Bearer ")).map(String::from)
}

async fn post(
    State(shared): State<Arc<Shared>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response<Body> {
    let is_json = headers.get("content-type").is_some_and(|kind| kind == "application/json");
    let body: Value = serde_json::from_slice(&body).ok().filter(|_| is_json).unwrap_or_default();
    let mut asked = MockRequest {
        port: shared.port,
        path: uri.to_string(),
        headers,
        body: body.clone(),
        ..MockRequest::default()
    };
    let answer = match shared.take(&mut asked, &body) {
        Ok(MockAction::Reply(say)) => shared.stream(&asked, &say),
        Ok(MockAction::Refuse(status, code, message)) => {
            let body = json!({"error": {"code": code, "message": message}});
            Answer::Status(status, vec![("retry-after-ms", "1".into())], body.to_string())
        }
        Ok(MockAction::Raw(answer)) => answer,
        Err(why) => Answer::error(400, &why),
    };
    answer.into_response(())
}

async fn upgrade(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Response<Body> {
    shared.upgrades.fetch_add(1, Ordering::Relaxed);
    match shared.takes_upgrades.load(Ordering::Relaxed) {
        true => upgrade.on_upgrade(move |socket| socket::serve(shared, headers, socket)),
        false => Answer::error(426, "no sockets here").into_response(()),
    }
}

/// A key with `revoked` in it is refused, and quoted in the error.
async fn list(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Response<Body> {
    let ids = [shared.wire.model(), "extra"];
    let listing = match shared.wire {
        Wire::Gemini => {
            json!({"models": ids.map(|id| json!({"name": format!("models/{id}"), "inputTokenLimit": 4_000}))})
        }
        Wire::Anthropic => json!({"data": ids.map(|id| json!({"id": id, "max_input_tokens": 4_000}))}),
        Wire::Chat => json!({"data": ids.map(|id| json!({"id": id, "meta": {"n_ctx": 4_000}}))}),
        _ => json!({"data": ids.map(|id| json!({"id": id, "context_length": 4_000}))}),
    };
    let answer = match key(shared.wire, &headers) {
        Some(key) if key.contains("revoked") => Answer::error(401, &format!("We do not know {key}")),
        None if !shared.is_open.load(Ordering::Relaxed) => Answer::error(401, "Show a key"),
        _ => Answer::Status(200, Vec::new(), listing.to_string()),
    };
    answer.into_response(())
}
