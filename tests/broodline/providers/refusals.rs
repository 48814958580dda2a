//! Requests that a provider refuses and that can be changed, and replies that it declines to give.

use broodline::providers::{HttpModel, ModelOptions, Provider};
use broodline::{Budget, ErrorClass, Thinking};
use serde_json::{Value, json};

use super::stage::{Played, agent, change, play, play_with, two_tool_turns};
use crate::support::assert_contains;
use crate::support::model_server::strict::{End, Mock, MockAction, MockReply, Wire};
use crate::support::model_server::{Answer, event};

fn done() -> MockAction {
    MockReply::text("done").into()
}

fn with(model: HttpModel, options: Value) -> HttpModel {
    model.options(serde_json::from_value::<ModelOptions>(options).unwrap())
}

async fn play_on_ample_budget(model: HttpModel) -> Played {
    play_with(agent(model), |spawn| spawn.budget(Budget::default().max_tokens(10_000_000))).await
}

fn caps(mock: &Mock) -> Vec<u64> {
    mock.requests().iter().map(|asked| asked.cap.unwrap_or_default()).collect()
}

fn sent(mock: &Mock, pointer: &str) -> Value {
    mock.requests().iter().map(|asked| asked.body.pointer(pointer).cloned()).collect()
}

#[tokio::test]
async fn under_an_ample_budget_the_cap_is_the_configured_one_or_the_models_own() {
    let mock = Mock::start(Wire::Anthropic, |_| done()).await;
    play_on_ample_budget(mock.model()).await.answer();
    play_on_ample_budget(with(mock.model(), json!({"max_output_tokens": 20_000}))).await.answer();
    assert_eq!(caps(&mock), [64_000, 20_000]);
}

#[tokio::test]
async fn a_cap_that_is_not_the_models_own_grows_after_a_cut_off_and_stays_grown() {
    for (wire, first) in [(Wire::Chat, 0), (Wire::Anthropic, 32_000)] {
        let mock = Mock::start(wire, |asked| match asked.number {
            0 => MockReply::text("So far").ending(End::CutOff),
            1 => change("a"),
            _ => MockReply::text("done"),
        })
        .await;
        play(agent(mock.provider("p").model("unheard-of"))).await.answer();
        assert_eq!(caps(&mock), [first, 128_000, 128_000]);
    }
}

#[tokio::test]
async fn a_guessed_cap_that_is_refused_is_lowered_once_for_all_sessions() {
    let cases = [
        (400, "max_tokens is too large: 128000. This model-2024 supports at most 4096", 4_096..=4_096),
        (400, "maxOutputTokens must be from 1 (inclusive) to 8193 (exclusive)", 8_192..=8_192),
        (
            400,
            "The maximum context length is 16384 tokens, and 128000 are for the completion",
            9_000..=16_383,
        ),
        (
            400,
            "`inputs` tokens + `max_new_tokens` must be <= 32769. Given: 1500 `inputs` tokens and 128000 `max_new_tokens`",
            30_000..=32_768,
        ),
        (400, "A parameter is wrong", 8_192..=8_192),
        (413, "Too large on tokens per minute (TPM): Limit 60000, Requested 130000", 14_500..=14_500),
    ];
    for (status, message, expected) in cases {
        let max = *expected.end();
        let mock = Mock::start(Wire::Chat, move |asked| match asked.cap > Some(max) {
            true => MockAction::Refuse(status, "", message),
            false => done(),
        })
        .await;
        let model = mock.model();
        for _ in 0..2 {
            let played = play_on_ample_budget(model.clone()).await;
            assert_eq!((played.answer(), played.failures()), ("done", vec![]), "{message}");
        }
        let caps = caps(&mock);
        assert!(caps.len() == 3 && caps[1..].iter().all(|cap| expected.contains(cap)), "{message}: {caps:?}");
    }
}

#[tokio::test]
async fn an_open_models_low_limit_in_the_catalogue_holds_after_a_cut_off_only_if_the_server_insists() {
    let cases: [(u64, &[u64]); 2] =
        [(u64::MAX, &[4_096, 128_000, 128_000]), (4_096, &[4_096, 128_000, 4_096, 4_096])];
    for (max, expected) in cases {
        let mock = Mock::start(Wire::Chat, move |asked| match (asked.number, asked.results.len()) {
            _ if asked.cap > Some(max) => MockAction::Refuse(400, "", "A parameter is wrong"),
            (0, _) => MockReply::text("So far").ending(End::CutOff).into(),
            (_, 0) => change("a").into(),
            _ => done(),
        })
        .await;
        let model = mock.provider("fireworks").model("accounts/fireworks/models/minimax-m2");
        play_on_ample_budget(model).await.answer();
        assert_eq!(caps(&mock), expected);
    }
}

