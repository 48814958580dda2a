use secrecy::ExposeSecret;

/// Anything shorter is a placeholder such as `none` or `ollama`. Removing it from files and
/// answers would only garble them.
const SHORTEST_KEY: usize = 8;

/// Longer ones, which local servers' manuals tell people to set.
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

/// Text that `Debug` does not show, and that is wiped when it is dropped.
#[derive(Clone, Debug, Default)]
pub struct SecretString(secrecy::SecretString);

impl SecretString {
    /// Whether this is too common a text to be kept out of what is stored.
    #[doc(hidden)]
    pub fn is_placeholder(text: &str) -> bool {
        text.len() < SHORTEST_KEY || PLACEHOLDERS.contains(&text)
    }

    /// The text itself.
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
