//! Infers a model's limits from its id. The rules match on family and version, so an unknown newer model gets the
//! settings of the newest known one.

use super::known::Known;
use super::name::plain_name;
use crate::providers::api::Api;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Family {
    pub(crate) maker: Option<Maker>,
    pub(crate) context_window: Option<u64>,
    pub(crate) max_output_tokens: Option<u64>,
    pub(crate) thinking_support: ThinkingSupport,
    /// Whether, on Chat Completions, the model accepts tools only with reasoning off.
    pub(crate) reasons_without_tools: bool,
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
        let maker = Maker::of(id);
        let id = &*plain_name(id);
        let family = |window, output, thinking_support| Self {
            maker,
            context_window: Some(window),
            max_output_tokens: Some(output),
            thinking_support,
            reasons_without_tools: false,
        };
        let is_small = id.contains("mini") || id.contains("nano");
        match (id.split('-').next().unwrap_or_default(), version(id)) {
            ("claude", version) if version < (3, 7) => family(200_000, 4_096, ThinkingSupport::Never),
            ("claude", (4, 0 | 1)) if id.contains("opus") => {
                family(200_000, 32_000, ThinkingSupport::ByBudget)
            }
            ("claude", version) if version < (4, 6) => family(200_000, 64_000, ThinkingSupport::ByBudget),
            ("claude", _) => family(1_000_000, 128_000, ThinkingSupport::ByLevel),
            ("gemini", version) if version < (2, 5) => family(1_048_576, 8_192, ThinkingSupport::Never),
            ("gemini", (2, _)) => family(1_048_576, 65_536, ThinkingSupport::ByBudget),
            ("gemini", _) => family(1_048_576, 65_536, ThinkingSupport::ByLevel),
            ("gpt", _) if id.starts_with("gpt-oss") => Self::default(),
            ("gpt", (4, 1)) => family(1_047_576, 32_768, ThinkingSupport::Never),
            ("gpt", _) if id.starts_with("gpt-4o") => family(128_000, 16_384, ThinkingSupport::Never),
            // One host writes 3.5 as 35.
            ("gpt", (..=4 | 35, _)) => {
                Self { context_window: None, ..family(0, 4_096, ThinkingSupport::Never) }
            }
            ("gpt", _) if id.contains("chat") => family(128_000, 16_384, ThinkingSupport::Unknown),
            ("gpt", version) if version < (5, 4) => family(272_000, 128_000, ThinkingSupport::ByLevel),
            ("gpt", _) => {
                let window = if is_small { 272_000 } else { 922_000 };
                Self { reasons_without_tools: true, ..family(window, 128_000, ThinkingSupport::ByLevel) }
            }
            ("o1" | "o3" | "o4", _) => family(200_000, 100_000, ThinkingSupport::ByLevel),
            ("deepseek", _) if matches!(id, "deepseek-chat" | "deepseek-reasoner") => {
                family(131_072, 8_192, ThinkingSupport::Unknown)
            }
            // Without the `v`, the number is a size.
            ("deepseek", (4.., _)) if id.starts_with("deepseek-v") => {
                family(1_000_000, 393_216, ThinkingSupport::Unknown)
            }
            _ => Self::default(),
        }
    }
}

/// Parses the version, such as 4.6 in `claude-opus-4-6-20260205`. An id without one, such as `gemini-pro-latest`,
/// counts as the newest.
fn version(id: &str) -> (u32, u32) {
    let mut parts = id.split(['-', '.']).skip_while(|part| !part.contains(|c: char| c.is_ascii_digit()));
    let major = parts.next().and_then(|part| part.trim_matches(char::is_alphabetic).parse().ok());
    let minor = parts.next().filter(|part| part.len() <= 2).and_then(|part| part.parse().ok());
    (major.unwrap_or(u32::MAX), minor.unwrap_or(0))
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
