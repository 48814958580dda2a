//! A string type for API keys and other secrets.

use secrecy::ExposeSecret;

/// Anything shorter is a placeholder such as `none` or `ollama`, and redacting it would only garble other
/// text.
const MIN_KEY_BYTES: usize = 8;

/// Longer placeholders, which the manuals of local servers tell people to use.
const PLACEHOLDERS: [&str; 10] = [
    "lm-studio",
    "lmstudio",
    "not-needed",
    "no-key-required",
    "sk-no-key-required",
    "placeholder",
    "anything",
    "password",
    "postgres",
    "broodline",
];

/// Text that is hidden from `Debug` output and zeroed when it is dropped.
#[derive(Clone, Debug, Default)]
pub struct SecretString(secrecy::SecretString);

impl SecretString {
    /// Whether a text is too short or too common to be a real key. The supervisor does not redact such texts.
    pub fn is_placeholder(text: &str) -> bool {
        text.len() < MIN_KEY_BYTES || PLACEHOLDERS.contains(&text)
    }

    /// Returns the secret text.
    pub fn expose_secret(&self) -> &str {
        self.0.expose_secret()
    }
}

impl From<String> for SecretString {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<&str> for SecretString {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}
