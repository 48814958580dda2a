//! Where one provider or API differs from the rest. Each is tested against a mock, never at its real address.

use broodline::providers::{KNOWN, Known};
use broodline::{ErrorClass, Thinking};
use serde_json::{Value, json};

use super::stage::{agent, change, play, two_tool_turns};
use crate::support::model_server::strict::{Mock, MockAction, MockReply, Wire};
use crate::support::model_server::{Answer, event};
use crate::support::rig::probe;

#[test]
fn a_known_provider_is_found_however_it_is_spelt() {
    assert!(KNOWN.len() >= 20);
    for known in KNOWN {
        assert_eq!(Known::find(&known.name.to_uppercase()).unwrap().base_url, known.base_url);
        let start = if known.is_local() { "http://127.0.0.1:" } else { "https://" };
        assert!(known.base_url.starts_with(start), "{known:?}");
    }
    for (spelling, name) in
        [("Z.AI", "zai"), ("llama-cpp", "llama.cpp"), ("Google", "gemini"), ("kimi", "moonshot")]
    {
        assert_eq!(Known::find(spelling).unwrap().name, name);
    }
    for (id, maker) in
        [("Claude-Opus-9", "anthropic"), ("o4-mini", "openai"), ("o1", "openai"), ("glm-5", "zai")]
    {
        assert_eq!(Known::maker_of(id).map(|known| known.name), Some(maker), "{id}");
    }
    assert!(Known::maker_of("olmo-2").is_none());
}

#[tokio::test]
async fn each_provider_is_asked_to_think_in_its_own_words() {
    let (on, off) = (json!({"type": "enabled"}), json!({"type": "disabled"}));
    let template = |is_on| json!({"chat_template_kwargs": {"enable_thinking": is_on}});
    let cases = [
        ("groq", json!({"reasoning_effort": "high"}), json!({"reasoning_effort": "none"})),
        ("openrouter", json!({"reasoning": {"effort": "high"}}), json!({"reasoning": {"effort": "none"}})),
        ("deepseek", json!({"thinking": on, "reasoning_effort": "high"}), json!({"thinking": off})),
        ("moonshot", json!({"thinking": on}), json!({"thinking": off})),
        ("qwen", json!({"enable_thinking": true}), json!({"enable_thinking": false})),
        ("vllm", template(true), template(false)),
        ("llama.cpp", template(true), template(false)),
    ];
    let mock = Mock::start(Wire::Chat, |_| MockReply::text("done")).await;
    for (name, high, none) in cases {
        for (level, expected) in
            [(Some(Thinking::High), high), (Some(Thinking::Off), none), (None, json!({}))]
        {
            let agent = agent(mock.provider(name).model("m"));
            play(level.into_iter().fold(agent, broodline::Agent::thinking)).await.answer();
            let mut body = mock.last().body;
            let usual = ["model", "messages", "tools", "stream", "stream_options"];
            body.as_object_mut().unwrap().retain(|field, _| !usual.contains(&field.as_str()));
            assert_eq!(body, expected, "{name}");
        }
    }
}

#[tokio::test]
async fn deepseek_and_moonshot_get_reasoning_on_every_reply_even_if_there_was_none() {
    let mock = Mock::start(Wire::Chat, |asked| match asked.results.len() {
        0 => change("a").thinking("Hm."),
        1 => change("b"),
        _ => MockReply::text("done"),
    })
    .await;
    for (name, without) in [("deepseek", json!("")), ("moonshot", json!("")), ("groq", Value::Null)] {
        play(agent(mock.provider(name).model("m"))).await.answer();
        let echoed = [2, 4].map(|at| mock.last().body["messages"][at]["reasoning_content"].clone());
        assert_eq!(echoed, [json!("Hm."), without], "{name}");
    }
}

#[tokio::test]
async fn mistral_gets_short_ids_and_no_user_straight_after_a_tool() {
    let mock = Mock::start(Wire::Chat, |asked| match asked.number {
        0 => MockReply::call("camera", json!({})),
        _ => MockReply::text("done"),
    })
    .await;
    play(agent(mock.provider("mistral").model("m"))).await.answer();
    let body = mock.last().body;
    let roles: Vec<_> = body["messages"].as_array().unwrap().iter().map(|message| &message["role"]).collect();
    assert_eq!(roles, ["system", "user", "assistant", "tool", "assistant", "user"]);
    let id = body["messages"][3]["tool_call_id"].as_str().unwrap();
    assert!(id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric()), "{id}");
    assert_eq!(body.get("stream_options"), None);
}

