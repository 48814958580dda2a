//! A mock bridge between a chat service and the webhook channel `desk`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::command::column;
use crate::support::served::{Answered, Served, send};
use crate::support::{Gate, eventually};

pub(super) const SECRET: &str = "a-secret-of-some-length";

pub(super) fn sign(id: &str, time: &str, body: &str) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(SECRET.as_bytes())
        .unwrap()
        .chain_update(format!("{id}.{time}.{body}"));
    format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
}

pub(super) fn now() -> u64 {
    broodline::Timestamp::now().as_millis() / 1000
}

/// Receives a channel's replies.
pub(in crate::command) struct Bridge {
    pub(in crate::command) config: String,
    /// This lists every delivery attempt, successful or not.
    pub(super) received: Arc<watch::Sender<Vec<Value>>>,
    pub(in crate::command) status: Arc<AtomicU16>,
    /// The text `held` is not acknowledged until this opens.
    pub(in crate::command) gate: Gate,
}

impl Bridge {
    pub(in crate::command) async fn new() -> Self {
        let (received, status) = (Arc::new(watch::Sender::new(Vec::new())), Arc::new(AtomicU16::new(200)));
        let gate = Gate::default();
        let (log, answer, held) = (Arc::clone(&received), Arc::clone(&status), gate.clone());
        let receive = async move |headers: HeaderMap, body: String| {
            let header = |name: &str| headers[name].to_str().unwrap();
            assert_eq!(
                header("webhook-signature"),
                sign(header("webhook-id"), header("webhook-timestamp"), &body)
            );
            let status = StatusCode::from_u16(answer.load(Ordering::SeqCst)).unwrap();
            let message: Value = serde_json::from_str(&body).unwrap();
            let is_held = message["text"] == "held";
            log.send_modify(|all| all.push(message));
            if is_held {
                held.opened().await;
            }
            status
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        tokio::spawn(async {
            axum::serve(listener, axum::Router::new().route("/", axum::routing::post(receive))).await
        });
        let config =
            format!("[channels.Desk]\nsecret = \"{SECRET}\"\nreply_url = \"{url}\"\nowners = \"owner\"\n");
        Self { config, received, status, gate }
    }

    pub(in crate::command) async fn until(&self, is_enough: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        eventually("a delivery", self.received.subscribe().wait_for(|all| is_enough(all)))
            .await
            .unwrap()
            .clone()
    }

    pub(in crate::command) async fn texts(&self, count: usize) -> Value {
        column(&self.until(|all| all.len() >= count).await, "text")
    }
}

pub(in crate::command) async fn deliver(served: &Served, id: &str, body: Value) -> Answered {
    let (time, body) = (now().to_string(), body.to_string());
    let request = served
        .anonymous(Method::POST, "/channels/desk")
        .header("webhook-id", id)
        .header("webhook-timestamp", &time);
    send(request.header("webhook-signature", format!("v1,b2xk {}", sign(id, &time, &body))).body(body)).await
}

/// The text also serves as the message's id.
pub(in crate::command) async fn write(served: &Served, sender: &str, text: &str) {
    deliver(served, &text.replace('\n', " "), json!({"sender": sender, "text": text})).await.ok();
}
