//! Classifies a provider's error as an [`ErrorClass`].
//!
//! HTTP statuses are unreliable: a lack of credit arrives as 400, 403 or 429, and a context overflow as 500. So the
//! error's text and codes are matched first, and the status is the fallback.

use reqwest::header::{HeaderMap, HeaderName};
use serde_json::Value;

use super::retry_after;
use crate::{ErrorClass, ModelError};

const MAX_MESSAGE_CHARS: usize = 600;

/// An error class and the phrases that indicate it. Every `+`-separated part of a phrase must occur.
type Rule = (ErrorClass, &'static [&'static str]);

/// The rules are tried in order, on lower-case text with `_` and `-` replaced by spaces. Order matters because
/// errors share words: a per-minute rate limit mentions quotas and billing, and a lack of credit mentions tokens.
const RULES: &[Rule] = &[
    (
        ErrorClass::RateLimit,
        &[
            "per minute",
            "per min ",
            "perminute",
            "per second",
            "per hour",
            "per day",
            "perday",
            "(tpm)",
            "(rpm)",
            "in flight+budget",
            "in flight requests",
            "concurrency limit",
            "concurrent requests",
            "throttl",
            "allocated quota exceeded",
        ],
    ),
    (
        ErrorClass::Billing,
        &[
            "insufficient quota",
            "insufficient+balance",
            "insufficient+credit",
            "insufficient+fund",
            "credit balance",
            "available credits",
            "out of credit",
            "more credits",
            "no credits",
            "can only afford",
            "spending limit",
            "payment required",
            "payment method",
            "billing+limit reached",
            "billing not active",
            "billing+disabled",
            "arrear",
            "overdue",
            "recharge",
            "余额不足",
            "欠费",
        ],
    ),
    (
        ErrorClass::RateLimit,
        &["rate limit", "ratelimit", "too many requests", "resource exhausted", "usage limit"],
    ),
    (
        ErrorClass::ContextOverflow,
        &[
            "context length",
            "context window",
            "context size",
            "context limit",
            "prompt+too long",
            "input+too long",
            "prompt+exceed+token",
            "input+token+exceed",
            "prompt+exceed+length",
            "input length",
            "maximum prompt length",
            "maximum model length",
            "token limit+exceed",
            "too many tokens",
            "request too large",
            "request payload size exceeds",
            "reduce the length",
            "上下文过长",
            "上下文长度",
        ],
    ),
    (
        ErrorClass::ContentFilter,
        &[
            "content filter",
            "content policy",
            "content management policy",
            "usage polic",
            "policy violation",
            "bio policy",
            "inappropriate content",
            "data inspection",
            "moderation",
            "safety system",
            "content+flagged",
            "prohibited content",
            "敏感",
        ],
    ),
    (
        ErrorClass::Auth,
        &[
            "invalid+api key",
            "incorrect api key",
            "api key not valid",
            "api key+expired",
            "api key+revoked",
            "missing+api key",
            "authentication",
            "unauthenticated",
            "unauthorized",
            "token+expired",
            "organization+disabled",
            "account+deactivated",
            "account+suspended",
        ],
    ),
    (
        ErrorClass::ThinkingUnsupported,
        &[
            "thinking+not support",
            "thinking+unsupported",
            "reasoning+not support",
            "reasoning+unsupported",
            "effort+not support",
            "effort+unsupported",
            "reasoning effort+invalid",
            "reasoning effort+unrecognized",
            "thinking level+invalid",
            "reasoning is mandatory",
            "thinking+cannot be disabled",
            "only works in thinking mode",
        ],
    ),
    (
        ErrorClass::ModelNotFound,
        &[
            "model not found",
            "model+is not found",
            "model+not found, try",
            "model+does not exist",
            "model not exist",
            "unknown model",
            "invalid model",
            "no such model",
            "not a valid model",
            "supported+model names",
            "model+decommissioned",
            "not have access to+model",
            "don't have access to+model",
            "no access to+model",
            "not allowed to+model",
            "model+not allowed",
            "model+not enabled",
            "model+access denied",
        ],
    ),
    (
        ErrorClass::Overloaded,
        &["overloaded", "high demand", "at capacity", "over capacity", "server is busy", "loading model"],
    ),
    // A server that was started without what the request needs may say so with a 500.
    (ErrorClass::BadRequest, &["requires+flag", "requires+to be set", "image+not supported"]),
];

