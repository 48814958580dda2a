//! Parses the events of a Gemini stream.

use serde_json::{Value, json};

use crate::providers::json::{append, items, text};
use crate::providers::reply_builder::{EventParser, FinishReason, PartialReply, parse};
use crate::providers::transport::classify;
use crate::providers::usage;
use crate::{ErrorClass, ModelError};

#[derive(Default)]
pub(super) struct StreamParser {
    /// The parts that later requests send back. A signature must stay on the part that it came with.
    parts: Vec<Value>,
    /// The calls so far. One that comes again under the same id is a repeat.
    calls: Vec<Value>,
}

impl StreamParser {
    fn take(&mut self, part: &Value, reply: &mut PartialReply<'_>) {
        let content = text(&part["text"]);
        let signature = part.get("thoughtSignature");
        let is_thought = part["thought"] == true;
        reply.count(signature.map_or(0, |signature| text(signature).len()));
        let mut native = if let Some(tool_call) = part.get("functionCall") {
            if tool_call.get("id").is_some() && self.calls.contains(tool_call) {
                return;
            }
            self.calls.push(tool_call.clone());
            let call = reply.call(text(&tool_call["name"]));
            reply.arguments(call, &tool_call["args"].to_string());
            tool_call.get("id").map_or(json!({"functionCall": {}}), |id| json!({"functionCall": {"id": id}}))
        } else if is_thought {
            reply.thinking(content);
            json!({"text": content, "thought": true})
        } else {
            reply.text(content);
            json!({"text": content})
        };
        let is_plain_text =
            |part: &&mut Value| part.get("text").is_some() && part.get("thoughtSignature").is_none();
        match (signature, self.parts.last_mut().filter(is_plain_text)) {
            (Some(signature), _) => {
                native["thoughtSignature"] = signature.clone();
                self.parts.push(native);
            }
            _ if native.get("functionCall").is_some() => self.parts.push(native),
            _ if is_thought || content.is_empty() => {}
            (None, Some(last)) => append(last, "text", content),
            (None, None) => self.parts.push(native),
        }
    }
}

impl EventParser for StreamParser {
    fn read(&mut self, data: &str, reply: &mut PartialReply<'_>) -> Result<(), ModelError> {
        let event: Value = parse(data)?;
        if !event["error"].is_null() {
            return Err(classify::in_stream(&event["error"]));
        }
        usage::gemini(&event["usageMetadata"], &mut reply.reply);
        let candidate = &event["candidates"][0];
        reply.is_content = !candidate.is_null();
        for part in items(&candidate["content"]["parts"]) {
            self.take(part, reply);
        }
        reply.finish_reason =
            blocked(&event).or(reply.finish_reason.take()).or_else(|| finish_reason(candidate));
        Ok(())
    }

    fn native(mut self) -> Vec<Value> {
        self.parts.retain(|part| {
            part.get("thoughtSignature").is_some()
                || part["text"].as_str().is_none_or(|content| !content.trim().is_empty())
        });
        let is_needed = self
            .parts
            .iter()
            .any(|part| part.get("thoughtSignature").or(part["functionCall"].get("id")).is_some());
        if is_needed { self.parts } else { Vec::new() }
    }
}

pub(super) fn blocked(event: &Value) -> Option<FinishReason> {
    let reason = specified(&event["promptFeedback"]["blockReason"])?;
    Some(FinishReason::Failed(ErrorClass::ContentFilter, reason.into()))
}

pub(super) fn finish_reason(candidate: &Value) -> Option<FinishReason> {
    let reason = specified(&candidate["finishReason"])?;
    Some(match reason.trim_start_matches("IMAGE_") {
        "STOP" => FinishReason::Complete,
        "MAX_TOKENS" | "CONTINUATION" => FinishReason::Truncated,
        "SAFETY" | "RECITATION" | "BLOCKLIST" | "PROHIBITED_CONTENT" | "SPII" | "LANGUAGE" | "ESCALATION"
        | "MODEL_ARMOR" => FinishReason::Failed(ErrorClass::ContentFilter, reason.into()),
        // The account is suspended.
        "PUP_LIMITED_DISABLED" => FinishReason::Failed(ErrorClass::Auth, reason.into()),
        "MISSING_THOUGHT_SIGNATURE" => FinishReason::Failed(ErrorClass::BadRequest, reason.into()),
        // Other reasons, such as a malformed call, may go away on a retry.
        _ => FinishReason::Failed(ErrorClass::Server, reason.into()),
    })
}

/// Ignores the `_UNSPECIFIED` value that each of Gemini's enums has.
fn specified(reason: &Value) -> Option<&str> {
    reason.as_str().filter(|reason| !reason.ends_with("_UNSPECIFIED"))
}
