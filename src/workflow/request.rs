//! What a script asks for, as it wrote it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Budget, Money, Thinking};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Request {
    Agent { prompt: String, options: Box<WrittenOptions> },
    Sleep(Span),
    Receive { topic: String, timeout: Option<Span> },
    Ask { question: String, timeout: Option<Span> },
    Workflow(Reference),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct WrittenOptions {
    pub(super) schema: Option<Value>,
    pub(super) model: Option<String>,
    pub(super) effort: Option<Thinking>,
    pub(super) isolation: Option<Isolation>,
    pub(super) agent_type: Option<String>,
    pub(super) tools: Option<Vec<String>>,
    pub(super) disallowed_tools: Option<Vec<String>>,
    pub(super) bash_command_clamp: Option<IgnoredAny>,
    pub(super) agent: Option<String>,
    pub(super) check: Option<String>,
    pub(super) worktree: Option<bool>,
    pub(super) merge: Option<bool>,
    pub(super) budget: Option<WrittenBudget>,
    pub(super) timeout: Option<Span>,
    #[serde(flatten)]
    pub(super) unknown: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Isolation {
    None,
    Worktree,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a number of tokens, or {maxTokens, maxCost}")]
pub(super) enum WrittenBudget {
    Tokens(f64),
    #[serde(rename_all = "camelCase")]
    Limits {
        max_tokens: Option<f64>,
        max_cost: Option<Money>,
    },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name, or {scriptPath}")]
pub(super) enum Reference {
    Name(String),
    #[serde(rename_all = "camelCase")]
    File {
        script_path: String,
    },
}

/// A number of milliseconds, or text such as `10m`.
#[derive(Clone, Copy)]
pub(super) struct Span(pub(super) Duration);

impl Request {
    /// The error names the function, and the argument that is wrong.
    pub(super) fn parse(json: &RawValue) -> Result<Self, String> {
        let mut deserializer = serde_json::Deserializer::from_str(json.get());
        serde_path_to_error::deserialize(&mut deserializer).map_err(|error| {
            // The position is in JSON that the script's author has never seen.
            let position = format!(" at line {} column {}", error.inner().line(), error.inner().column());
            error.to_string().trim_end_matches(&position).into()
        })
    }
}

impl From<WrittenBudget> for Budget {
    fn from(written: WrittenBudget) -> Self {
        let (max_tokens, max_cost) = match written {
            WrittenBudget::Tokens(tokens) => (Some(tokens), None),
            WrittenBudget::Limits { max_tokens, max_cost } => (max_tokens, max_cost),
        };
        let mut budget = Self::default();
        // A share such as `budget.remaining() / 3` is seldom whole.
        budget.max_tokens = max_tokens.map(|tokens| tokens as u64);
        budget.max_cost = max_cost;
        budget
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let span = match Value::deserialize(deserializer)? {
            Value::Number(ms) => {
                ms.as_f64().and_then(|ms| Duration::try_from_secs_f64(ms.max(0.0) / 1000.0).ok())
            }
            Value::String(text) => humantime::parse_duration(&text).ok(),
            _ => None,
        };
        span.map(Self).ok_or_else(|| D::Error::custom("expected milliseconds, or text such as \"10m\""))
    }
}