/// When there is no status, these phrases indicate that a retry would fail too.
const BAD_REQUEST_PHRASES: [&str; 5] = ["invalid", "unsupported", "mismatch", "bad request", "image"];

/// The parsed body of an error.
#[derive(Default)]
struct ErrorBody {
    /// The human-readable message.
    message: String,
    /// All of the body's strings: messages, codes, types and parameter names.
    words: String,
    /// The status inside the body, which errors in a stream carry.
    status: Option<u16>,
    /// On a WebSocket, the headers are also inside the body.
    headers: HeaderMap,
}

pub(crate) fn in_response(status: u16, headers: &HeaderMap, body: &str) -> ModelError {
    let mut parsed = match serde_json::from_str(body) {
        Ok(json) => ErrorBody::from_json(&json),
        // A proxy's HTML page says nothing about the request, and its markup could match any phrase.
        Err(_) if body.trim_start().starts_with('<') => ErrorBody::default(),
        Err(_) => ErrorBody { message: body.into(), words: body.into(), ..ErrorBody::default() },
    };
    parsed.headers.extend(headers.clone());
    parsed.into_error(Some(status))
}

/// Classifies an error that arrived as an event after a 200 response.
pub(crate) fn in_stream(json: &Value) -> ModelError {
    ErrorBody::from_json(json).into_error(None)
}

/// Classifies an error that follows the last event as bare JSON, without SSE framing.
pub(crate) fn after_last_event(tail: &str) -> Option<ModelError> {
    let last_event = tail.rfind("\ndata:").map(|at| at + 1).or(tail.starts_with("data:").then_some(0));
    let rest = last_event.map_or(Some(tail), |at| Some(tail[at..].split_once('\n')?.1))?;
    let json: Value = serde_json::from_str(rest).ok()?;
    json.get(0).unwrap_or(&json).get("error").map(in_stream)
}

impl ErrorBody {
    fn from_json(json: &Value) -> Self {
        let mut parsed = Self::default();
        parsed.collect_fields("error", json);
        parsed
    }

    fn collect_fields(&mut self, field: &str, json: &Value) {
        match (field, json) {
            // These fields echo the model's input or output, so their words must not be matched.
            ("failed_generation" | "input" | "output", _) => {}
            ("headers", Value::Object(fields)) => {
                let header = |(name, value): (&String, &Value)| {
                    Some((HeaderName::try_from(name).ok()?, value.as_str()?.parse().ok()?))
                };
                self.headers.extend(fields.iter().filter_map(header));
            }
            (_, Value::Object(fields)) => {
                fields.iter().for_each(|(field, value)| self.collect_fields(field, value))
            }
            (_, Value::Array(items)) => items.iter().for_each(|item| self.collect_fields(field, item)),
            // A router passes on the real provider's error as a string.
            ("raw", Value::String(text)) if let Ok(inner) = serde_json::from_str(text) => {
                self.collect_fields("error", &inner)
            }
            (_, Value::String(text)) => {
                if matches!(field, "message" | "error" | "error_description" | "detail" | "msg" | "raw")
                    && !self.message.contains(text)
                {
                    self.message += if self.message.is_empty() { "" } else { ": " };
                    self.message += text;
                }
                self.words += &match field.to_lowercase().as_str() {
                    "retrydelay" => format!("retry in {text} "),
                    "retry-after" => format!("retry in {text}s "),
                    _ => format!("{text} "),
                };
            }
            ("code" | "status" | "status_code", Value::Number(number)) => {
                let status = number.as_u64().and_then(|number| number.try_into().ok());
                self.status = status.filter(|status| (400..600).contains(status)).or(self.status);
            }
            _ => {}
        }
    }

