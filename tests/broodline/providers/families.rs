//! The limits that are inferred from a model's id.

use broodline::providers::{Api, Provider};
use broodline::{Model, Thinking};
use serde_json::{Value, json};

use super::stage::{agent, play};
use crate::support::model_server::strict::{Mock, MockAction, MockReply, Wire};

/// It is never called.
fn provider(name: &str, api: Api) -> Provider {
    Provider::new(name, api, "http://127.0.0.1:1/v1").unwrap()
}

#[test]
fn a_model_takes_the_window_of_its_family_and_a_stranger_has_none() {
    let cases = [
        ("claude-3-5-haiku-20241022", Some(200_000)),
        ("claude-sonnet-4-20250514", Some(200_000)),
        ("claude-opus-4-6", Some(1_000_000)),
        ("claude-opus-4-12", Some(1_000_000)),
        ("claude-saga-9", Some(1_000_000)),
        ("anthropic/claude-sonnet-4.6:online", Some(1_000_000)),
        ("claude-opus-4-6@20260205", Some(1_000_000)),
        ("gpt-35-turbo", Some(16_385)),
        ("global.anthropic.claude-opus-5-5", Some(1_000_000)),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", Some(200_000)),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-4-6", Some(1_000_000)),
        ("~anthropic/claude-sonnet-latest", Some(1_000_000)),
        ("databricks-claude-opus-5", Some(1_000_000)),
        ("qwen3-8b-claude-opus-4.6-distill", None),
        ("gpt-5.4", Some(922_000)),
        ("gpt-7-mini", Some(272_000)),
        ("deepseek-flash", Some(1_000_000)),
        ("grok-4.7", Some(500_000)),
        ("MiniMax-M3", Some(1_000_000)),
        ("gpt-4o-mini", Some(128_000)),
        ("gpt-5-2025-08-07", Some(272_000)),
        ("openai/gpt-5:online", Some(272_000)),
        ("gpt-5.10", Some(922_000)),
        ("GPT-8", Some(922_000)),
        ("gpt-oss:20b", None),
        ("gemini-pro-latest", Some(1_048_576)),
        ("deepseek-v4-pro", Some(1_000_000)),
        ("deepseek-r1:8b", None),
        ("deepseek-coder-6.7b", None),
        ("deepseek-coder", None),
        ("llama3", None),
    ];
    let provider = provider("p", Api::OpenAiChat);
    let windows = cases.map(|(id, _)| (id, provider.model(id).context_window()));
    assert_eq!(windows, cases);
    assert_eq!(provider.model("gpt-5.2").price(), None);
}

#[test]
fn an_id_is_spelt_as_its_maker_spells_it() {
    let cases = [
        ("anthropic", Api::Anthropic, " Claude-Opus-4.6 ", "anthropic/claude-opus-4-6"),
        ("google", Api::Gemini, "models/Gemini-3-Pro", "google/gemini-3-pro"),
        ("proxy", Api::Gemini, "models/gemini-3-pro", "proxy/gemini-3-pro"),
        ("minimax", Api::Anthropic, "MiniMax-M2.5", "minimax/MiniMax-M2.5"),
        ("openrouter", Api::OpenAiChat, "anthropic/claude-opus-4.6", "openrouter/anthropic/claude-opus-4.6"),
    ];
    for (name, api, id, expected) in cases {
        assert_eq!(provider(name, api).model(id).name(), expected);
    }
}

#[tokio::test]
async fn a_model_is_asked_to_think_as_its_family_is_however_new_it_is() {
    use Thinking::{High, Low, Max, Minimal, Off};
    let gemini = "/generationConfig/thinkingConfig";
    let cases = [
        (Wire::Anthropic, "claude-3-5-haiku", High, "/thinking", Value::Null),
        (
            Wire::Anthropic,
            "claude-haiku-4-5",
            Low,
            "/thinking",
            json!({"type": "enabled", "budget_tokens": 2_048}),
        ),
        (Wire::Anthropic, "claude-saga-9", Minimal, "/output_config", json!({"effort": "low"})),
        (Wire::Anthropic, "claude-saga-9", Off, "/thinking", json!({"type": "disabled"})),
        (Wire::Responses, "gpt-4.1", High, "/reasoning", Value::Null),
        (Wire::Responses, "gpt-8", Max, "/reasoning", json!({"effort": "max", "summary": "auto"})),
        (Wire::Gemini, "gemini-2.0-flash", High, gemini, Value::Null),
        (
            Wire::Gemini,
            "gemini-2.5-flash",
            Off,
            gemini,
            json!({"includeThoughts": false, "thinkingBudget": 0}),
        ),
        (
            Wire::Gemini,
            "gemini-7-pro",
            Off,
            gemini,
            json!({"includeThoughts": false, "thinkingLevel": "MINIMAL"}),
        ),
        (
            Wire::Gemini,
            "gemini-7-pro",
            Max,
            gemini,
            json!({"includeThoughts": true, "thinkingLevel": "XHIGH"}),
        ),
    ];
    for (wire, id, level, place, expected) in cases {
        let mock = Mock::start(wire, |_| MockReply::text("done")).await;
        play(agent(mock.provider("p").model(id)).thinking(level)).await.answer();
        assert_eq!(mock.last().body.pointer(place).unwrap_or(&Value::Null), &expected, "{id}");
    }
}

#[tokio::test]
async fn a_level_that_gemini_refuses_steps_down() {
    let refusals = ["That thinking level is not supported here", "Invalid value for thinking_level"];
    for refusal in refusals {
        let mock = Mock::start(Wire::Gemini, move |asked| {
            match asked.body["generationConfig"]["thinkingConfig"]["thinkingLevel"].as_str() {
                Some("HIGH") => MockReply::text("done").into(),
                _ => MockAction::Refuse(400, "", refusal),
            }
        })
        .await;
        assert_eq!(play(agent(mock.model()).thinking(Thinking::XHigh)).await.answer(), "done");
    }
}