#[tokio::test]
async fn a_refusal_in_the_middle_of_a_reply_is_charged_and_not_sent_again_on_the_same_reservation() {
    for message in ["max_tokens must be at most 4096", "tools[0].parameters: the schema is invalid"] {
        let mock = Mock::start(Wire::Anthropic, move |asked| match asked.number {
            0 => stream(&[
                json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "So"}}),
                json!({"type": "message_delta", "delta": {}, "usage": {"output_tokens": 900}}),
                json!({"type": "error", "error": {"type": "invalid_request_error", "message": message}}),
            ]),
            _ => done(),
        })
        .await;
        let played = play_on_ample_budget(mock.model()).await;
        assert_eq!((played.usage.output_tokens, mock.requests().len()), (900, 1), "{message}");
    }
}

#[tokio::test]
async fn a_refused_tool_image_is_not_sent_again_and_a_later_one_is() {
    let mock = Mock::start(Wire::Chat, |asked| match asked.number {
        0 | 3 => MockReply::call("camera", json!({})).into(),
        1 => MockAction::Refuse(400, "", "The image cannot be decoded"),
        2 => change("a").into(),
        _ => done(),
    })
    .await;
    play(agent(mock.model())).await.answer();
    let images: Vec<_> = mock.requests().iter().map(|asked| asked.images.len()).collect();
    assert_eq!(images, [0, 1, 0, 0, 1]);
}

#[tokio::test]
async fn only_a_rate_limit_that_may_count_the_cap_lowers_it() {
    let cases = [
        ("Too many tokens, please wait", 32_000),
        ("Over 30,000 input tokens per minute", 128_000),
        ("Over 5 requests per minute", 128_000),
    ];
    for (message, expected) in cases {
        let mock = Mock::start(Wire::Chat, move |asked| match asked.number {
            0 => MockAction::Refuse(429, "", message),
            _ => done(),
        })
        .await;
        play_on_ample_budget(mock.model()).await.answer();
        assert_eq!(caps(&mock), [128_000, expected], "{message}");
    }
}

#[tokio::test]
async fn the_cap_takes_its_newer_name_when_the_server_says_so() {
    let mock = Mock::start(Wire::Chat, |asked| match asked.body.get("max_tokens") {
        Some(_) => {
            MockAction::Refuse(400, "", "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        }
        None => done(),
    })
    .await;
    let model = with(mock.model(), json!({"max_output_tokens": 900}));
    for _ in 0..2 {
        play(agent(model.clone())).await.answer();
    }
    assert_eq!(sent(&mock, "/max_completion_tokens"), json!([null, 900, 900]));
}

#[tokio::test]
async fn a_refused_summary_is_dropped_and_the_effort_kept() {
    let mock = Mock::start(Wire::Responses, |asked| match asked.body["reasoning"].get("summary") {
        Some(_) => {
            MockAction::Refuse(400, "unsupported_value", "Get verified to generate reasoning summaries")
        }
        None => two_tool_turns(asked).into(),
    })
    .await;
    play(agent(mock.model()).thinking(Thinking::High)).await.answer();
    assert_eq!(sent(&mock, "/reasoning/effort"), json!(["high", "high", "high", "high"]));
}

#[tokio::test]
async fn thinking_is_turned_off_by_the_type_that_the_model_asks_for() {
    let mock = Mock::start(Wire::Anthropic, |asked| match asked.body["thinking"]["type"].as_str() {
        Some("disabled") => MockAction::Refuse(400, "", "To turn thinking off, send the type between_tools"),
        _ => done(),
    })
    .await;
    play(agent(mock.provider("p").model("unheard-of")).thinking(Thinking::Off)).await.answer();
    assert_eq!(sent(&mock, "/thinking/type"), json!(["disabled", "between_tools"]));
}

#[tokio::test]
async fn refused_signatures_are_not_sent_again_and_later_ones_are() {
    let mock = Mock::start(Wire::Anthropic, |asked| match (asked.number, asked.results.len()) {
        (1, _) => MockAction::Refuse(400, "", "Invalid `signature` in `thinking` block"),
        (_, step @ ..3) => change(&step.to_string()).thinking("Hm.").into(),
        _ => done(),
    })
    .await;
    play(agent(mock.provider("p").model("claude-opus-5-5")).thinking(Thinking::High)).await.answer();
    let signatures: Vec<_> = mock.requests().iter().map(|asked| asked.signatures).collect();
    assert_eq!(signatures, [0, 1, 0, 1, 2]);
}

fn stream(events: &[Value]) -> MockAction {
    let start =
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 70, "output_tokens": 1}}});
    let stop = json!({"type": "message_stop"});
    MockAction::Raw(Answer::Stream([&start].into_iter().chain(events).chain([&stop]).map(event).collect()))
}

