use secrecy::ExposeSecret;

/// Text that `Debug` does not show, and that is wiped when it is dropped.
#[derive(Clone, Debug, Default)]
pub struct SecretString(secrecy::SecretString);

impl SecretString {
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
