//! A server on loopback that records each request, whatever its path, and answers as a script says.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Response, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

pub(crate) struct Recorder {
    /// The scheme, the host and the port.
    pub(crate) url: String,
    log: Arc<Mutex<Vec<Recorded>>>,
    task: JoinHandle<()>,
}

#[derive(Clone, Debug)]
pub(crate) struct Recorded {
    /// How many requests came before it.
    pub(crate) number: usize,
    /// The path and the query.
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
    pub(crate) body: Value,
}

impl Recorder {
    pub(crate) async fn start(script: impl Fn(&Recorded) -> Response<Body> + Send + Sync + 'static) -> Self {
        let (log, script) = (Arc::new(Mutex::new(Vec::new())), Arc::new(script));
        let shared = Arc::clone(&log);
        let handler = async move |uri: Uri, headers: HeaderMap, bytes: Bytes| {
            let mut log = shared.lock();
            let (text, body) =
                (String::from_utf8_lossy(&bytes).into(), serde_json::from_slice(&bytes).unwrap_or_default());
            let recorded = Recorded { number: log.len(), path: uri.to_string(), headers, text, body };
            log.push(recorded.clone());
            script(&recorded)
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = axum::Router::new().fallback(handler);
        Self { url, log, task: tokio::spawn(async { axum::serve(listener, routes).await.unwrap() }) }
    }

    pub(crate) fn requests(&self) -> Vec<Recorded> {
        self.log.lock().clone()
    }

    pub(crate) fn last(&self) -> Recorded {
        self.requests().pop().expect("nothing was asked")
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Recorded {
    /// It is empty if the header is missing.
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// The body comes in pieces of a few bytes, which break every frame and line.
pub(crate) fn respond(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Response<Body> {
    let pieces: Vec<Result<_, std::io::Error>> =
        body.into().chunks(7).map(|piece| Ok(piece.to_vec())).collect();
    let body = Body::from_stream(futures_util::stream::iter(pieces));
    Response::builder().status(status).header("content-type", content_type).body(body).unwrap()
}

pub(crate) fn json_response(status: u16, body: Value) -> Response<Body> {
    respond(status, "application/json", body.to_string())
}

/// Ollama's stream of these parts of a message.
pub(crate) fn ollama_response(parts: &[Value]) -> Response<Body> {
    let line = |part: &Value| {
        let mut message = json!({"role": "assistant", "content": ""});
        message.as_object_mut().unwrap().extend(part.as_object().unwrap().clone());
        json!({"model": "qwen3", "created_at": "2026-01-01T00:00:00Z", "message": message, "done": false})
    };
    let mut end = line(&json!({}));
    end["done"] = true.into();
    end["done_reason"] = "stop".into();
    end["prompt_eval_count"] = 110.into();
    end["eval_count"] = 30.into();
    let lines = parts.iter().map(line).chain([end]);
    respond(200, "application/x-ndjson", lines.map(|line| format!("{line}\n")).collect::<String>())
}
