//! Converts LiteLLM's table of models. Both the catalogue that is built in and a refreshed one are made here.

use std::collections::BTreeMap;

use serde_json::Value;

use super::facts::ModelFacts;
use super::family::{Family, Maker, ThinkingSupport};
use crate::providers::json::{items, per_million, text};
use crate::{Price, Thinking, Tier, Tiers};

/// LiteLLM's name for each provider, and ours. Where two have a model of one id, the earlier wins.
const PROVIDERS: [(&str, &str); 26] = [
    ("anthropic", "anthropic"),
    ("azure", "azure"),
    ("azure_ai", "azure"),
    // Only these rows have the regional price, which is what an id without `global.` is charged.
    ("bedrock_mantle", "bedrock"),
    ("bedrock_converse", "bedrock"),
    ("bedrock", "bedrock"),
    ("cerebras", "cerebras"),
    ("dashscope", "qwen"),
    ("deepinfra", "deepinfra"),
    ("deepseek", "deepseek"),
    ("fireworks_ai", "fireworks"),
    ("gemini", "gemini"),
    ("groq", "groq"),
    ("huggingface", "huggingface"),
    ("minimax", "minimax"),
    ("mistral", "mistral"),
    ("moonshot", "moonshot"),
    ("nvidia_nim", "nvidia"),
    ("openai", "openai"),
    ("openrouter", "openrouter"),
    ("sambanova", "sambanova"),
    ("together_ai", "together"),
    ("vercel_ai_gateway", "vercel"),
    ("vertex_ai", "vertex"),
    ("xai", "xai"),
    ("zai", "zai"),
];
/// For some GPT models the table gives one of these totals, which include the room for a reply.
const GPT_TOTAL_WINDOWS: [u64; 2] = [400_000, 1_050_000];

/// Returns each chat model of a known provider, by provider and id. An entry that makes no sense is left out.
pub(super) fn convert(table: &BTreeMap<String, Value>) -> BTreeMap<(&'static str, String), ModelFacts> {
    let mut entries: Vec<_> =
        table.iter().filter_map(|(key, entry)| Some((place(key, entry)?, entry))).collect();
    entries.sort_by_key(|((rank, ..), _)| *rank);
    let mut models = BTreeMap::new();
    for ((_, provider, id), entry) in entries {
        let facts = facts(id, entry);
        if facts != ModelFacts::default() {
            models.entry((provider, id.to_owned())).or_insert(facts);
        }
    }
    models
}

/// Whether an entry is damaged, as opposed to being about a provider or a kind of model that is of no use here.
pub(super) fn is_malformed(key: &str, entry: &Value) -> bool {
    if !entry["litellm_provider"].is_string() {
        // The table also holds aliases and rules, which have neither a provider nor a mode.
        return !entry.is_object() || !entry["litellm_provider"].is_null() || !entry["mode"].is_null();
    }
    let is_bad_count =
        |field: &str| !entry[field].is_null() && entry[field].as_f64().is_none_or(|count| count < 0.0);
    let is_bad_rate = |field: &str| !entry[field].is_null() && per_million(&entry[field]).is_none();
    let has_bad_number = ["max_input_tokens", "max_output_tokens"].into_iter().any(is_bad_count)
        || ["input_cost_per_token", "output_cost_per_token"].into_iter().any(is_bad_rate);
    let has_bad_mode = !entry["mode"].is_null() && !entry["mode"].is_string();
    has_bad_mode || (has_bad_number && place(key, entry).is_some())
}

/// Returns an entry's rank among those of the same id, its provider and its id.
fn place<'a>(key: &'a str, entry: &Value) -> Option<((usize, bool), &'static str, &'a str)> {
    // Vertex has a name for each vendor, such as `vertex_ai-anthropic_models`.
    let theirs = text(&entry["litellm_provider"]).split('-').next()?;
    let rank = PROVIDERS.iter().position(|(name, _)| *name == theirs)?;
    let ours = PROVIDERS[rank].1;
    let prefixed = [theirs, ours].into_iter().find_map(|name| key.strip_prefix(name)?.strip_prefix('/'));
    let id = prefixed.unwrap_or(key);
    let is_chat = matches!(text(&entry["mode"]), "chat" | "responses");
    // These are the prices of one region, of a commitment or of fine-tuned models, and no request names them.
    let is_price_only = id.starts_with("ft:") || (matches!(ours, "azure" | "bedrock") && id.contains('/'));
    let is_one_word = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_graphic());
    (is_chat && is_one_word && !is_price_only).then_some(((rank, prefixed.is_none()), ours, id))
}

