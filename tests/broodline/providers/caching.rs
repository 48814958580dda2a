//! What a provider's prompt cache needs of a request.

use broodline::Thinking;
use broodline::providers::{CacheTtl, ModelOptions};
use serde_json::{Value, json};

use super::stage::{agent, change, play, two_tool_turns};
use crate::support::model_server::strict::{Mock, MockReply, MockRequest, Wire};

/// The history and the rest of a request, without cache marks, which are no part of a prefix.
fn parts(asked: &MockRequest) -> (Vec<Value>, Value) {
    let unmarked = asked.body.to_string().replace(r#""cache_control":{"type":"ephemeral"},"#, "");
    let mut rest: Value = serde_json::from_str(&unmarked).unwrap();
    let history =
        ["messages", "input", "contents"].iter().find_map(|name| rest.as_object_mut()?.remove(*name));
    (serde_json::from_value(history.unwrap()).unwrap(), rest)
}

/// Where the cache marks are.
fn marks(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Object(fields) if fields.contains_key("cache_control") => vec![path.into()],
        Value::Object(fields) => {
            fields.iter().flat_map(|(name, inner)| marks(inner, &format!("{path}/{name}"))).collect()
        }
        Value::Array(items) => {
            items.iter().zip(0..).flat_map(|(item, at)| marks(item, &format!("{path}/{at}"))).collect()
        }
        _ => Vec::new(),
    }
}

#[tokio::test]
async fn each_request_begins_with_all_of_the_one_before() {
    for wire in Wire::ALL.into_iter().filter(|wire| *wire != Wire::Socket) {
        let mock = Mock::start(wire, two_tool_turns).await;
        play(agent(mock.model()).thinking(Thinking::Medium)).await.answer();
        let requests: Vec<_> = mock.requests().iter().map(parts).collect();
        assert_eq!(requests.len(), 3);
        for ((earlier, its_rest), (later, rest)) in requests.iter().zip(&requests[1..]) {
            assert_eq!((&later[..earlier.len()], rest), (&earlier[..], its_rest), "{wire:?}");
        }
    }
}

#[tokio::test]
async fn the_requests_of_siblings_differ_only_in_their_task() {
    for wire in Wire::ALL {
        let mock = Mock::start(wire, |asked| match asked.number {
            0 => MockReply::call("sessions_spawn", json!({"task": "count apples", "label": "x"}))
                .and_call("sessions_spawn", json!({"task": "count plums", "label": "y"}))
                .and_call("sessions_yield", json!({"until": "all"})),
            _ => MockReply::text("done"),
        })
        .await;
        play(agent(mock.model())).await.answer();
        let request_for = |task: &str| {
            let asked = mock.requests().into_iter().find(|asked| asked.told == [task]).unwrap();
            asked.body.to_string().replace(task, "")
        };
        assert_eq!(request_for("count apples"), request_for("count plums"), "{wire:?}");
    }
}

#[tokio::test]
async fn anthropic_is_told_to_cache_the_prompt_and_the_last_two_turns() {
    let mock = Mock::start(Wire::Anthropic, two_tool_turns).await;
    play(agent(mock.model())).await.answer();
    assert_eq!(marks(&mock.last().body, ""), ["/messages/2/content/1", "/messages/4/content/0", "/system/0"]);

    play(agent(mock.model()).prompt("").allow(["change"])).await.answer();
    assert_eq!(marks(&mock.requests()[3].body, ""), ["/messages/0/content/0", "/tools/0"]);
}

#[tokio::test]
async fn openrouter_gets_cache_marks_only_for_anthropics_models() {
    let mock = Mock::start(Wire::Chat, two_tool_turns).await;
    for id in ["anthropic/claude-sonnet-5", "~anthropic/claude-sonnet-latest"] {
        play(agent(mock.provider("openrouter").model(id))).await.answer();
        assert_eq!(marks(&mock.last().body, ""), ["/messages/0/content/0", "/messages/6/content/0"]);
    }
    play(agent(mock.provider("openrouter").model("qwen/qwen3"))).await.answer();
    assert_eq!(marks(&mock.last().body, ""), [""; 0]);
}

#[tokio::test]
async fn every_cache_mark_asks_for_the_hour_if_that_is_set() {
    let mut options = ModelOptions::default();
    options.cache_ttl = Some(CacheTtl::OneHour);
    for (wire, name, count) in [(Wire::Anthropic, "anthropic", 3), (Wire::Chat, "openrouter", 2)] {
        let mock = Mock::start(wire, two_tool_turns).await;
        play(agent(mock.provider(name).model("claude-sonnet-4-5").options(options.clone()))).await.answer();
        let body = mock.last().body;
        let lifetimes: Vec<_> = marks(&body, "")
            .iter()
            .map(|at| body.pointer(at).unwrap()["cache_control"]["ttl"].clone())
            .collect();
        assert_eq!(lifetimes, vec![json!("1h"); count]);
    }
}

#[tokio::test]
async fn responses_gets_its_calls_back_as_they_came_with_or_without_reasoning() {
    for (thinking, response) in [("Hm.", "r0"), ("", "p0")] {
        let script = move |asked: &MockRequest| match asked.number {
            0 => change("a").thinking(thinking),
            _ => MockReply::text("done"),
        };
        let mock = Mock::start(Wire::Responses, script).await;
        play(agent(mock.model())).await.answer();
        let (input, _) = parts(&mock.last());
        let [.., call, result] = &input[..] else { panic!("{input:?}") };
        let id = format!("call_{response}_0");
        assert_eq!(json!([call["call_id"], call["status"], result["call_id"]]), json!([id, "completed", id]));
    }
}
