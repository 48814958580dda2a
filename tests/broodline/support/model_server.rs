//! A mock Chat Completions server on loopback. It rejects what a real server rejects, and any rejection fails the
//! test. [`strict`] has a mock for each wire format.

pub(crate) mod oauth;
pub(crate) mod recorder;
pub(crate) mod strict;

use std::collections::HashSet;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Response};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{Gate, eventually};

pub(crate) struct ModelServer {
    pub(crate) url: String,
    log: Arc<watch::Sender<Log>>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Log {
    requests: Vec<Seen>,
    /// Requests whose answer has neither ended nor been hung up on.
    open: usize,
    faults: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) key: String,
    pub(crate) body: Value,
}

pub(crate) enum Answer {
    Stream(Vec<Piece>),
    Status(u16, Vec<(&'static str, String)>, String),
}

#[derive(Clone)]
pub(crate) enum Piece {
    Bytes(Vec<u8>),
    /// Sends no more, and keeps the connection.
    Hang,
    /// Sends this every 10 ms, for ever.
    Repeat(&'static str),
    Reset,
}

/// Counts a request as open for as long as it lives.
struct Open(Arc<watch::Sender<Log>>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.send_modify(|log| log.open -= 1);
    }
}

impl ModelServer {
    pub(crate) async fn start(script: impl Fn(&Seen) -> Answer + Send + Sync + 'static) -> Self {
        Self::start_async(move |seen| Box::pin(std::future::ready(script(&seen)))).await
    }

    pub(crate) async fn start_async(
        script: impl Fn(Seen) -> BoxFuture<'static, Answer> + Send + Sync + 'static,
    ) -> Self {
        let (log, script) = (Arc::new(watch::Sender::new(Log::default())), Arc::new(script));
        let shared = Arc::clone(&log);
        let handler = async move |headers: HeaderMap, body: Bytes| {
            let key = headers.get("authorization").map(|key| key.to_str().unwrap().replace("Bearer ", ""));
            let seen = Seen { key: key.unwrap_or_default(), body: serde_json::from_slice(&body).unwrap() };
            let fault = seen.fault();
            shared.send_modify(|log| {
                log.requests.push(seen.clone());
                log.open += 1;
                log.faults.extend(fault.clone());
            });
            let open = Open(shared);
            fault
                .map_or_else(|| script(seen), |fault| Box::pin(async move { Answer::error(400, &fault) }))
                .await
                .into_response(open)
        };
        let routes = axum::Router::new().route("/v1/chat/completions", axum::routing::post(handler));
        let routes = routes.layer(axum::extract::DefaultBodyLimit::disable());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let listener = axum::serve::ListenerExt::tap_io(listener, |socket| socket.set_nodelay(true).unwrap());
        Self { url, log, task: tokio::spawn(async { axum::serve(listener, routes).await.unwrap() }) }
    }

    /// The answer to a request that `is_held` picks waits for the gate.
    pub(crate) async fn gated(
        is_held: impl Fn(&Seen) -> bool + Send + Sync + 'static,
        script: impl Fn(&Seen) -> Answer + Send + Sync + 'static,
    ) -> (Self, Gate) {
        let gate = Gate::default();
        let shared = gate.clone();
        let server = Self::start_async(move |seen| {
            let (gate, answer) = (is_held(&seen).then(|| shared.clone()), script(&seen));
            Box::pin(async move {
                if let Some(gate) = gate {
                    gate.opened().await;
                }
                answer
            })
        });
        (server.await, gate)
    }

    pub(crate) fn requests(&self) -> Vec<Seen> {
        self.log.borrow().requests.clone()
    }

    pub(crate) fn requests_of(&self, task: &str) -> Vec<Seen> {
        self.log.borrow().requests.iter().filter(|seen| seen.task() == task).cloned().collect()
    }

    /// Waits until the session with this task has made so many requests.
    pub(crate) async fn asked(&self, task: &str, count: usize) {
        let is_enough = |log: &Log| log.requests.iter().filter(|seen| seen.task() == task).count() >= count;
        eventually(&format!("request {count} of {task}"), self.log.subscribe().wait_for(is_enough))
            .await
            .unwrap();
    }

    /// Waits until there have been so many requests in all.
    pub(crate) async fn asked_in_all(&self, count: usize) {
        let mut log = self.log.subscribe();
        eventually(&format!("request {count}"), log.wait_for(|log| log.requests.len() >= count))
            .await
            .unwrap();
    }

    pub(crate) async fn all_closed(&self) {
        eventually("the connections to close", self.log.subscribe().wait_for(|log| log.open == 0))
            .await
            .unwrap();
    }
}

impl Drop for ModelServer {
    fn drop(&mut self) {
        self.task.abort();
        assert!(
            std::thread::panicking() || self.log.borrow().faults.is_empty(),
            "{:?}",
            self.log.borrow().faults
        );
    }
}

impl Seen {
    pub(crate) fn messages(&self) -> &[Value] {
        self.body["messages"].as_array().unwrap()
    }

    fn texts(&self, roles: &'static [&str]) -> impl Iterator<Item = &str> {
        let of_role =
            self.messages().iter().filter(|message| roles.iter().any(|role| message["role"] == *role));
        of_role.map(|message| message["content"].as_str().unwrap_or_default())
    }

    pub(crate) fn task(&self) -> &str {
        self.texts(&["user"]).next().unwrap_or_default()
    }

    pub(crate) fn last(&self) -> &str {
        self.texts(&["user", "tool"]).last().unwrap_or_default()
    }

    pub(crate) fn replies(&self) -> usize {
        self.texts(&["assistant"]).count()
    }

    pub(crate) fn heard(&self, text: &str) -> usize {
        self.texts(&["user", "tool"]).map(|told| told.matches(text).count()).sum()
    }

    pub(crate) fn tools(&self) -> Vec<&str> {
        self.body["tools"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|tool| tool["function"]["name"].as_str().unwrap())
            .collect()
    }

    fn fault(&self) -> Option<String> {
        let (mut open, mut ids) = (HashSet::new(), HashSet::new());
        for message in self.messages() {
            let calls = message["tool_calls"].as_array().map_or(&[][..], Vec::as_slice);
            let is_valid = match message["role"].as_str() {
                Some("tool") => open.remove(&message["tool_call_id"]) && message["content"].is_string(),
                _ if !open.is_empty() => false,
                Some("user") if message["content"].is_array() => message["content"][0]["type"].is_string(),
                Some("assistant") if message.get("tool_calls").is_some() => !calls.is_empty(),
                _ => message["content"].as_str().is_some_and(|text| !text.trim().is_empty()),
            };
            let is_valid = is_valid
                && calls.iter().all(|call| {
                    let arguments = serde_json::from_str::<Value>(
                        call["function"]["arguments"].as_str().unwrap_or_default(),
                    );
                    call["type"] == "function"
                        && arguments.is_ok_and(|parsed| parsed.is_object())
                        && ids.insert(&call["id"])
                        && open.insert(&call["id"])
                });
            if !is_valid {
                return Some(format!("this message cannot stand here: {message}"));
            }
        }
        if self.body["tools"] == json!([])
            || self.messages().last().is_none_or(|last| last["role"] == "assistant")
        {
            return Some("the request has an empty list of tools, or nothing to reply to".into());
        }
        open.iter().next().map(|id| format!("the call {id} has no result"))
    }
}

pub(crate) fn event(data: &Value) -> Piece {
    Piece::Bytes(format!("data: {data}\n\n").into())
}

/// Adds the fields that every chunk of Chat Completions has.
fn chunk(choices: Value, usage: Value) -> Value {
    json!({"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "big", "choices": choices, "usage": usage})
}

fn choice(delta: Value, reason: Option<&str>) -> Value {
    chunk(json!([{"index": 0, "delta": delta, "finish_reason": reason}]), Value::Null)
}

pub(crate) fn delta(delta: Value) -> Piece {
    event(&choice(delta, None))
}

pub(crate) fn finish(reason: &str) -> [Piece; 3] {
    [
        event(&choice(json!({}), Some(reason))),
        event(&chunk(json!([]), json!({"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}))),
        Piece::Bytes("data: [DONE]\n\n".into()),
    ]
}

/// Each call comes in two fragments, and all have the same id, as from some real servers.
pub(crate) fn call_pieces(calls: &[(&str, Value)]) -> Vec<Piece> {
    let fragments = calls.iter().enumerate().flat_map(|(index, (name, arguments))| {
        let arguments = arguments.to_string();
        let (first, rest) = arguments.split_at(arguments.floor_char_boundary(arguments.len() / 2));
        [
            delta(json!({"tool_calls": [{"index": index, "id": "call_0", "type": "function", "function": {"name": name, "arguments": first}}]})),
            delta(json!({"tool_calls": [{"index": index, "function": {"arguments": rest}}]})),
        ]
    });
    fragments.chain(finish("tool_calls")).collect()
}

impl Answer {
    pub(crate) fn text(text: &str) -> Self {
        Self::Stream(
            text.split_inclusive(' ')
                .map(|word| delta(json!({"content": word})))
                .chain(finish("stop"))
                .collect(),
        )
    }

    pub(crate) fn calls(calls: &[(&str, Value)]) -> Self {
        Self::Stream(call_pieces(calls))
    }

    /// Begins a reply, and never ends it.
    pub(crate) fn hang() -> Self {
        Self::Stream(vec![delta(json!({"content": "half a "})), Piece::Hang])
    }

    pub(crate) fn error(status: u16, message: &str) -> Self {
        Self::Status(status, Vec::new(), json!({"error": {"message": message}}).to_string())
    }

    fn into_response(self, open: impl Send + 'static) -> Response<Body> {
        let pieces = match self {
            Self::Stream(pieces) => pieces,
            Self::Status(status, headers, body) => {
                let response = headers
                    .into_iter()
                    .fold(Response::builder(), |response, (name, value)| response.header(name, value));
                return response.status(status).body(body.into()).unwrap();
            }
        };
        let chunks = stream::iter(pieces).flat_map(move |piece| {
            let _held_by_the_body = &open;
            let pause = |()| tokio::time::sleep(std::time::Duration::from_millis(10));
            match piece {
                Piece::Bytes(bytes) => stream::iter([Ok(bytes)]).boxed(),
                Piece::Hang => stream::pending().boxed(),
                Piece::Repeat(text) => stream::repeat(()).then(pause).map(move |()| Ok(text.into())).boxed(),
                Piece::Reset => stream::iter([Err(std::io::Error::other("reset"))]).boxed(),
            }
        });
        // Yielding has each piece flushed on its own.
        let chunks = chunks.then(|chunk| async {
            tokio::task::yield_now().await;
            chunk
        });
        Response::builder()
            .header("content-type", "text/event-stream")
            .body(Body::from_stream(chunks))
            .unwrap()
    }
}
