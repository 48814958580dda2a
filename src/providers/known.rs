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
}

const fn hosted(name: &'static str, base_url: &'static str, key_variable: &'static str) -> Known {
    Known { name, api: Api::OpenAiChat, base_url, key_variable: Some(key_variable) }
}

const fn local(name: &'static str, base_url: &'static str) -> Known {
    Known { name, api: Api::OpenAiChat, base_url, key_variable: None }
}

/// The providers that are known by name.
pub const KNOWN: &[Known] = &[
    hosted("anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    hosted("deepseek", "https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    hosted("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    hosted("openai", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    hosted("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    hosted("xai", "https://api.x.ai/v1", "XAI_API_KEY"),
    local("llama.cpp", "http://127.0.0.1:8080/v1"),
    local("ollama", "http://127.0.0.1:11434/v1"),
    local("vllm", "http://127.0.0.1:8000/v1"),
];

impl Known {
    /// The provider of this name, in any letter case.
    pub fn find(name: &str) -> Option<&'static Self> {
        KNOWN.iter().find(|known| known.name.eq_ignore_ascii_case(name))
    }
}
