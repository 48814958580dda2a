//! Ollama's own API. The lines and the errors are in the form that Ollama 0.24 sends.

use broodline::providers::{Api, ModelOptions, Provider};
use broodline::{ErrorClass, Model, Thinking};
use serde_json::{Value, json};

use super::stage::{agent, play};
use crate::support::model_server::recorder::{Recorder, json_response, ollama_response, respond};
use crate::support::rig::probe;

fn provider(server: &Recorder) -> Provider {
    Provider::new("ollama", Api::Ollama, &server.url).unwrap()
}

#[tokio::test]
async fn each_request_asks_for_the_window_that_compaction_keeps_to_and_forbids_truncation() {
    let server = Recorder::start(|_| ollama_response(&[json!({"content": "done"})])).await;
    let mut options = ModelOptions::default();
    options.context_window = Some(65_536);
    let usual = provider(&server).model("qwen3");
    assert!(usual.context_window() >= Some(32_768));
    for model in [usual.clone(), usual.options(options)] {
        let window = model.context_window();
        assert_eq!(play(agent(model)).await.answer(), "done");
        let asked = server.last();
        let sent = json!([
            asked.path,
            asked.body["options"]["num_ctx"],
            asked.body["truncate"],
            asked.body["shift"]
        ]);
        assert_eq!(sent, json!(["/api/chat", window, false, false]));
    }
}

#[tokio::test]
async fn a_tool_loop_sends_back_its_calls_thinking_and_images() {
    let call = |name: &str, arguments: Value| json!({"tool_calls": [{"function": {"name": name, "arguments": arguments}}]});
    let server = Recorder::start(move |asked| match asked.number {
        0 => ollama_response(&[
            json!({"thinking": "Hm"}),
            json!({"thinking": "m."}),
            call("change", probe("a", 0)),
            call("camera", json!({})),
        ]),
        _ => ollama_response(&[json!({"content": "do"}), json!({"content": "ne"})]),
    })
    .await;
    let played = play(agent(provider(&server).model("qwen3")).thinking(Thinking::XHigh)).await;
    assert_eq!((played.answer(), played.streamed().1.as_str(), played.usage.total()), ("done", "Hmm.", 280));
    assert_eq!(played.ran, ["a"]);
    let body = server.last().body;
    let (reply, picture) = (&body["messages"][2], &body["messages"][4]);
    assert_eq!(json!([body["think"], reply["thinking"]]), json!(["high", "Hmm."]));
    assert_eq!(reply["tool_calls"][0]["function"], json!({"name": "change", "arguments": probe("a", 0)}));
    assert_eq!(json!([picture["tool_name"], picture["images"]]), json!(["camera", ["R0lGODlh"]]));
}

#[tokio::test]
async fn a_prompt_that_does_not_fit_is_an_overflow_and_an_error_in_the_stream_is_retried() {
    let server = Recorder::start(|asked| match asked.number {
        0 => respond(
            200,
            "application/x-ndjson",
            "{\"error\":\"an error was encountered while running the model\"}\n",
        ),
        _ => json_response(400, json!({"error": "the input length exceeds the context length"})),
    })
    .await;
    let played = play(agent(provider(&server).model("qwen3"))).await;
    assert_eq!(played.failures()[..2], [ErrorClass::Server, ErrorClass::ContextOverflow]);
    assert!(!played.outcome.is_complete());
}

#[tokio::test]
async fn a_call_is_a_repeat_only_under_the_same_id() {
    for (ids, runs) in [(["x", "x"], 1), (["x", "y"], 2), (["", ""], 2)] {
        let call = |id: &str| json!({"tool_calls": [{"id": id, "function": {"name": "change", "arguments": probe("a", 0)}}]});
        let server = Recorder::start(move |asked| match asked.number {
            0 => ollama_response(&ids.map(call)),
            _ => ollama_response(&[json!({"content": "done"})]),
        })
        .await;
        assert_eq!(play(agent(provider(&server).model("qwen3"))).await.ran.len(), runs, "{ids:?}");
    }
}
