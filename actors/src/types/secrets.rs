//! A string type for API keys and other secrets, and the redaction of the known ones from text.

use parking_lot::RwLock;
use secrecy::ExposeSecret;

pub(crate) const REDACTED: &str = "[redacted]";

/// Every secret that the supervisor knows. All external text is redacted here before it is stored or
/// published.
#[derive(Default)]
pub(crate) struct Secrets(RwLock<Vec<SecretString>>);

impl Secrets {
    pub(crate) fn learn(&self, key: &SecretString) {
        let text = key.expose_secret();
        let known = |keys: &[SecretString]| keys.iter().any(|other| other.expose_secret() == text);
        if SecretString::is_placeholder(text) || known(&self.0.read()) {
            return;
        }
        let mut keys = self.0.write();
        keys.push(key.clone());
        // The longest key comes first, because one key may be a prefix of another.
        keys.sort_by_key(|key| std::cmp::Reverse(key.expose_secret().len()));
    }

    pub(crate) fn redact(&self, text: &mut String) {
        for key in self.0.read().iter().map(SecretString::expose_secret) {
            if text.contains(key) {
                *text = text.replace(key, REDACTED);
            }
        }
    }

    /// Redacts a stream. Text that may be the start of a key is kept in `held` until more has come.
    pub(crate) fn redact_delta(&self, held: &mut String, delta: &str) -> String {
        let mut text = self.redacted(std::mem::take(held) + delta);
        let keys = self.0.read();
        let begins_key = |at: &usize| keys.iter().any(|key| key.expose_secret().starts_with(&text[*at..]));
        let earliest =
            text.len().saturating_sub(keys.first().map_or(0, |longest| longest.expose_secret().len()));
        if let Some(at) = (earliest..text.len()).filter(|at| text.is_char_boundary(*at)).find(begins_key) {
            *held = text.split_off(at);
        }
        text
    }

    pub(crate) fn redacted(&self, text: impl Into<String>) -> String {
        let mut text = text.into();
        self.redact(&mut text);
        text
    }
}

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
#[derive(Clone, Debug, Default, derive_more::From)]
#[from(String, &str)]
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
