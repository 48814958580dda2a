use super::Api;

/// A provider that needs no configuration.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Known {
    /// The part of a model's name before the first `/`.
    pub name: &'static str,
    /// What it speaks.
    pub api: Api,
    /// Where it is.
    pub base_url: &'static str,
    /// The environment variable that holds its key. A local server has none.
    pub key_variable: Option<&'static str>,
    pub(super) quirks: Quirks,
}

/// Where a server of Chat Completions differs from the rest.
#[derive(Clone, Copy, Debug)]
pub(super) struct Quirks {
    pub(super) thinking: ThinkingField,
    /// It is OpenAI itself, which takes `prompt_cache_key` and refuses `max_tokens`.
    pub(super) is_openai: bool,
    /// It refuses an assistant message that has no `reasoning_content`.
    pub(super) needs_reasoning: bool,
    /// It refuses `stream_options`, and a user's message straight after a tool's.
    pub(super) is_strict: bool,
    /// It passes Anthropic's cache marks on.
    pub(super) takes_cache_marks: bool,
}

/// How a level of thinking is asked for.
#[derive(Clone, Copy, Debug)]
pub(super) enum ThinkingField {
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

pub(super) const PLAIN: Quirks = thinks_by(ThinkingField::Effort);

const fn thinks_by(thinking: ThinkingField) -> Quirks {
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
        quirks,
    }
}

/// The providers that are known by name.
#[rustfmt::skip]
pub const KNOWN: &[Known] = {
    use Api::{Anthropic, Gemini, OpenAiChat as Chat, OpenAiResponses as Responses};
    use ThinkingField::{Flag, NestedEffort, TemplateFlag, Type, TypeAndEffort};
    &[
        row("anthropic", Anthropic, "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", PLAIN),
        row("cerebras", Chat, "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", PLAIN),
        row("deepinfra", Chat, "https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY", PLAIN),
        row("deepseek", Chat, "https://api.deepseek.com", "DEEPSEEK_API_KEY", Quirks { needs_reasoning: true, ..thinks_by(TypeAndEffort) }),
        row("fireworks", Chat, "https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY", PLAIN),
        row("gemini", Gemini, "https://generativelanguage.googleapis.com/v1beta", "GEMINI_API_KEY", PLAIN),
        row("groq", Chat, "https://api.groq.com/openai/v1", "GROQ_API_KEY", PLAIN),
        row("huggingface", Chat, "https://router.huggingface.co/v1", "HF_TOKEN", PLAIN),
        row("llama.cpp", Chat, "http://127.0.0.1:8080/v1", "", thinks_by(TemplateFlag)),
        row("lmstudio", Chat, "http://127.0.0.1:1234/v1", "", PLAIN),
        row("minimax", Anthropic, "https://api.minimax.io/anthropic/v1", "MINIMAX_API_KEY", PLAIN),
        row("mistral", Chat, "https://api.mistral.ai/v1", "MISTRAL_API_KEY", Quirks { is_strict: true, ..PLAIN }),
        row("moonshot", Chat, "https://api.moonshot.ai/v1", "MOONSHOT_API_KEY", Quirks { needs_reasoning: true, ..thinks_by(Type) }),
        row("nvidia", Chat, "https://integrate.api.nvidia.com/v1", "NVIDIA_NIM_API_KEY", PLAIN),
        row("ollama", Chat, "http://127.0.0.1:11434/v1", "", PLAIN),
        row("openai", Responses, "https://api.openai.com/v1", "OPENAI_API_KEY", Quirks { is_openai: true, ..PLAIN }),
        row("openrouter", Chat, "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", Quirks { takes_cache_marks: true, ..thinks_by(NestedEffort) }),
        row("qwen", Chat, "https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY", thinks_by(Flag)),
        row("sambanova", Chat, "https://api.sambanova.ai/v1", "SAMBANOVA_API_KEY", PLAIN),
        row("together", Chat, "https://api.together.ai/v1", "TOGETHER_API_KEY", PLAIN),
        row("vercel", Anthropic, "https://ai-gateway.vercel.sh/v1", "AI_GATEWAY_API_KEY", PLAIN),
        row("vllm", Chat, "http://127.0.0.1:8000/v1", "", thinks_by(TemplateFlag)),
        row("xai", Chat, "https://api.x.ai/v1", "XAI_API_KEY", PLAIN),
        row("zai", Chat, "https://api.z.ai/api/paas/v4", "ZAI_API_KEY", thinks_by(Type)),
    ]
};

const OTHER_NAMES: [(&str, &str); 5] = [
    ("google", "gemini"),
    ("dashscope", "qwen"),
    ("moonshotai", "moonshot"),
    ("kimi", "moonshot"),
    ("grok", "xai"),
];

/// How the ids of a provider's own models begin.
const MAKERS: [(&str, &str); 11] = [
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
    /// The provider of this name. Letter case and punctuation do not count, so `Z.AI` finds `zai`.
    pub fn find(name: &str) -> Option<&'static Self> {
        fn letters(name: &str) -> impl Iterator<Item = u8> {
            name.bytes().filter(|byte| !b".-_ ".contains(byte)).map(|byte| byte.to_ascii_lowercase())
        }
        let other = OTHER_NAMES.iter().find(|(other, _)| letters(other).eq(letters(name)));
        let name = other.map_or(name, |(_, usual)| usual);
        KNOWN.iter().find(|known| letters(known.name).eq(letters(name)))
    }

    /// The provider that makes a model, by its id: `claude-sonnet-5` is Anthropic's.
    #[doc(hidden)]
    pub fn maker_of(id: &str) -> Option<&'static Self> {
        Self::find(MAKERS.iter().find(|(start, _)| id.to_lowercase().starts_with(start))?.1)
    }
}
