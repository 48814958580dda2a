//! What a provider's error means, whatever its envelope.
//!
//! Statuses mislead: no credit arrives as 400, 403 and 429, and a full window as 500. So the words
//! and codes of the error are tried first, and the status decides only what they leave open.

use reqwest::header::{HeaderMap, HeaderName};
use serde_json::Value;

use super::retry_hint;
use crate::{ErrorClass, ModelError};

const MAX_MESSAGE_CHARS: usize = 600;

/// A class, and the phrases that show it. All the words of a phrase, between its `+`s, must occur.
type Rule = (ErrorClass, &'static [&'static str]);

/// Tried in order, on lower-case text in which `_` and `-` are spaces. The order matters where one
/// error borrows another's words: a limit for each minute mentions quotas and billing, and a lack of
/// credit mentions tokens.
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

/// With no status to go by, these show that the same request would fail again.
const FAULTS_OF_A_REQUEST: [&str; 5] = ["invalid", "unsupported", "mismatch", "bad request", "image"];

/// What an error body says.
#[derive(Default)]
struct Said {
    /// For people.
    message: String,
    /// Every string in it: messages, codes, types and parameter names.
    words: String,
    /// A status that it carries inside, as errors within a stream do.
    status: Option<u16>,
    /// On a socket, they too come inside.
    headers: HeaderMap,
}

pub(super) fn in_response(status: u16, headers: &HeaderMap, body: &str) -> ModelError {
    let mut said = match serde_json::from_str(body) {
        Ok(json) => Said::from_json(&json),
        // A proxy's page says nothing of the request, and any word may be in its markup.
        Err(_) if body.trim_start().starts_with('<') => Said::default(),
        Err(_) => Said { message: body.into(), words: body.into(), ..Said::default() },
    };
    said.headers.extend(headers.clone());
    said.into_error(Some(status))
}

/// An error that came as an event, after a 200.
pub(super) fn in_stream(json: &Value) -> ModelError {
    Said::from_json(json).into_error(None)
}

/// An error that came at the end of a stream as bare JSON, which is no event.
pub(super) fn after_last_event(tail: &str) -> Option<ModelError> {
    let last_event = tail.rfind("\ndata:").map(|at| at + 1).or(tail.starts_with("data:").then_some(0));
    let rest = last_event.map_or(Some(tail), |at| Some(tail[at..].split_once('\n')?.1))?;
    let json: Value = serde_json::from_str(rest).ok()?;
    json.get(0).unwrap_or(&json).get("error").map(in_stream)
}

impl Said {
    fn from_json(json: &Value) -> Self {
        let mut said = Self::default();
        said.gather("error", json);
        said
    }

    fn gather(&mut self, field: &str, json: &Value) {
        match (field, json) {
            // The model's own output, echoed: its words say nothing of the error.
            ("failed_generation" | "input" | "output", _) => {}
            ("headers", Value::Object(fields)) => {
                let header = |(name, value): (&String, &Value)| {
                    Some((HeaderName::try_from(name).ok()?, value.as_str()?.parse().ok()?))
                };
                self.headers.extend(fields.iter().filter_map(header));
            }
            (_, Value::Object(fields)) => fields.iter().for_each(|(field, value)| self.gather(field, value)),
            (_, Value::Array(items)) => items.iter().for_each(|item| self.gather(field, item)),
            // A router passes on the real provider's error as a string.
            ("raw", Value::String(text)) if let Ok(inner) = serde_json::from_str(text) => {
                self.gather("error", &inner)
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
        let shows = |phrase: &&str| phrase.split('+').all(|word| words.contains(word));
        let by_words = RULES.iter().find(|(_, phrases)| phrases.iter().any(shows)).map(|(class, _)| *class);
        let class = match (by_words, http_status.or(self.status)) {
            // Waiting is the only sense that a 429 makes, unless it is about money or load.
            (Some(class @ (ErrorClass::Billing | ErrorClass::Overloaded)), Some(429)) => class,
            (_, Some(429)) | (Some(ErrorClass::RateLimit), _) => ErrorClass::RateLimit,
            // It may well advise a shorter request, but no compaction pays the bill.
            (_, Some(402)) => ErrorClass::Billing,
            // A gateway that cannot reach its own authentication service has refused no key.
            (Some(ErrorClass::Auth), Some(500..)) => ErrorClass::Server,
            (Some(class), _) => class,
            (None, Some(status)) => by_status(status),
            (None, None) if words.contains("timeout") || words.contains("timed out") => ErrorClass::Timeout,
            (None, None) if FAULTS_OF_A_REQUEST.iter().any(shows) => ErrorClass::BadRequest,
            (None, None) => ErrorClass::Server,
        };
        let said = if self.message.is_empty() { &self.words } else { &self.message };
        let said: String = said
            .split_whitespace()
            .flat_map(|word| word.chars().chain([' ']))
            .take(MAX_MESSAGE_CHARS)
            .collect();
        let status = http_status.map_or("in the stream".into(), |status| format!("HTTP {status}"));
        let message = format!("{} ({status}{})", said.trim_end(), next_step(class));
        let mut error = ModelError::new(class, message.trim_start());
        error.retry_after = retry_hint::in_headers(&self.headers).or_else(|| retry_hint::in_words(&words));
        error.is_too_large = class == ErrorClass::RateLimit && exceeds_limit_alone(&words);
        // The server could not parse what the model wrote, and the next sample may be sound.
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

fn next_step(class: ErrorClass) -> &'static str {
    match class {
        ErrorClass::Auth => "; check the key",
        ErrorClass::Billing => "; add credit, or another key",
        ErrorClass::ModelNotFound => "; check the model's name and the base URL",
        _ => "",
    }
}

/// "Limit 6000, Requested 12328": no minute will ever have room for this request.
fn exceeds_limit_alone(words: &str) -> bool {
    let number_after = |lead: &str| {
        let digits = |(at, _): (usize, &str)| {
            words[at + lead.len()..].split(|c: char| !c.is_ascii_digit()).next()?.parse::<u64>().ok()
        };
        words.match_indices(lead).find_map(digits)
    };
    number_after("limit ").zip(number_after("requested ")).is_some_and(|(limit, requested)| requested > limit)
}
