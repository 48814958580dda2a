//! Image generation models.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, Uri};
use broodline::providers::{Api, ModelOptions, Provider};
use broodline::{Agent, ErrorClass, Model, Price};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::stage::play;
use crate::support::assert_contains;

/// The path, the key and the body of each request.
pub(super) type Requests = Arc<Mutex<Vec<(String, String, Value)>>>;

/// A provider whose server answers in one piece, by the key and the body.
pub(super) async fn provider(
    api: Api,
    answer: impl Fn(&str, &Value) -> (u16, Value) + Clone + Send + Sync + 'static,
) -> (Provider, Requests) {
    let (requests, socket) =
        (Requests::default(), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (url, seen) = (format!("http://{}/v1", socket.local_addr().unwrap()), Arc::clone(&requests));
    let serve = async move |uri: Uri, headers: HeaderMap, body: String| {
        let name = if api == Api::Gemini { "x-goog-api-key" } else { "authorization" };
        let key = headers.get(name).map_or("", |key| key.to_str().unwrap().trim_start_matches("Bearer "));
        let body = serde_json::from_str(&body).unwrap();
        let (status, answer) = answer(key, &body);
        seen.lock().push((uri.to_string(), key.into(), body));
        (StatusCode::from_u16(status).unwrap(), answer.to_string())
    };
    tokio::spawn(axum::serve(socket, axum::Router::new().fallback(serve)).into_future());
    (Provider::new("local", api, &url).unwrap().keys(["sk-first-key", "sk-second-key"]), requests)
}

fn options(json: Value) -> ModelOptions {
    serde_json::from_value(json).unwrap()
}

#[tokio::test]
async fn openai_draws_with_the_next_key_and_its_usage_is_counted() {
    let (provider, requests) = provider(Api::OpenAiResponses, |key, _| match key {
        "sk-first-key" => (429, json!({"error": {"code": "insufficient_quota"}})),
        _ => (
            200,
            json!({"data": [{"b64_json": "R0lGODlh"}], "usage": {"input_tokens": 9, "output_tokens": 272}}),
        ),
    })
    .await;
    let provider =
        provider.options(options(json!({"params": {"top_p": 1}, "price": {"input": 1, "output": 2}})));
    assert_eq!(provider.image_model("gpt-image-1", None).price(), Some(Price::new(1.0, 2.0)));
    let own =
        options(json!({"params": {"quality": "low", "prompt": "no"}, "price": {"input": 5, "output": 40}}));
    let model = provider.image_model("gpt-image-1", Some("1536X1024")).options(own);
    assert_eq!((model.name(), model.price()), ("local/gpt-image-1", Some(Price::new(5.0, 40.0))));

    let played = play(Agent::new(model)).await;
    assert_eq!(
        (played.answer(), played.usage.input_tokens, played.usage.output_tokens),
        ("R0lGODlh", 9, 272)
    );
    assert_eq!(played.failures(), [ErrorClass::Billing]);
    let body = json!({"model": "gpt-image-1", "prompt": "task", "size": "1536x1024", "quality": "low"});
    assert_eq!(requests.lock()[1], ("/v1/images/generations".into(), "sk-second-key".into(), body));
}

#[tokio::test]
async fn other_models_are_asked_for_base64_which_is_not_counted_as_text() {
    let (provider, requests) =
        provider(Api::OpenAiChat, |_, _| (200, json!({"data": [{"b64_json": "A".repeat(2_000_000)}]}))).await;
    let played = play(Agent::new(provider.image_model("dall-e-3", None))).await;
    assert_eq!((played.answer().len(), played.usage.output_tokens), (2_000_000, 1_600));
    assert_eq!(
        requests.lock()[0].2,
        json!({"model": "dall-e-3", "prompt": "task", "response_format": "b64_json"})
    );
}

#[tokio::test]
async fn gemini_gives_its_final_image_in_the_nearest_shape() {
    let (provider, requests) = provider(Api::Gemini, |_, _| {
        let image = |data| json!({"mimeType": "image/png", "data": data});
        let parts = json!([{"inlineData": image("draft"), "thought": true}, {"text": "Here."}, {"inlineData": image("final")}]);
        let usage = json!({"promptTokenCount": 4, "candidatesTokenCount": 1_290, "thoughtsTokenCount": 10});
        (200, json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}], "usageMetadata": usage}))
    })
    .await;
    let sizes = [
        ("1792x1024", json!({"aspectRatio": "16:9"})),
        ("4:5", json!({"aspectRatio": "4:5"})),
        ("2k", json!({"imageSize": "2K"})),
    ];
    for (size, config) in sizes {
        let played = play(Agent::new(provider.image_model("models/painter", Some(size)))).await;
        assert_eq!(
            (played.answer(), played.usage.input_tokens, played.usage.output_tokens),
            ("final", 4, 1_300)
        );
        let body = json!({
            "contents": [{"role": "user", "parts": [{"text": "task"}]}],
            "generationConfig": {"responseModalities": ["TEXT", "IMAGE"], "imageConfig": config},
        });
        let expected = ("/v1/models/painter:generateContent".into(), "sk-first-key".into(), body);
        assert_eq!(requests.lock().pop(), Some(expected));
    }
}

#[tokio::test]
async fn an_answer_without_an_image_is_a_failure_that_is_not_paid_for_twice() {
    let ended = |reason| json!({"candidates": [{"content": {"parts": [{"text": "Of what?"}]}, "finishReason": reason}]});
    let cases = [
        (Api::Gemini, 200, ended("STOP"), ErrorClass::BadRequest, "Of what?"),
        (Api::Gemini, 200, ended("NO_IMAGE"), ErrorClass::BadRequest, "drew no image"),
        (Api::Gemini, 200, ended("IMAGE_SAFETY"), ErrorClass::ContentFilter, "IMAGE_SAFETY"),
        (
            Api::Gemini,
            200,
            json!({"promptFeedback": {"blockReason": "OTHER"}}),
            ErrorClass::ContentFilter,
            "OTHER",
        ),
        (
            Api::OpenAiChat,
            200,
            json!({"data": [{"url": "link"}]}),
            ErrorClass::BadRequest,
            "no image in base64",
        ),
        (
            Api::OpenAiChat,
            400,
            json!({"error": {"code": "moderation_blocked"}}),
            ErrorClass::ContentFilter,
            "moderation",
        ),
        (Api::Anthropic, 200, Value::Null, ErrorClass::BadRequest, "draws no images"),
    ];
    for (api, status, answer, class, words) in cases {
        let (provider, requests) = provider(api, move |_, _| (status, answer.clone())).await;
        let played = play(Agent::new(provider.image_model("painter", None))).await;
        assert_eq!(
            (played.failures(), requests.lock().len()),
            (vec![class], usize::from(api != Api::Anthropic))
        );
        assert_contains(&played.outcome, &[words]);
    }
}