fn facts(id: &str, entry: &Value) -> ModelFacts {
    let window = tokens(&entry["max_input_tokens"]);
    // Where the limit on a reply is unknown, the table repeats the window.
    let output =
        tokens(&entry["max_output_tokens"]).filter(|output| window.is_none_or(|window| *output < window));
    let is_total = |window: u64| Maker::of(id) == Some(Maker::Gpt) && GPT_TOTAL_WINDOWS.contains(&window);
    ModelFacts {
        context_window: window.map(|window| window - output.filter(|_| is_total(window)).unwrap_or(0)),
        max_output_tokens: output,
        thinking_levels: thinking_levels(id, entry),
        price: price(entry),
    }
}

fn tokens(count: &Value) -> Option<u64> {
    count.as_f64().filter(|count| *count >= 1.0).map(|count| count as u64)
}

/// A level that is listed wrongly costs one refused request, but one that is left out wrongly is never asked for. So a
/// model has every level that the table does not speak against.
fn thinking_levels(id: &str, entry: &Value) -> Option<Vec<Thinking>> {
    let flag = |level: &str| entry[format!("supports_{level}_reasoning_effort")].as_bool();
    let family = Family::of(id);
    let must_think = flag("none") == Some(false)
        || (entry["thinking_always_on"] == true && entry["supports_between_tools_thinking"] != true);

    let names = items(&entry["reasoning_effort_levels"]).iter().map(text);
    let mut listed: Vec<Thinking> =
        names.filter_map(|name| name.replace("none", "off").parse().ok()).collect();
    if !listed.is_empty() {
        // Open models have a switch for thinking beside its levels.
        listed.extend((family.maker.is_none() && !must_think).then_some(Thinking::Off));
        listed.sort();
        listed.dedup();
        return Some(listed);
    }

    let maker = family.maker?;
    if !must_think
        && ["none", "minimal", "low", "xhigh", "max"].into_iter().all(|level| flag(level).is_none())
    {
        return None;
    }
    let takes_budget = family.thinking_support == ThinkingSupport::ByBudget;
    let has_minimal = flag("minimal") != Some(false);
    let has_xhigh = takes_budget || flag("xhigh") == Some(true);
    let levels = [
        // Gemini has no level below `minimal`, which is what it is sent for `off`.
        (Thinking::Off, !must_think && (maker != Maker::Gemini || has_minimal)),
        (Thinking::Minimal, has_minimal),
        (Thinking::Low, flag("low") != Some(false)),
        (Thinking::Medium, true),
        (Thinking::High, true),
        (Thinking::XHigh, has_xhigh),
        (Thinking::Max, flag("max").unwrap_or(has_xhigh)),
    ];
    Some(levels.into_iter().filter_map(|(level, is_accepted)| is_accepted.then_some(level)).collect())
}

/// Tiers come either as a list of ranges, or as fields such as `input_cost_per_token_above_200k_tokens`.
fn price(entry: &Value) -> Option<Price> {
    let ranges = items(&entry["tiered_pricing"]).iter();
    let ranges = ranges.map(|range| rates(range, "", tokens(&range["range"][0]).unwrap_or(0)));
    let mut tiers = ranges.collect::<Option<Vec<_>>>()?;
    if tiers.is_empty() {
        tiers.push(rates(entry, "", 0)?);
        for field in entry.as_object()?.keys() {
            if let Some(suffix) = field.strip_prefix("input_cost_per_token")
                && let Some(thousands) =
                    suffix.strip_prefix("_above_").and_then(|it| it.strip_suffix("k_tokens"))
                && let Ok(thousands) = thousands.parse::<u32>()
            {
                tiers.push(rates(entry, suffix, u64::from(thousands) * 1_000)?);
            }
        }
    }
    tiers.sort_by_key(|tier| tier.above);
    let base = tiers.remove(0);
    // Tiers that do not fit are merged at the highest one's prices.
    while tiers.len() > Tiers::MAX {
        tiers[Tiers::MAX - 1].above = tiers.remove(Tiers::MAX - 1).above;
    }
    let mut price = Price::default();
    (price.input, price.output) = (base.input, base.output);
    (price.cache_read, price.cache_write) = (base.cache_read, base.cache_write);
    price.tiers = tiers.try_into().ok()?;
    Some(price)
}

fn rates(entry: &Value, suffix: &str, above: u64) -> Option<Tier> {
    let rate = |field: &str| per_million(&entry[format!("{field}{suffix}")]);
    // The table has a zero where a provider makes no special charge.
    let cache_rate = |field: &str| rate(field).filter(|rate| rate.as_billionths() > 0);
    let mut tier = Tier::default();
    tier.above = above;
    tier.input = rate("input_cost_per_token")?;
    // Usage does not count reasoning apart, so all output has the higher of the two prices.
    tier.output =
        rate("output_cost_per_token")?.max(rate("output_cost_per_reasoning_token").unwrap_or_default());
    tier.cache_read = cache_rate("cache_read_input_token_cost");
    tier.cache_write = cache_rate("cache_creation_input_token_cost");
    Some(tier)
}
