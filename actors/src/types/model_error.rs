//! The error of a model call, classified so that the kernel can choose how to recover.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::display_as_stored;

/// A failed call of a model.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ModelError {
    /// The class, which determines what the kernel tries next.
    pub class: ErrorClass,
    /// The cause, and what a person can do about it. The kernel redacts keys from it.
    pub message: String,
    /// The HTTP status with which the provider refused the request, if it did so before any reply began.
    pub status: Option<u16>,
    /// How long the provider asked us to wait.
    pub retry_after: Option<Duration>,
    /// Whether the error is transient, so that the same request may succeed. The default depends on the
    /// class.
    #[doc(alias("transient", "retryable"))]
    pub is_passing: bool,
    /// Whether the cause is local, such as a lack of sockets. No key or model is blamed for such an error.
    pub is_local: bool,
    /// Whether this request alone exceeds a rate limit, so that waiting will not help.
    pub is_too_large: bool,
    /// Whether an authentication, billing or content error concerns only this model. If so, the key stays in use for
    /// other models, and a fallback may answer what this one declined.
    pub is_for_model: bool,
    /// Whether part of the reply had arrived. That part is paid for, so another request needs a new reservation.
    pub is_mid_reply: bool,
}

impl ModelError {
    /// Creates an error with no retry delay.
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self {
            class,
            message: message.into(),
            status: None,
            retry_after: None,
            is_passing: class.is_transient(),
            is_local: false,
            is_too_large: false,
            is_for_model: false,
            is_mid_reply: false,
        }
    }

    /// Creates an error whose cause is local.
    pub fn local(message: impl Into<String>) -> Self {
        Self { is_local: true, ..Self::new(ErrorClass::Server, message) }
    }

    /// Sets the delay that the provider asked for.
    pub fn retry_after(self, delay: Duration) -> Self {
        Self { retry_after: Some(delay), ..self }
    }
}

/// The classes of [`ModelError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorClass {
    /// The key is rate-limited for this model. The next key is tried.
    RateLimit,
    /// Authentication failed. The next key is tried.
    Auth,
    /// The key has no credit, or has reached a spending limit. The next key is tried.
    Billing,
    /// The provider is too busy. The call is retried, for up to an hour if no other model answers.
    Overloaded,
    /// The provider or the connection to it failed. The call is retried.
    Server,
    /// The provider took too long. The call is retried.
    Timeout,
    /// The provider does not know the model. The next model is tried.
    ModelNotFound,
    /// The request does not fit the model's window. The history is compacted.
    ContextOverflow,
    /// The model does not support the thinking level. The nearest other one is tried.
    ThinkingUnsupported,
    /// The provider refused the content. The session ends, unless the refusal is [this model's own](ModelError::is_for_model).
    ContentFilter,
    /// The provider refused the request for another reason. The next model is tried.
    BadRequest,
}

impl ErrorClass {
    pub(crate) fn is_transient(self) -> bool {
        matches!(self, Self::Overloaded | Self::Server | Self::Timeout)
    }

    pub(crate) fn blames_key(self) -> bool {
        matches!(self, Self::RateLimit | Self::Auth | Self::Billing)
    }
}

display_as_stored!(ErrorClass);