#[tokio::test]
async fn thinking_and_usage_are_read_where_compatible_servers_put_them() {
    let thought = json!({"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]});
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4});
    let delta = json!({"content": [thought, {"type": "text", "text": "done"}]});
    let chunk = json!({"choices": [{"delta": delta, "finish_reason": "end", "usage": usage}]});
    let mock = Mock::start(Wire::Chat, move |_| MockAction::Raw(Answer::Stream(vec![event(&chunk)]))).await;
    let played = play(agent(mock.model())).await;
    assert_eq!(played.streamed(), ("done".into(), "Hm.".into()));
    assert_eq!((played.usage.total(), played.usage.cache_read_tokens), (11, 4));
}

#[tokio::test]
async fn a_responses_message_keeps_its_phase_without_reasoning_too() {
    let mock = Mock::start(Wire::Responses, |asked| match asked.number {
        0 => MockReply::text("On it.").and_call("change", probe("a", 0)),
        _ => MockReply::text("done"),
    })
    .await;
    play(agent(mock.model())).await.answer();
    let expected =
        json!({"type": "message", "role": "assistant", "content": "On it.", "phase": "commentary"});
    assert_eq!(mock.last().body["input"][1], expected);
}

#[tokio::test]
async fn an_older_gemini_gets_a_tools_image_beside_the_result() {
    let mock = Mock::start(Wire::Gemini, |asked| match asked.number {
        0 => MockReply::call("camera", json!({})),
        _ => MockReply::text("done"),
    })
    .await;
    play(agent(mock.provider("p").model("gemini-2.5-flash"))).await.answer();
    assert_eq!(mock.last().images.len(), 1);
}

#[tokio::test]
async fn each_of_geminis_reasons_to_stop_has_its_meaning() {
    let stop = |reason| json!({"candidates": [{"content": {"parts": [{"text": "so far"}]}, "finishReason": reason}]});
    let cases = [
        (json!({"promptFeedback": {"blockReason": "OTHER"}}), vec![ErrorClass::ContentFilter], 1),
        (stop("IMAGE_SAFETY"), vec![ErrorClass::ContentFilter], 1),
        (stop("MODEL_ARMOR"), vec![ErrorClass::ContentFilter], 1),
        (stop("ESCALATION"), vec![ErrorClass::ContentFilter], 1),
        (stop("LANGUAGE"), vec![ErrorClass::ContentFilter], 1),
        (stop("PUP_LIMITED_DISABLED"), vec![ErrorClass::Auth], 1),
        (stop("MISSING_THOUGHT_SIGNATURE"), vec![ErrorClass::BadRequest], 1),
        (stop("MALFORMED_FUNCTION_CALL"), vec![ErrorClass::Server], 2),
        (stop("CONTINUATION"), vec![], 2),
    ];
    for (first, failures, requests) in cases {
        let sent = event(&first);
        let mock = Mock::start(Wire::Gemini, move |asked| match asked.number {
            0 => MockAction::Raw(Answer::Stream(vec![sent.clone()])),
            _ => MockReply::text("done").into(),
        })
        .await;
        let played = play(agent(mock.model())).await;
        assert_eq!((played.failures(), mock.requests().len()), (failures, requests), "{first}");
    }
}

#[tokio::test]
async fn each_of_anthropics_rarer_reasons_to_stop_has_its_meaning() {
    let cases = [
        ("stop_sequence", vec![], 1),
        ("pause_turn", vec![], 2),
        ("schema_enforcement_failed", vec![ErrorClass::Server], 2),
    ];
    for (reason, failures, requests) in cases {
        let first = [
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "so far"}}),
            json!({"type": "message_delta", "delta": {"stop_reason": reason}}),
            json!({"type": "message_stop"}),
        ];
        let mock = Mock::start(Wire::Anthropic, move |asked| match asked.number {
            0 => MockAction::Raw(Answer::Stream(first.iter().map(event).collect())),
            _ => MockReply::text("done").into(),
        })
        .await;
        let played = play(agent(mock.model())).await;
        assert_eq!((played.failures(), mock.requests().len()), (failures, requests), "{reason}");
    }
}

#[tokio::test]
async fn a_newer_claude_shows_its_thinking_when_a_level_is_set_and_is_sent_its_signatures_anyway() {
    let mock = Mock::start(Wire::Anthropic, two_tool_turns).await;
    let agent = agent(mock.provider("p").model("claude-opus-5-5"));
    assert_eq!(play(agent.clone().thinking(Thinking::High)).await.streamed().1, "One.Two.Three.");
    assert_eq!(play(agent).await.streamed().1, "");
    assert_eq!(mock.last().signatures, 2);
}
