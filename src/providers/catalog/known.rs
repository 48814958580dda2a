//! The providers that are known by name, and how each differs from the standard API.

use reqwest::Url;

use crate::Key;
use crate::providers::api::Api;
use crate::providers::cloud::Cloud;
use crate::providers::environment::variable;

const OLLAMA_PORT: u16 = 11434;

/// A provider that needs no configuration.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[doc(alias = "preset")]
pub struct Known {
    /// The part of a model's name before the first `/`.
    pub name: &'static str,
    /// The provider's wire format.
    pub api: Api,
    /// The provider's base URL. That of a cloud is a pattern, which the environment fills in.
    pub base_url: &'static str,
    /// The environment variable that holds its key. A local server has none, and nor has Vertex.
    pub key_variable: Option<&'static str>,
    pub(crate) cloud: Option<Cloud>,
    pub(crate) quirks: Quirks,
}

/// The ways in which a Chat Completions server differs from the rest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quirks {
    pub(crate) thinking: ThinkingField,
    /// It is OpenAI itself or Azure, which takes `prompt_cache_key` and refuses `max_tokens`.
    pub(crate) is_openai: bool,
    /// It refuses an assistant message that has no `reasoning_content`.
    pub(crate) needs_reasoning: bool,
    /// It refuses `stream_options`, and a user's message straight after a tool's.
    pub(crate) is_strict: bool,
    /// It forwards Anthropic's `cache_control` markers.
    pub(crate) takes_cache_marks: bool,
}

/// The request field that sets the thinking level.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ThinkingField {
    /// `reasoning_effort`
    Effort,
    /// `reasoning: {effort}`
    NestedEffort,
    /// `thinking: {type}`
    Type,
    /// `thinking: {type}` and `reasoning_effort`
    TypeAndEffort,
    /// `enable_thinking`
    Flag,
    /// `chat_template_kwargs: {enable_thinking}`
    TemplateFlag,
}

pub(crate) const NO_QUIRKS: Quirks = with_thinking_field(ThinkingField::Effort);

const fn with_thinking_field(thinking: ThinkingField) -> Quirks {
    Quirks { thinking, is_openai: false, needs_reasoning: false, is_strict: false, takes_cache_marks: false }
}

const fn row(
    name: &'static str,
    api: Api,
    base_url: &'static str,
    key_variable: &'static str,
    quirks: Quirks,
) -> Known {
    Known {
        name,
        api,
        base_url,
        key_variable: if key_variable.is_empty() { None } else { Some(key_variable) },
        cloud: None,
        quirks,
    }
}

const fn on(cloud: Cloud, row: Known) -> Known {
    Known { cloud: Some(cloud), ..row }
}

