//! The catalogue of models: its conversion, its lookup, and what outranks it.

use broodline::providers::{Api, Catalog, HttpModel, KNOWN, ModelOptions, Provider};
use broodline::store::Memory;
use broodline::{Agent, EventKind, Model, Money, Price, Supervisor, Thinking};
use serde_json::{Value, json};

use super::stage::{agent, play};
use crate::support::model_server::strict::{Mock, MockReply, Wire};

/// It is never called.
fn provider(name: &str) -> Provider {
    Provider::new(name, Api::OpenAiChat, "http://127.0.0.1:1/v1").unwrap()
}

fn options(options: Value) -> ModelOptions {
    serde_json::from_value(options).unwrap()
}

fn entry(provider: &str, input: f64, more: Value) -> Value {
    let mut entry = json!({"litellm_provider": provider, "mode": "chat", "max_input_tokens": 500_000,
        "max_output_tokens": 9_000, "input_cost_per_token": input / 1e6, "output_cost_per_token": 2e-5});
    entry.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    entry
}

fn catalog(table: Value) -> Catalog {
    Catalog::default().updated(&table.to_string(), "9999-01-01").unwrap().0
}

fn input_price(model: &HttpModel) -> Option<f64> {
    model.price().map(|price| price.input.into())
}

#[test]
fn every_known_provider_has_models_with_a_window_or_a_price() {
    let table = include_str!("../../../src/providers/catalog/models.tsv");
    let rows: Vec<Vec<_>> = table.lines().skip(2).map(|line| line.split('\t').collect()).collect();
    for row in &rows {
        let facts = Catalog::default().find(row[1], row[2]);
        assert_eq!(json!(facts.price), serde_json::from_str::<Value>(row[3]).unwrap()["price"], "{row:?}");
    }
    // Hugging Face is a router, and local servers run whatever they are given.
    let hosted =
        KNOWN.iter().filter(|known| !known.base_url.contains("127.0.0.1") && known.name != "huggingface");
    for name in hosted.map(|known| known.name) {
        assert!(rows.iter().any(|row| row[1] == name), "{name}");
    }
}

#[test]
fn the_built_in_catalogue_has_limits_levels_tiers_and_cache_rates() {
    use Thinking::{High, Low, Max, Medium, Minimal, Off, XHigh};
    let haiku = provider("anthropic").model("claude-haiku-5-5");
    let price = haiku.price().unwrap();
    assert_eq!((haiku.context_window(), haiku.max_output_tokens()), (Some(1_000_000), Some(128_000)));
    assert_eq!((price.tiers[0].above, price.tiers[0].input), (100_000, price.input.times(5.0)));
    assert_eq!(
        (price.cache_read, price.cache_write),
        (Some(price.input.times(0.1)), Some(price.input.times(1.25)))
    );
    assert_eq!(provider("vercel").model("anthropic/claude-opus-4.6").context_window(), Some(1_000_000));
    assert_eq!(provider("minimax").model("MiniMax-M3").max_output_tokens(), Some(128_000));

    let cases: [(_, _, Option<&[Thinking]>); 7] = [
        ("anthropic", "claude-opus-5-5", Some(&[Minimal, Low, Medium, High, XHigh, Max])),
        ("anthropic", "claude-sonnet-5-5", Some(&[Off, Minimal, Low, Medium, High, XHigh, Max])),
        ("openrouter", "openai/gpt-6-astra", Some(&[Low, Medium, High, XHigh, Max])),
        ("gemini", "gemini-3.8-flash", Some(&[Low, Medium, High])),
        ("moonshot", "kimi-k3", Some(&[Off, Low, High, Max])),
        ("openai", "gpt-4o", Some(&[])),
        ("openai", "gpt-99", None),
    ];
    for (name, id, levels) in cases {
        assert_eq!(provider(name).model(id).thinking_levels(), levels, "{id}");
    }
}

#[test]
fn a_price_is_the_providers_own_and_only_a_router_borrows_one() {
    let catalog = catalog(json!({
        "claude-saga-9": entry("anthropic", 1.0, json!({})),
        "us.anthropic.claude-saga-9-v1:0": entry("bedrock_converse", 3.0, json!({})),
        "global.anthropic.claude-saga-9-v1:0": entry("bedrock_converse", 2.0, json!({})),
        "bedrock/us-gov-west-1/anthropic.claude-saga-9-v1:0": entry("bedrock", 9.0, json!({})),
        "vertex_ai/claude-saga-9@20990101": entry("vertex_ai-anthropic_models", 4.0, json!({})),
        "groq/acme/Open-7": entry("groq", 5.0, json!({})),
        "together_ai/acme/open-7": entry("together_ai", 6.0, json!({})),
    }));
    let cases = [
        ("anthropic", "claude-saga-9-20990101", Some(1.0)),
        ("bedrock", "global.anthropic.claude-saga-9-v1:0", Some(2.0)),
        ("bedrock", "eu.anthropic.claude-saga-9-v1:0", Some(3.0)),
        ("vertex", "claude-saga-9", Some(4.0)),
        ("groq", "acme/open-7", Some(5.0)),
        ("openrouter", "anthropic/claude-saga-9:online", Some(1.0)),
        ("openrouter", "openai/gpt-4o:online", Some(2.5)),
        ("huggingface", "acme/Open-7:groq", Some(6.0)),
        ("anthropic", "claude-saga-10", None),
        ("cerebras", "open-7", None),
        ("stranger", "claude-saga-9", None),
    ];
    for (name, id, expected) in cases {
        assert_eq!(catalog.find(name, id).price.map(|price| f64::from(price.input)), expected, "{name}/{id}");
    }
}

