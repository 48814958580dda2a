//! Finds a model in the catalogue, and fills in what its own row lacks from the rows of the same or a similar model.

use std::cmp::Reverse;

use super::facts::ModelFacts;
use super::family::Maker;
use super::name::{plain_name, version};
use super::table::{Catalog, Row};

/// The providers that make models, each with the first word of its models' names.
const MAKERS: [(&str, &str); 11] = [
    ("claude", "anthropic"),
    ("deepseek", "deepseek"),
    ("gemini", "gemini"),
    ("glm", "zai"),
    ("gpt", "openai"),
    ("grok", "xai"),
    ("kimi", "moonshot"),
    ("minimax", "minimax"),
    ("o1", "openai"),
    ("o3", "openai"),
    ("o4", "openai"),
];
/// The providers that resell others' models at about their list prices, and change their range daily.
const ROUTERS: [&str; 3] = ["huggingface", "openrouter", "vercel"];
/// An open model with a window up to this is old, and its name is shared by smaller ones that people run themselves.
const OLD_WINDOW: u64 = 128_000;

/// The result of a lookup.
#[derive(Clone, Debug, Default)]
pub(crate) struct Found {
    pub(crate) facts: ModelFacts,
    /// Whether the provider's own row gave the window. Otherwise its server knows better.
    pub(crate) has_own_window: bool,
}

pub(crate) fn is_router(provider: &str) -> bool {
    ROUTERS.contains(&provider)
}

impl Catalog {
    /// What is known about the model with this id at the [known](crate::providers::KNOWN) provider of this name.
    ///
    /// An id may have a cloud's prefix, a date or a router's suffix. Limits may come from the same model elsewhere or
    /// from its nearest relative. A price never does, except at a router.
    pub fn find(&self, provider: &str, id: &str) -> ModelFacts {
        self.look_up(provider, id).facts
    }

    pub(crate) fn look_up(&self, provider: &str, id: &str) -> Found {
        let name = plain_name(id);
        let same = self.rows(&format!("{name}\t"));
        let bare_id = id.rsplit('/').next().and_then(|id| id.split(':').next()).unwrap_or(id);
        let at = |host: &str| {
            let hosted = || same.iter().copied().filter(|row| row.provider == host);
            let exact =
                [id, bare_id].into_iter().find_map(|id| hosted().find(|row| row.id.eq_ignore_ascii_case(id)));
            exact.and_then(Row::facts).or_else(|| priciest(hosted()))
        };
        let mut facts = at(provider).unwrap_or_default();
        let has_own_window = facts.context_window.is_some();
        let first_word = name.split('-').next().unwrap_or_default();
        let maker = MAKERS.iter().find(|(word, _)| *word == first_word && !name.starts_with("gpt-oss"));
        let maker = maker.map(|(_, maker)| *maker);
        let original = maker.and_then(at).unwrap_or_default();
        if is_router(provider) {
            facts.price = facts.price.or(original.price).or_else(|| priciest(same.iter().copied())?.price);
        }

        let is_closed = Maker::of(id).is_some();
        if is_closed {
            // The maker's own row is the best kept.
            facts.thinking_levels = original.thinking_levels.clone().or(facts.thinking_levels);
            if is_router(provider) {
                facts.context_window = original.context_window.or(facts.context_window);
                facts.max_output_tokens = original.max_output_tokens.or(facts.max_output_tokens);
            }
        }
        // A tag, as in `deepseek-v4:8b`, names a size.
        let is_whole = !id.contains(':') && original.context_window.is_some_and(|window| window > OLD_WINDOW);
        if is_closed || is_whole || is_router(provider) {
            facts.fill_limits(|| Some(original));
        }
        if let Some(maker) = maker.filter(|maker| is_closed || *maker == provider) {
            facts.fill_limits(|| self.nearest_relative(maker, first_word, &name));
        }
        if is_closed {
            let elsewhere = same.iter().filter_map(|row| row.facts()).filter(ModelFacts::has_limits);
            facts.fill_limits(|| elsewhere.min_by_key(|other| other.context_window));
        }
        Found { facts, has_own_window }
    }

    /// The maker's newest model that is no newer than this one, from the same line if there is one.
    fn nearest_relative(&self, maker: &str, first_word: &str, name: &str) -> Option<ModelFacts> {
        let own_words: Vec<_> = words(name).collect();
        let mut rows = self.rows(&format!("{first_word}-"));
        let newest = version(name).unwrap_or((u32::MAX, 0));
        rows.retain(|row| row.provider == maker && version(row.name).is_some_and(|other| other <= newest));
        rows.sort_by_cached_key(|row| {
            let shared = words(row.name).filter(|word| own_words.contains(word)).count();
            (Reverse(shared), Reverse(version(row.name)), words(row.name).count())
        });
        rows.into_iter().filter_map(Row::facts).find(ModelFacts::has_limits)
    }
}

impl ModelFacts {
    fn has_limits(&self) -> bool {
        self.context_window.is_some() && self.max_output_tokens.is_some()
    }

    fn fill_limits(&mut self, other: impl FnOnce() -> Option<Self>) {
        if !self.has_limits()
            && let Some(other) = other()
        {
            self.context_window = self.context_window.or(other.context_window);
            self.max_output_tokens = self.max_output_tokens.or(other.max_output_tokens);
        }
    }
}

/// Of rows that might each be the model, the dearest is the one that keeps a cost limit.
fn priciest<'a>(rows: impl Iterator<Item = Row<'a>>) -> Option<ModelFacts> {
    rows.filter_map(Row::facts).max_by_key(|facts| facts.price.map(|price| price.input + price.output))
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split('-').filter(|part| part.chars().all(char::is_alphabetic))
}