/// The providers that are known by name.
#[rustfmt::skip]
pub const KNOWN: &[Known] = {
    use Api::{Anthropic, BedrockConverse, Gemini, Ollama, OpenAiChat as Chat, OpenAiResponses as Responses};
    use ThinkingField::{Flag, NestedEffort, TemplateFlag, Type, TypeAndEffort};
    &[
        row("anthropic", Anthropic, "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", NO_QUIRKS),
        on(Cloud::Azure, row("azure", Responses, "https://<resource>.openai.azure.com/openai/v1", "AZURE_OPENAI_API_KEY", Quirks { is_openai: true, ..NO_QUIRKS })),
        on(Cloud::Bedrock, row("bedrock", BedrockConverse, "https://bedrock-runtime.<region>.amazonaws.com", "AWS_BEARER_TOKEN_BEDROCK", NO_QUIRKS)),
        row("cerebras", Chat, "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", NO_QUIRKS),
        row("deepinfra", Chat, "https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY", NO_QUIRKS),
        row("deepseek", Chat, "https://api.deepseek.com", "DEEPSEEK_API_KEY", Quirks { needs_reasoning: true, ..with_thinking_field(TypeAndEffort) }),
        row("fireworks", Chat, "https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY", NO_QUIRKS),
        row("gemini", Gemini, "https://generativelanguage.googleapis.com/v1beta", "GEMINI_API_KEY", NO_QUIRKS),
        row("groq", Chat, "https://api.groq.com/openai/v1", "GROQ_API_KEY", NO_QUIRKS),
        row("huggingface", Chat, "https://router.huggingface.co/v1", "HF_TOKEN", NO_QUIRKS),
        row("llama.cpp", Chat, "http://127.0.0.1:8080/v1", "", with_thinking_field(TemplateFlag)),
        row("lmstudio", Chat, "http://127.0.0.1:1234/v1", "", NO_QUIRKS),
        row("minimax", Anthropic, "https://api.minimax.io/anthropic/v1", "MINIMAX_API_KEY", NO_QUIRKS),
        row("mistral", Chat, "https://api.mistral.ai/v1", "MISTRAL_API_KEY", Quirks { is_strict: true, ..NO_QUIRKS }),
        row("moonshot", Chat, "https://api.moonshot.ai/v1", "MOONSHOT_API_KEY", Quirks { needs_reasoning: true, ..with_thinking_field(Type) }),
        row("nvidia", Chat, "https://integrate.api.nvidia.com/v1", "NVIDIA_NIM_API_KEY", NO_QUIRKS),
        row("ollama", Ollama, "http://127.0.0.1:11434/v1", "", NO_QUIRKS),
        row("openai", Responses, "https://api.openai.com/v1", "OPENAI_API_KEY", Quirks { is_openai: true, ..NO_QUIRKS }),
        row("openrouter", Chat, "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", Quirks { takes_cache_marks: true, ..with_thinking_field(NestedEffort) }),
        row("qwen", Chat, "https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY", with_thinking_field(Flag)),
        row("sambanova", Chat, "https://api.sambanova.ai/v1", "SAMBANOVA_API_KEY", NO_QUIRKS),
        row("together", Chat, "https://api.together.ai/v1", "TOGETHER_API_KEY", NO_QUIRKS),
        row("vercel", Anthropic, "https://ai-gateway.vercel.sh/v1", "AI_GATEWAY_API_KEY", NO_QUIRKS),
        on(Cloud::Vertex, row("vertex", Gemini, "https://<location>-aiplatform.googleapis.com/v1", "", NO_QUIRKS)),
        row("vllm", Chat, "http://127.0.0.1:8000/v1", "", with_thinking_field(TemplateFlag)),
        row("xai", Chat, "https://api.x.ai/v1", "XAI_API_KEY", NO_QUIRKS),
        row("zai", Chat, "https://api.z.ai/api/paas/v4", "ZAI_API_KEY", with_thinking_field(Type)),
    ]
};

/// These are read if a provider's own variable is not set.
const OTHER_KEY_VARIABLES: [(&str, &str); 1] = [("gemini", "GOOGLE_API_KEY")];

/// The variables in which these vendors' SDKs look for another address, such as that of a company's gateway.
const BASE_URL_VARIABLES: [(&str, &str); 3] = [
    ("anthropic", "ANTHROPIC_BASE_URL"),
    ("gemini", "GOOGLE_GEMINI_BASE_URL"),
    ("openai", "OPENAI_BASE_URL"),
];

const ALIASES: [(&str, &str); 9] = [
    ("azure-openai", "azure"),
    ("amazon-bedrock", "bedrock"),
    ("google-vertex", "vertex"),
    ("vertex-ai", "vertex"),
    ("google", "gemini"),
    ("dashscope", "qwen"),
    ("moonshotai", "moonshot"),
    ("kimi", "moonshot"),
    ("grok", "xai"),
];

