//! Responses over a WebSocket, which remembers its last response and no other.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{Message, WebSocket};
use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::checks::list;
use super::{End, MockAction, MockRequest, Shared, responses};
use crate::support::model_server::{Answer, Piece};

pub(super) async fn serve(shared: Arc<Shared>, headers: HeaderMap, mut socket: WebSocket) {
    let (mut last_id, mut last_items) = (Value::Null, Vec::new());
    while let Some(Ok(Message::Text(frame))) = socket.recv().await {
        let body: Value = serde_json::from_str(&frame).unwrap_or_else(|_| json!({}));
        let mut context = body.clone();
        let mut asked =
            MockRequest { port: shared.port, headers: headers.clone(), body, ..MockRequest::default() };
        let act = match asked.body.get("previous_response_id") {
            None => shared.take(&mut asked, &context),
            Some(id) if *id == last_id => {
                context["input"] = [&last_items, list(&context["input"])].concat().into();
                shared.take(&mut asked, &context)
            }
            Some(_) => {
                Ok(MockAction::Refuse(400, "previous_response_not_found", "That is not the last response"))
            }
        };
        let error = |status: u16, code: &str, message: &str| {
            let error = json!({"code": code, "message": message, "headers": {"retry-after-ms": "1"}});
            vec![json!({"type": "error", "status": status, "error": error})]
        };
        let (events, hangs_up) = match act {
            Ok(MockAction::Reply(say)) => (responses::write(&asked, &say), say.end == End::Dropped),
            Ok(MockAction::Refuse(status, code, message)) => (error(status, code, message), false),
            Ok(MockAction::Raw(Answer::Stream(pieces))) => return stall(socket, pieces.first()).await,
            Ok(MockAction::Raw(_)) => return,
            Err(why) => (error(400, "invalid_request", &why), false),
        };
        let response = &events[events.len() - 1]["response"];
        (last_id, last_items) =
            (response["id"].clone(), [list(&context["input"]), list(&response["output"])].concat());
        for event in events {
            let _ = socket.send(Message::text(event.to_string())).await;
        }
        if hangs_up {
            return;
        }
    }
}

async fn stall(mut socket: WebSocket, piece: Option<&Piece>) {
    match piece {
        Some(Piece::Hang) => drop(socket.recv().await),
        Some(Piece::Repeat(_)) => {
            while socket.send(Message::Ping(Vec::new().into())).await.is_ok() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        _ => {}
    }
}
