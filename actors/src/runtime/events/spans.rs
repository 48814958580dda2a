//! `tracing` spans that follow OpenTelemetry's conventions for generative AI. They hold no prompt, reply or result.

use std::collections::HashMap;
use std::fmt::Display;

use parking_lot::Mutex;
use tracing::field::{Empty, display};
use tracing::{Span, info_span};

use crate::machine::{ModelOutcome, ToolOutcome};
use crate::{Outcome, SessionId, Spec, ToolCall};

/// Holds a span for each task under way in one tree. A span stays open while its session is evicted.
#[derive(Default)]
pub(crate) struct Spans(Mutex<HashMap<SessionId, Span>>);

impl Spans {
    /// Opens the span on first use. After a restart, a parent that only waits has none, so the root's span is used.
    pub(crate) fn task(&self, spec: &Spec) -> Span {
        let mut open = self.0.lock();
        if let Some(span) = open.get(&spec.id) {
            return span.clone();
        }
        let parent = spec.parent.and_then(|parent| open.get(&parent).or(open.get(&spec.tree)));
        let operation = if spec.is_worker { "invoke_workflow" } else { "invoke_agent" };
        let span = info_span!(
            parent: parent.and_then(Span::id),
            "invoke_agent",
            otel.name = format!("{operation} {}", spec.agent),
            otel.status_code = Empty,
            "error.type" = Empty,
            gen_ai.operation.name = operation,
            gen_ai.agent.name = spec.agent,
            gen_ai.conversation.id = %spec.id,
        );
        if !span.is_disabled() {
            open.insert(spec.id, span.clone());
        }
        span
    }

    pub(crate) fn close(&self, session: SessionId, outcome: Option<&Outcome>) {
        let span = self.0.lock().remove(&session);
        if let Some((span, outcome)) = span.zip(outcome.filter(|outcome| !outcome.is_complete())) {
            match &outcome.error {
                Some(failure) => mark_failed(&span, failure.kind),
                None => mark_failed(&span, outcome.end_reason),
            }
        }
    }

    /// `model` is `provider/id`, or only an id.
    pub(crate) fn chat(&self, spec: &Spec, model: &str) -> Span {
        let (provider, id) = model.split_once('/').unwrap_or(("unknown", model));
        info_span!(
            parent: &self.task(spec),
            "chat",
            otel.name = format!("chat {id}"),
            otel.kind = "client",
            otel.status_code = Empty,
            "error.type" = Empty,
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = conventional_name(provider),
            gen_ai.request.model = id,
            gen_ai.conversation.id = %spec.id,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
        )
    }

    pub(crate) fn tool(&self, spec: &Spec, call: &ToolCall) -> Span {
        info_span!(
            parent: &self.task(spec),
            "execute_tool",
            otel.name = format!("execute_tool {}", call.name),
            otel.status_code = Empty,
            "error.type" = Empty,
            gen_ai.operation.name = "execute_tool",
            gen_ai.tool.name = call.name,
            gen_ai.tool.call.id = %call.id,
            gen_ai.conversation.id = %spec.id,
        )
    }
}

pub(crate) fn record_chat(span: &Span, outcome: &ModelOutcome) {
    match outcome {
        ModelOutcome::Replied { reply, .. } => {
            for (name, tokens) in [
                ("gen_ai.usage.input_tokens", reply.usage.input_tokens),
                ("gen_ai.usage.output_tokens", reply.usage.output_tokens),
                ("gen_ai.usage.cache_read.input_tokens", reply.usage.cache_read_tokens),
            ] {
                // OpenTelemetry has no unsigned numbers, and would take one for text.
                span.record(name, i64::try_from(tokens).unwrap_or(i64::MAX));
            }
        }
        ModelOutcome::Failed { error, .. } => mark_failed(span, error.class),
        _ => {}
    }
}

pub(crate) fn record_tool(span: &Span, outcome: &ToolOutcome) {
    match outcome {
        ToolOutcome::Failed(..) | ToolOutcome::Panicked(_) => mark_failed(span, "tool_error"),
        ToolOutcome::Refused(_) => mark_failed(span, "refused"),
        _ => {}
    }
}

fn mark_failed(span: &Span, kind: impl Display) {
    span.record("error.type", display(kind)).record("otel.status_code", "error");
}

fn conventional_name(provider: &str) -> &str {
    match provider {
        "google" | "gemini" => "gcp.gemini",
        "mistral" => "mistral_ai",
        "xai" => "x_ai",
        other => other,
    }
}
