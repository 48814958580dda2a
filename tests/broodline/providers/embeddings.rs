//! Embedding requests.

use std::time::Duration;

use broodline::ErrorClass;
use broodline::providers::{Api, Provider};
use serde_json::{Value, json};

use super::images::provider;
use crate::support::assert_contains;

fn numbers(count: u8) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

fn vector(text: &Value) -> Vec<f32> {
    vec![text.as_str().unwrap().parse().unwrap(), 0.5]
}

#[tokio::test]
async fn vectors_keep_the_order_of_their_texts_across_batches_and_keys() {
    let (provider, requests) = provider(Api::OpenAiChat, |key, body| {
        let item = |(index, text)| json!({"index": index, "embedding": vector(text)});
        let data: Vec<_> = body["input"].as_array().unwrap().iter().enumerate().rev().map(item).collect();
        if key == "sk-first-key" { (429, Value::Null) } else { (200, json!({"data": data})) }
    })
    .await;
    assert_eq!(provider.embed("small", &[]).await, Ok(Vec::new()));
    let expected: Vec<_> = (0..101_u8).map(|number| vec![number.into(), 0.5]).collect();
    assert_eq!(provider.embed("small", &numbers(101)).await, Ok(expected));
    let last = ("/v1/embeddings".into(), "sk-second-key".into(), json!({"model": "small", "input": ["100"]}));
    assert_eq!(requests.lock()[2..], [last]);
}

#[tokio::test]
async fn gemini_embeds_in_one_batch() {
    let (provider, requests) = provider(Api::Gemini, |_, body| {
        let item = |request: &Value| json!({"values": vector(&request["content"]["parts"][0]["text"])});
        (200, json!({"embeddings": Value::from_iter(body["requests"].as_array().unwrap().iter().map(item))}))
    })
    .await;
    assert_eq!(provider.embed("models/small", &numbers(2)).await, Ok(vec![vec![0.0, 0.5], vec![1.0, 0.5]]));
    let request = |text| json!({"model": "models/small", "content": {"parts": [{"text": text}]}});
    let body = json!({"requests": [request("0"), request("1")]});
    assert_eq!(
        *requests.lock(),
        [("/v1/models/small:batchEmbedContents".into(), "sk-first-key".into(), body)]
    );
}

#[tokio::test]
async fn only_a_fault_of_the_key_tries_the_next_and_no_error_quotes_one() {
    for (status, class, tries) in [(401, ErrorClass::Auth, 2), (400, ErrorClass::BadRequest, 1)] {
        let answer =
            move |key: &str, _: &Value| (status, json!({"error": {"message": format!("no to {key}")}}));
        let (provider, requests) = provider(Api::OpenAiChat, answer).await;
        let error = provider.embed("small", &numbers(1)).await.unwrap_err();
        assert_eq!((error.class, requests.lock().len()), (class, tries));
        assert_contains(error, &["no to [redacted]"]);
    }
}

#[tokio::test]
async fn an_answer_that_does_not_fit_the_texts_is_an_error() {
    let item = |index: u8, vector: &[f32]| json!({"index": index, "embedding": vector});
    let answers = [
        json!([item(0, &[1.0])]),
        json!([item(0, &[1.0]), item(0, &[2.0])]),
        json!([item(0, &[1.0]), item(1, &[1.0, 2.0])]),
        json!([item(0, &[]), item(1, &[])]),
        json!("none"),
    ];
    for data in answers {
        let (provider, _) = provider(Api::OpenAiChat, move |_, _| (200, json!({"data": data}))).await;
        assert_contains(
            provider.embed("small", &numbers(2)).await.unwrap_err(),
            &["one vector for each text"],
        );
    }
    let (provider, _) = provider(Api::Anthropic, |_, _| unreachable!()).await;
    assert_contains(provider.embed("small", &numbers(1)).await.unwrap_err(), &["has no embeddings"]);
}

#[tokio::test]
async fn a_silent_server_times_out() {
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let provider =
        Provider::new("local", Api::OpenAiChat, &format!("http://{}/v1", socket.local_addr().unwrap()));
    let provider = provider.unwrap().idle_timeout(Duration::from_millis(50));
    assert_eq!(provider.embed("small", &numbers(1)).await.unwrap_err().class, ErrorClass::Timeout);
}