    fn into_error(self, http_status: Option<u16>) -> ModelError {
        let words = self.words.to_lowercase().replace(['_', '-'], " ");
        let has_phrase = |phrase: &&str| phrase.split('+').all(|word| words.contains(word));
        let by_phrase =
            RULES.iter().find(|(_, phrases)| phrases.iter().any(has_phrase)).map(|(class, _)| *class);
        let class = match (by_phrase, http_status.or(self.status)) {
            // A 429 is a rate limit unless it is about billing or overload.
            (Some(class @ (ErrorClass::Billing | ErrorClass::Overloaded)), Some(429)) => class,
            (_, Some(429)) | (Some(ErrorClass::RateLimit), _) => ErrorClass::RateLimit,
            // A 402 may suggest a shorter request, but compaction does not fix a lack of credit.
            (_, Some(402)) => ErrorClass::Billing,
            // A gateway that cannot reach its authentication service has not rejected the key.
            (Some(ErrorClass::Auth), Some(500..)) => ErrorClass::Server,
            (Some(class), _) => class,
            (None, Some(status)) => by_status(status),
            (None, None) if words.contains("timeout") || words.contains("timed out") => ErrorClass::Timeout,
            (None, None) if BAD_REQUEST_PHRASES.iter().any(has_phrase) => ErrorClass::BadRequest,
            (None, None) => ErrorClass::Server,
        };
        let summary = if self.message.is_empty() { &self.words } else { &self.message };
        let summary: String = summary
            .split_whitespace()
            .flat_map(|word| word.chars().chain([' ']))
            .take(MAX_MESSAGE_CHARS)
            .collect();
        let status = http_status.map_or("in the stream".into(), |status| format!("HTTP {status}"));
        let message = format!("{} ({status}{})", summary.trim_end(), advice(class));
        let mut error = ModelError::new(class, message.trim_start());
        error.retry_after =
            retry_after::in_headers(&self.headers).or_else(|| retry_after::in_message(&words));
        error.is_too_large = class == ErrorClass::RateLimit && exceeds_limit_alone(&words);
        // The server could not parse the model's output, and a retry may produce valid output.
        error.is_passing |= words.contains("tool use failed");
        let should_retry = self.headers.get("x-should-retry").and_then(|it| it.to_str().ok()?.parse().ok());
        error.is_passing = should_retry.unwrap_or(error.is_passing);
        error
    }
}

fn by_status(status: u16) -> ErrorClass {
    match status {
        401 | 403 => ErrorClass::Auth,
        404 => ErrorClass::ModelNotFound,
        408 | 499 | 504 | 522 | 524 => ErrorClass::Timeout,
        413 => ErrorClass::ContextOverflow,
        503 | 529 => ErrorClass::Overloaded,
        409 | 500.. => ErrorClass::Server,
        _ => ErrorClass::BadRequest,
    }
}

fn advice(class: ErrorClass) -> &'static str {
    match class {
        ErrorClass::Auth => "; check the key",
        ErrorClass::Billing => "; add credit, or another key",
        ErrorClass::ModelNotFound => "; check the model's name and the base URL",
        _ => "",
    }
}

/// Detects a request that exceeds the rate limit on its own, as in "Limit 6000, Requested 12328".
fn exceeds_limit_alone(words: &str) -> bool {
    let number_after = |lead: &str| {
        let digits = |(at, _): (usize, &str)| {
            words[at + lead.len()..].split(|c: char| !c.is_ascii_digit()).next()?.parse::<u64>().ok()
        };
        words.match_indices(lead).find_map(digits)
    };
    number_after("limit ").zip(number_after("requested ")).is_some_and(|(limit, requested)| requested > limit)
}
