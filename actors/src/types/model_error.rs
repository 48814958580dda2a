use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::display_as_stored;

/// A failed call of a model.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ModelError {
    /// Decides what the kernel tries next.
    pub class: ErrorClass,
    /// The cause, and what a person can do about it. The kernel removes keys from it.
    pub message: String,
    /// How long the provider asked us to wait.
    pub retry_after: Option<Duration>,
    /// Whether the same request may well succeed next time. It starts as the class has it.
    pub is_passing: bool,
    /// The fault is this machine's, such as a lack of sockets. No key or model is blamed for it.
    pub is_local: bool,
    /// A rate limit that this request alone exceeds, so that waiting will not help.
    pub is_too_large: bool,
}

impl ModelError {
    /// A failure with no hint of when to retry.
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        let is_passing = matches!(class, ErrorClass::Overloaded | ErrorClass::Server | ErrorClass::Timeout);
        Self {
            class,
            message: message.into(),
            retry_after: None,
            is_passing,
            is_local: false,
            is_too_large: false,
        }
    }

    /// A fault of this machine.
    pub fn local(message: impl Into<String>) -> Self {
        Self { is_local: true, ..Self::new(ErrorClass::Server, message) }
    }

    /// Adds the provider's hint.
    pub fn retry_after(self, delay: Duration) -> Self {
        Self { retry_after: Some(delay), ..self }
    }
}

/// The classes of [`ModelError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorClass {
    /// The key must rest, for this model. The next key is tried.
    RateLimit,
    /// The key was refused. The next key is tried.
    Auth,
    /// The key has no credit. The next key is tried.
    Billing,
    /// The provider is too busy. The call is retried.
    Overloaded,
    /// The provider or the connection to it failed. The call is retried.
    Server,
    /// The provider took too long. The call is retried.
    Timeout,
    /// The provider does not know the model. The next model is tried.
    ModelNotFound,
    /// The request does not fit the model's window. The history is compacted.
    ContextOverflow,
    /// The model does not take the thinking level. The next lower is tried.
    ThinkingUnsupported,
    /// The provider refused the content. The session ends.
    ContentFilter,
    /// The provider refused the request for another reason. The next model is tried.
    BadRequest,
}

impl ErrorClass {
    pub(crate) fn blames_key(self) -> bool {
        matches!(self, Self::RateLimit | Self::Auth | Self::Billing)
    }
}

display_as_stored!(ErrorClass);
