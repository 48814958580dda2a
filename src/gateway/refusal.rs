//! Why a request was not served, as its status and its body.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

use crate::Error;

#[derive(Debug, thiserror::Error)]
#[error("{}", fault.message)]
pub(super) struct Refusal {
    status: StatusCode,
    fault: Fault,
}

/// The body of every error. OpenAI's clients read it too.
#[derive(Serialize, JsonSchema)]
pub(super) struct ErrorBody {
    error: Fault,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Fault {
    /// For programs, such as `invalid`, `not_found`, `conflict` or `overloaded`.
    #[serde(rename = "type")]
    kind: &'static str,
    /// For people.
    message: String,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, kind: &'static str, message: impl Into<String>) -> Self {
        Self { status, fault: Fault { kind, message: message.into() } }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", message)
    }

    pub(super) fn unauthorized(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
    }

    pub(super) fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    pub(super) fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub(super) fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", message)
    }

    pub(super) fn too_large(message: impl Into<String>) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    }

    pub(super) fn overloaded(message: impl Into<String>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "overloaded", message)
    }

    pub(super) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
    }

    pub(super) fn status(&self) -> StatusCode {
        self.status
    }

    pub(super) fn into_body(self) -> ErrorBody {
        ErrorBody { error: self.fault }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Invalid(_) | Error::UnknownAgent { .. } | Error::UnusableModel { .. } => {
                Self::invalid(message)
            }
            Error::UnknownTarget { .. } => Self::not_found(message),
            Error::TooLate { .. }
            | Error::Unfinished { .. }
            | Error::OwnedElsewhere { .. }
            | Error::Conflict
            | Error::Forbidden(_) => Self::conflict(message),
            Error::TooLarge { .. } => Self::too_large(message),
            Error::InboxFull { .. } => Self::overloaded(message),
            Error::ShutDown | Error::Store(_) => Self::unavailable(message),
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", message),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = (self.status == StatusCode::UNAUTHORIZED).then(|| HeaderValue::from_static("Bearer"));
        let mut response = (self.status, Json(self.into_body())).into_response();
        response.headers_mut().extend(challenge.map(|value| (header::WWW_AUTHENTICATE, value)));
        response
    }
}

/// As much of a caller's text as an error, or a brief event, repeats.
pub(super) fn excerpt(text: &str) -> &str {
    text.char_indices().nth(200).map_or(text, |(end, _)| &text[..end])
}
