//! Redacts known secrets from text.

use parking_lot::RwLock;

use crate::SecretString;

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
