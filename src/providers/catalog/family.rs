//! Infers from a model's id how its requests must be written. The rules match on family and version, so an unknown newer
//! model is treated as the newest known one. Limits and prices are in the catalogue.

use super::known::Known;
use super::name::{plain_name, version};
use crate::providers::api::Api;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Family {
    pub(crate) maker: Option<Maker>,
    pub(crate) thinking_support: ThinkingSupport,
    /// Whether, on Chat Completions, the model accepts tools only with reasoning off.
    pub(crate) reasons_without_tools: bool,
    pub(crate) charges_for_cache_writes: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum ThinkingSupport {
    #[default]
    Unknown,
    Never,
    /// The model takes a token budget for thinking.
    ByBudget,
    ByLevel,
}

/// A line of models that only their maker's servers, the clouds and routers serve.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Maker {
    Claude,
    Gemini,
    Gpt,
}

impl Maker {
    pub(crate) fn of(id: &str) -> Option<Self> {
        let name = plain_name(id);
        match name.split('-').next()? {
            "claude" => Some(Self::Claude),
            "gemini" => Some(Self::Gemini),
            "gpt" | "o1" | "o3" | "o4" if !name.starts_with("gpt-oss") => Some(Self::Gpt),
            _ => None,
        }
    }
}

impl Family {
    pub(crate) fn of(id: &str) -> Self {
        let Some(maker) = Maker::of(id) else { return Self::default() };
        let name = plain_name(id);
        // An id without a version, such as `gemini-pro-latest`, is the newest.
        let version = version(&name).unwrap_or((u32::MAX, 0));
        let is_gpt = name.starts_with("gpt");
        let thinking_support = match maker {
            Maker::Claude if version < (3, 7) => ThinkingSupport::Never,
            Maker::Claude if version < (4, 6) => ThinkingSupport::ByBudget,
            Maker::Gemini if version < (2, 5) => ThinkingSupport::Never,
            Maker::Gemini if version < (3, 0) => ThinkingSupport::ByBudget,
            Maker::Gpt if is_gpt && version < (5, 0) => ThinkingSupport::Never,
            Maker::Gpt if name.contains("chat") => ThinkingSupport::Unknown,
            _ => ThinkingSupport::ByLevel,
        };
        Self {
            maker: Some(maker),
            thinking_support,
            reasons_without_tools: is_gpt
                && version >= (5, 4)
                && thinking_support == ThinkingSupport::ByLevel,
            charges_for_cache_writes: maker == Maker::Claude || (is_gpt && version >= (5, 6)),
        }
    }
}

/// Returns the id as its vendor spells it.
pub(crate) fn normalize_id(provider: &str, api: Api, id: &str) -> String {
    let id = id.trim();
    match Known::find(provider).map_or("", |known| known.name) {
        "anthropic" => id.to_lowercase().replace('.', "-"),
        "gemini" => id.to_lowercase().trim_start_matches("models/").into(),
        _ if api == Api::Gemini => id.trim_start_matches("models/").into(),
        _ => id.into(),
    }
}
