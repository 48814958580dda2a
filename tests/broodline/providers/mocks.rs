//! Tests that the mock servers reject bad requests. Each case breaks one thing in an accepted request.

use axum::http::HeaderMap;
use broodline::Thinking;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use super::stage::{agent, play, two_tool_turns};
use crate::support::assert_contains;
use crate::support::model_server::strict::{Mock, MockRequest, Wire};

/// A place, what to put there, and words of the refusal. Null removes what is there.
type Case = (&'static str, Value, &'static str);
const GONE: Value = Value::Null;

fn spoiled(body: &Value, place: &str, value: Value) -> Value {
    let (mut body, (parent, name)) = (body.clone(), place.rsplit_once('/').unwrap());
    match (body.pointer_mut(parent).unwrap(), value) {
        (Value::Array(items), Value::Null) => drop(items.remove(name.parse().unwrap())),
        (Value::Array(items), value) => items.insert(name.parse().unwrap(), value),
        (object, Value::Null) => drop(object.as_object_mut().unwrap().remove(name).unwrap()),
        (object, value) => object[name] = value,
    }
    body
}

async fn post(mock: &Mock, asked: &MockRequest, mut headers: HeaderMap, body: &Value) -> (u16, String) {
    headers.remove("content-length");
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let request = client.post(mock.url.replace("/v1", &asked.path)).headers(headers).body(body.to_string());
    (request.send().await.unwrap().status().as_u16(), mock.take_refusals().concat())
}

async fn refuses(wire: Wire, headers: &[&str], cases: Vec<Case>) {
    let mock = Mock::start(wire, two_tool_turns).await;
    play(agent(mock.model()).thinking(Thinking::Medium)).await.answer();
    let asked = mock.last();
    assert_eq!(post(&mock, &asked, asked.headers.clone(), &asked.body).await, (200, String::new()));
    for (place, value, words) in cases.into_iter().chain([("/surprise", json!(1), "unknown field")]) {
        let (status, why) =
            post(&mock, &asked, asked.headers.clone(), &spoiled(&asked.body, place, value)).await;
        assert!(status == 400 && why.contains(words), "{place}: {status} {why}");
    }
    for name in headers.iter().chain(&["content-type"]) {
        let mut headers = asked.headers.clone();
        headers.remove(*name).unwrap();
        assert_eq!(post(&mock, &asked, headers, &asked.body).await.0, 400, "{name}");
    }
}

#[tokio::test]
async fn the_chat_mock_refuses_a_malformed_request() {
    let cases = vec![
        ("/model", GONE, "required"),
        ("/tools", json!([]), "empty"),
        ("/tools/0/function/name", json!("a.b"), "no tool name"),
        ("/messages/3", GONE, "no result"),
        ("/messages/6", GONE, "nothing to reply to"),
        ("/messages/5", GONE, "answers no call"),
        ("/messages/4", json!({"role": "user", "content": "between"}), "no result"),
        ("/messages/2", json!({"role": "system", "content": "late"}), "cannot stand here"),
        ("/messages/1/content", json!(" "), "blank"),
        ("/messages/3/content", json!([{"type": "image_url"}]), "cannot stand here"),
        ("/messages/2/tool_calls/0/id", json!("x".repeat(41)), "no call id"),
        ("/messages/2/tool_calls/1/id", json!("000010000"), "used twice"),
        ("/messages/2/tool_calls/0/function/arguments", json!({}), "in a string"),
        ("/messages/2/reasoning_details/0/signature", json!("foreign"), "not ours"),
    ];
    refuses(Wire::Chat, &["authorization"], cases).await;
}

#[tokio::test]
async fn the_responses_mock_refuses_a_malformed_request() {
    let cases = vec![
        ("/tools/0/strict", GONE, "required"),
        ("/temperature", json!(0.5), "cannot go with"),
        ("/previous_response_id", json!("resp_r1"), "unknown field"),
        ("/input/1", GONE, "without its reasoning"),
        ("/input/8", GONE, "without its follower"),
        ("/input/1/encrypted_content", GONE, "required"),
        ("/input/1/encrypted_content", json!("foreign"), "not ours"),
        ("/input/1/summary", GONE, "required"),
        ("/input/2/status", GONE, "required"),
        ("/input/9", GONE, "no result"),
        ("/input/5/call_id", json!("fc_r0_0"), "answers no call"),
        ("/input/3/call_id", json!("x".repeat(65)), "no call id"),
        ("/input/0/content/0/type", json!("output_text"), "cannot stand here"),
    ];
    refuses(Wire::Responses, &["authorization"], cases).await;
}

