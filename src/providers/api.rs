//! The wire formats that a provider can speak.

/// A wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Api {
    /// OpenAI's Chat Completions, which most other servers speak too.
    #[serde(rename = "openai-chat")]
    OpenAiChat,
    /// OpenAI's Responses.
    #[serde(rename = "openai-responses")]
    OpenAiResponses,
    /// Anthropic's Messages.
    Anthropic,
    /// Google's Gemini.
    Gemini,
    /// Amazon Bedrock's Converse. Claude is reached through Anthropic's Messages on the same host.
    #[serde(rename = "bedrock-converse")]
    BedrockConverse,
    /// Ollama's own chat API, which can set the size of the context window.
    Ollama,
}