fn declined() -> MockAction {
    let details = json!({"type": "refusal", "category": "cyber", "explanation": "It looks like an exploit."});
    let delta = json!({"stop_reason": "refusal", "stop_details": details});
    stream(&[json!({"type": "message_delta", "delta": delta, "usage": {"output_tokens": 900}})])
}

#[tokio::test]
async fn a_classifiers_refusal_is_explained_and_charged() {
    let mock = Mock::start(Wire::Anthropic, |_| declined()).await;
    let played = play(agent(mock.model())).await;
    assert_contains(&played.outcome, &["content_filter", "`cyber`", "It looks like an exploit."]);
    assert_eq!((played.usage.input_tokens, played.usage.output_tokens), (70, 900));
}

#[tokio::test]
async fn after_a_classifiers_refusal_the_fallback_finishes_the_task_but_not_after_another() {
    let spare = Mock::start(Wire::Chat, two_tool_turns).await;
    let mock = Mock::start(Wire::Anthropic, |_| declined()).await;
    let played = play(agent(mock.model()).fallback(spare.model())).await;
    assert_eq!((played.answer(), played.failures()), ("done", vec![ErrorClass::ContentFilter]));

    let mock = Mock::start(Wire::Anthropic, |_| change("a").ending(End::Filtered)).await;
    assert!(!play(agent(mock.model()).fallback(spare.model())).await.outcome.is_complete());
    assert_eq!(spare.requests().len(), 3);
}

#[tokio::test]
async fn the_vendors_fallback_is_asked_for_only_without_a_budget_and_voids_the_declined_calls() {
    let mock = Mock::start(Wire::Anthropic, |_| {
        let block = |index: u32, block| json!({"type": "content_block_start", "index": index, "content_block": block});
        stream(&[
            block(0, json!({"type": "tool_use", "id": "a", "name": "change", "input": {"id": "declined"}})),
            block(1, json!({"type": "fallback", "from": {"model": "one"}, "to": {"model": "two"}})),
            block(2, json!({"type": "text", "text": "done"})),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        ])
    })
    .await;
    let model = with(mock.model(), json!({"refusal_fallback": true}));
    let played = play(agent(model.clone())).await;
    assert_eq!((played.answer(), played.ran.len()), ("done", 0));
    assert_eq!(mock.last().headers["anthropic-beta"], "server-side-fallback-2026-07-01");
    play_on_ample_budget(model).await.answer();
    assert_eq!(sent(&mock, "/fallbacks"), json!(["default", null]));
}

#[tokio::test]
async fn what_a_failed_call_reported_is_charged_on_every_api() {
    for wire in Wire::ALL {
        let mock = Mock::start(wire, |_| change("a").ending(End::Filtered)).await;
        assert_eq!(play(agent(mock.model())).await.usage.total(), 130, "{wire:?}");
    }
}

#[tokio::test]
async fn a_403_or_a_zero_quota_leaves_the_key_to_the_fallback() {
    let cases = [
        (403, "Not in this region", ErrorClass::Auth),
        (429, "Quota exceeded for metric: requests, limit: 0, model: pro. Retry in 4s.", ErrorClass::Billing),
    ];
    for (status, message, class) in cases {
        let mock = Mock::start(Wire::Chat, move |asked| match asked.model.as_str() {
            "pro" => MockAction::Refuse(status, "", message),
            _ => two_tool_turns(asked).into(),
        })
        .await;
        let provider = mock.provider("p");
        let played = play(agent(provider.model("pro")).fallback(provider.model("flash"))).await;
        assert_eq!((played.answer(), played.failures()), ("done", vec![class]));
        assert_contains(play(agent(provider.model("pro"))).await.outcome, &[message, "this model"]);
    }
}

#[tokio::test]
async fn a_provider_that_needs_a_key_and_has_none_says_where_to_set_it() {
    let mock = Mock::start(Wire::Chat, |_| MockAction::Refuse(401, "", "Who are you?")).await;
    mock.need_no_key();
    let provider = Provider::new("local", Wire::Chat.api(), &mock.url).unwrap();
    let outcome = play(agent(provider.model("m"))).await.outcome;
    assert_contains(outcome, &["local/m was refused (auth): `local` needs an API key", "[providers.local]"]);
}