/// The id prefixes of each provider's own models.
const VENDOR_PREFIXES: [(&str, &str); 11] = [
    ("claude-", "anthropic"),
    ("deepseek-", "deepseek"),
    ("gemini-", "gemini"),
    ("glm-", "zai"),
    ("gpt-", "openai"),
    ("grok-", "xai"),
    ("kimi-", "moonshot"),
    ("mistral-", "mistral"),
    ("o1", "openai"),
    ("o3", "openai"),
    ("o4", "openai"),
];

impl Known {
    /// Finds a provider by name, ignoring case and punctuation, so `Z.AI` finds `zai`.
    pub fn find(name: &str) -> Option<&'static Self> {
        fn letters(name: &str) -> impl Iterator<Item = u8> {
            name.bytes().filter(|byte| !b".-_ ".contains(byte)).map(|byte| byte.to_ascii_lowercase())
        }
        let alias = ALIASES.iter().find(|(alias, _)| letters(alias).eq(letters(name)));
        let name = alias.map_or(name, |(_, canonical)| canonical);
        KNOWN.iter().find(|known| letters(known.name).eq(letters(name)))
    }

    /// Whether it is a server that users run themselves.
    pub fn is_local(&self) -> bool {
        self.key_variable.is_none() && self.cloud.is_none()
    }

    /// The environment variable that replaces its base URL, if that variable is set and not blank.
    pub fn base_url_override(&self) -> Option<&'static str> {
        let (_, name) = BASE_URL_VARIABLES.iter().find(|(provider, _)| *provider == self.name)?;
        // A value that is not Unicode still says that the work is not to go to the vendor.
        let value = std::env::var_os(name)?;
        (!value.to_string_lossy().trim().is_empty()).then_some(*name)
    }

    pub(crate) fn key_variables(&self) -> impl Iterator<Item = &'static str> {
        let others = OTHER_KEY_VARIABLES.iter().filter(|(name, _)| *name == self.name);
        self.key_variable.into_iter().chain(others.map(|(_, variable)| *variable))
    }

    /// The API key in the environment, unless it has a credential that comes first.
    pub(crate) fn key(&self) -> Option<Key> {
        let key = self.key_variables().find_map(|name| Some(Key::from(variable(name)?).named(name)));
        key.filter(|_| !self.cloud.is_some_and(Cloud::outranks_key))
    }

    /// Whether the environment has its API key and its address. A cloud's other credentials do not count, since they
    /// are mostly there for other services, and looking for them means asking a metadata server.
    #[cfg(feature = "app")]
    pub(crate) fn is_set_up(&self) -> bool {
        self.key().is_some() && self.cloud.is_none_or(|cloud| cloud.url_in_environment(true).is_ok())
    }

    /// Finds the provider at a base URL: by the URL, or else by the name that the user gave it.
    pub(crate) fn serving(name: &str, url: &Url) -> Option<&'static Self> {
        let named = Self::find(name);
        let is_named = |known: &Known| named.is_some_and(|named| named.name == known.name);
        let origin = format!("{}/", url.origin().ascii_serialization());
        let is_at_url = |known: &&Known| match (known.cloud, known.name) {
            (Some(cloud), _) => cloud.is_at(url, is_named(known)),
            // OpenAI has a host below its own for each region.
            (_, "openai") => format!(".{}", url.host_str().unwrap_or_default()).ends_with(".api.openai.com"),
            (_, "ollama") => named.is_none() && url.port() == Some(OLLAMA_PORT),
            _ => !known.is_local() && known.base_url.starts_with(&origin),
        };
        // Many servers that are named after OpenAI or a cloud are only compatible with OpenAI.
        let by_name = named.filter(|known| !known.quirks.is_openai && known.cloud.is_none());
        KNOWN.iter().find(is_at_url).or(by_name)
    }

    /// Finds a model's vendor from its id, such as Anthropic for `claude-sonnet-5`.
    pub fn maker_of(id: &str) -> Option<&'static Self> {
        Self::find(VENDOR_PREFIXES.iter().find(|(start, _)| id.to_lowercase().starts_with(start))?.1)
    }
}