#[tokio::test]
async fn the_anthropic_mock_refuses_a_malformed_request() {
    let marked = json!({"type": "text", "text": "x", "cache_control": {"type": "ephemeral"}});
    let unsigned = json!([{"type": "tool_use", "id": "000010000", "name": "change", "input": {}}, {"type": "tool_use", "id": "000010001", "name": "change", "input": {}}]);
    let cases = vec![
        ("/max_tokens", GONE, "required"),
        ("/temperature", json!(0.5), "cannot go with"),
        ("/thinking/budget_tokens", json!(1_023), "out of range"),
        ("/max_tokens", json!(2_000), "out of range"),
        ("/thinking", json!({"type": "adaptive"}), "takes no"),
        ("/system", json!([marked, marked, marked]), "over 4 cache marks"),
        ("/messages/0", GONE, "speak first"),
        ("/messages/4", GONE, "nothing to reply to"),
        ("/messages/0/content", json!([]), "empty"),
        ("/messages/1/content/2/text", json!("\n"), "blank"),
        ("/messages/1/content/0/signature", GONE, "required"),
        ("/messages/1/content/0/thinking", json!("edited"), "not ours"),
        ("/messages/1/content", unsigned, "must begin with"),
        ("/messages/1/content/3/id", json!("fn.change:0"), "no call id"),
        ("/messages/1/content/3/input", json!("{}"), "not an object"),
        ("/messages/2/content/0", json!({"type": "text", "text": "first"}), "no result"),
        ("/messages/2/content/1", GONE, "no result"),
        ("/messages/4/content/0/tool_use_id", json!("other"), "answers no call"),
    ];
    refuses(Wire::Anthropic, &["x-api-key", "anthropic-version"], cases).await;
}

#[tokio::test]
async fn the_gemini_mock_refuses_a_malformed_request() {
    let cases = vec![
        ("/generationConfig/thinkingConfig/thinkingBudget", json!(9), "unknown field"),
        ("/contents/0", GONE, "alternate"),
        ("/contents/1/role", json!("assistant"), "alternate"),
        ("/contents/4", GONE, "nothing to reply to"),
        ("/contents/0/parts", json!([]), "empty"),
        ("/contents/0/parts/0/text", json!(""), "blank"),
        ("/contents/1/parts/1/thoughtSignature", GONE, "lacks a signature"),
        ("/contents/1/parts/1/thoughtSignature", json!("foreign"), "not ours"),
        ("/contents/2/parts/1", GONE, "no result"),
        ("/contents/2/parts/1/functionResponse/id", GONE, "answers no call"),
        ("/contents/2/parts/0/functionResponse/response", json!("text"), "not an object"),
    ];
    refuses(Wire::Gemini, &["x-goog-api-key"], cases).await;
}

#[tokio::test]
async fn the_socket_mock_refuses_a_malformed_frame() {
    let mock = Mock::start(Wire::Socket, two_tool_turns).await;
    play(agent(mock.model())).await.answer();
    let [first, second, _] = &mock.requests()[..] else { panic!() };
    let mut request = format!("{}/responses", mock.url.replace("http", "ws")).into_client_request().unwrap();
    request.headers_mut().insert("authorization", "Bearer sk-mock-key".parse().unwrap());
    let stream = tokio::net::TcpStream::connect(request.uri().authority().unwrap().as_str()).await.unwrap();
    let (mut socket, _) = tokio_tungstenite::client_async(request, stream).await.unwrap();
    let frames = [
        (spoiled(&first.body, "/stream", json!(true)), "unknown field"),
        (spoiled(&first.body, "/type", GONE), "required"),
        (second.body.clone(), "previous_response_not_found"),
        (spoiled(&second.body, "/previous_response_id", GONE), "answers no call"),
    ];
    for (frame, words) in frames {
        socket.send(Message::text(frame.to_string())).await.unwrap();
        assert_contains(socket.next().await.unwrap().unwrap(), &[words]);
    }
    assert_eq!(mock.take_refusals().len(), 3);
}
