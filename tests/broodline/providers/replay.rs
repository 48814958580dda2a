//! A server that sends whatever events a test writes out, for streams that no well-behaved server sends.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use broodline::providers::{Api, HttpModel, Provider};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub(super) struct Replay {
    pub(super) provider: Provider,
    bodies: Arc<Mutex<Vec<Value>>>,
}

impl Replay {
    /// The script gets each request's number and body. Its error is sent as a 400.
    pub(super) async fn start(
        api: Api,
        script: impl Fn(usize, &Value) -> Result<Vec<Value>, String> + Clone + Send + Sync + 'static,
    ) -> Self {
        let bodies = Arc::<Mutex<Vec<Value>>>::default();
        let seen = Arc::clone(&bodies);
        let serve = async move |body: String| {
            let body: Value = serde_json::from_str(&body).unwrap();
            let number = seen.lock().len();
            let answer = script(number, &body);
            seen.lock().push(body);
            match answer {
                Ok(events) => (StatusCode::OK, events.iter().map(|it| format!("data: {it}\n\n")).collect()),
                Err(message) => (StatusCode::BAD_REQUEST, json!({"error": {"message": message}}).to_string()),
            }
        };
        let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", socket.local_addr().unwrap());
        let routes = axum::Router::new().fallback(serve).layer(DefaultBodyLimit::disable());
        tokio::spawn(axum::serve(socket, routes).into_future());
        Self { provider: Provider::new("local", api, &url).unwrap(), bodies }
    }

    /// Sends these events first, and `done` after that.
    pub(super) async fn once(api: Api, events: Vec<Value>) -> Self {
        Self::start(api, move |number, _| Ok(if number == 0 { events.clone() } else { done(api) })).await
    }

    pub(super) fn model(&self) -> HttpModel {
        self.provider.model("big")
    }

    pub(super) fn bodies(&self) -> Vec<Value> {
        self.bodies.lock().clone()
    }
}

pub(super) fn chat(deltas: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let chunks = deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]}));
    chunks.chain([json!({"choices": [{"finish_reason": "stop"}]})]).collect()
}

pub(super) fn done(api: Api) -> Vec<Value> {
    match api {
        Api::OpenAiResponses => {
            let message = json!({"type": "message", "content": [{"text": "done"}]});
            vec![json!({"type": "response.completed", "response": {"output": [message]}})]
        }
        Api::Anthropic => vec![
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "done"}}),
            json!({"type": "message_stop"}),
        ],
        Api::Gemini => {
            vec![json!({"candidates": [{"content": {"parts": [{"text": "done"}]}, "finishReason": "STOP"}]})]
        }
        _ => chat([json!({"content": "done"})]),
    }
}