#[test]
fn tiers_are_read_in_both_of_the_tables_forms_and_entries_that_make_no_sense_are_left_out() {
    let range = |from: u64| json!({"range": [from * 1_000, 0], "input_cost_per_token": (from + 1) as f64 / 1e6, "output_cost_per_token": 0});
    let long = json!({"input_cost_per_token_above_200k_tokens": 2e-6, "output_cost_per_token_above_200k_tokens": 3e-5,
        "input_cost_per_token_above_200k_tokens_priority": 1, "cache_creation_input_token_cost": 0});
    let catalog = catalog(json!({
        "xai/fields": entry("xai", 1.0, long),
        "xai/ranges": entry("xai", 1.0, json!({"tiered_pricing": ([0, 1, 2, 3, 4].map(range))})),
        "xai/negative": entry("xai", -1.0, json!({})),
        "xai/pictures": entry("xai", 1.0, json!({"mode": "image_generation"})),
        "xai/two\nlines": entry("xai", 1.0, json!({})),
        "sample": "text",
    }));
    let tiers = |id| {
        let price = catalog.find("xai", id).price?;
        assert_eq!((price.input, price.cache_write), (Money::from(1.0), None));
        Some(price.tiers.iter().map(|tier| (tier.above, f64::from(tier.input))).collect::<Vec<_>>())
    };
    assert_eq!(tiers("fields"), Some(vec![(200_000, 2.0)]));
    assert_eq!(tiers("ranges"), Some(vec![(1_000, 2.0), (2_000, 3.0), (3_000, 5.0)]));
    assert_eq!((tiers("negative"), tiers("pictures")), (None, None));
    assert_eq!(catalog.to_text().lines().count(), 2 + 3);
}

#[test]
fn a_newer_catalogue_lies_over_the_built_in_one_and_an_older_one_is_ignored() {
    let table = |id: &str| json!({id: entry("openai", 77.0, json!({}))}).to_string();
    let first = Catalog::default().updated(&table("gpt-5.2"), "9998-01-01").unwrap().0;
    let second = Catalog::from_text(first.updated(&table("new"), "9999-01-01").unwrap().0.to_text());
    let price = |catalog: &Catalog, id| input_price(&provider("openai").catalog(catalog.clone()).model(id));
    assert_eq!(
        (second.date(), price(&second, "gpt-5.2"), price(&second, "new")),
        ("9999-01-01", Some(77.0), Some(77.0))
    );
    assert!(price(&second, "gpt-4o").is_some());

    let built_in = Catalog::default();
    for text in [&first.to_text().replace("9998", "2020"), "", "not a catalogue"] {
        let ignored = Catalog::from_text(text);
        assert_eq!(
            (ignored.date(), price(&ignored, "gpt-5.2")),
            (built_in.date(), price(&built_in, "gpt-5.2"))
        );
    }
}

#[test]
fn options_outrank_the_catalogue_and_can_name_the_model_behind_a_deployment() {
    let own = json!({"context_window": 9, "max_output_tokens": 8, "price": {"input": 4, "output": 7}});
    let model = provider("anthropic").model("claude-haiku-5-5").options(options(own));
    let mut price = Price::new(4.0, 7.0);
    price.cache_write = Some(5.0.into());
    assert_eq!(
        (model.context_window(), model.max_output_tokens(), model.price()),
        (Some(9), Some(8), Some(price))
    );

    let for_an_hour = model.options(options(json!({"cache_ttl": "1h"})));
    assert_eq!(for_an_hour.price().unwrap().ceiling(1), Price::new(8.0, 7.0));

    let deployment = provider("openai").model("team-a").options(options(json!({"base_model": "gpt-5.2"})));
    let original = provider("openai").model("gpt-5.2");
    assert_eq!((deployment.id(), deployment.context_window()), ("team-a", Some(272_000)));
    assert_eq!((deployment.price(), original.price().is_some()), (original.price(), true));
}

#[test]
fn a_model_that_runs_on_this_machine_is_free() {
    let remote = Provider::new("vllm", Api::OpenAiChat, "https://models.example.com/v1").unwrap();
    let models =
        [provider("vllm").model("qwen3"), provider("vllm").model("claude-sonnet-5"), remote.model("qwen3")];
    assert_eq!(models.each_ref().map(input_price), [Some(0.0), None, None]);
}

/// Whether a task of about this many tokens sets off a compaction.
async fn is_compacted(model: HttpModel, tokens: usize) -> bool {
    let supervisor =
        Supervisor::builder(Memory::new()).agent("main", Agent::new(model)).start().await.unwrap();
    let root = supervisor.spawn("main", "ab ".repeat(tokens)).await.unwrap();
    root.wait().await.unwrap();
    root.log().await.unwrap().iter().any(|event| matches!(event.kind, EventKind::CompactionStart { .. }))
}

#[tokio::test]
async fn a_history_is_compacted_before_it_reaches_a_dearer_tier_unless_the_user_sets_the_window() {
    let mock = Mock::start(Wire::Anthropic, |_| MockReply::text("done")).await;
    let haiku = mock.provider("anthropic").model("claude-haiku-5-5");
    assert!(!is_compacted(haiku.clone(), 70_000).await);
    assert!(is_compacted(haiku.clone(), 90_000).await);
    assert!(!is_compacted(haiku.options(options(json!({"context_window": 1_000_000}))), 90_000).await);
}

#[tokio::test]
async fn an_unknown_window_is_taken_from_the_servers_listing_once_a_prompt_is_long() {
    let mock = Mock::start(Wire::Chat, |_| MockReply::text("done")).await;
    let model = mock.model();
    play(agent(model.clone())).await.answer();
    assert_eq!(model.context_window(), None);
    assert!(is_compacted(model.clone(), 13_000).await);
    assert_eq!(model.context_window(), Some(4_000));
}
