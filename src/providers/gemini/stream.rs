use serde_json::{Value, json};

use crate::providers::assembly::{Ending, Gathered, Reader, append, count, parse, text};
use crate::providers::failure;
use crate::{ErrorClass, ModelError, Usage};

#[derive(Default)]
pub(super) struct Parts {
    /// As they are to be sent back: a signature belongs on the very part that it came on.
    parts: Vec<Value>,
}

impl Parts {
    fn take(&mut self, part: &Value, reply: &mut Gathered<'_>) {
        let (said, signature) = (text(&part["text"]), part.get("thoughtSignature"));
        let is_thought = part["thought"] == true;
        reply.count(signature.map_or(0, |signature| text(signature).len()));
        let mut kept = if let Some(made) = part.get("functionCall") {
            let call = reply.call(text(&made["name"]));
            reply.arguments(call, &made["args"].to_string());
            made.get("id").map_or(json!({"functionCall": {}}), |id| json!({"functionCall": {"id": id}}))
        } else if is_thought {
            reply.thinking(said);
            json!({"text": said, "thought": true})
        } else {
            reply.text(said);
            json!({"text": said})
        };
        let is_plain_text =
            |part: &&mut Value| part.get("text").is_some() && part.get("thoughtSignature").is_none();
        match (signature, self.parts.last_mut().filter(is_plain_text)) {
            (Some(signature), _) => {
                kept["thoughtSignature"] = signature.clone();
                self.parts.push(kept);
            }
            _ if kept.get("functionCall").is_some() => self.parts.push(kept),
            _ if is_thought || said.is_empty() => {}
            (None, Some(last)) => append(last, "text", said),
            (None, None) => self.parts.push(kept),
        }
    }
}

impl Reader for Parts {
    fn read(&mut self, data: &str, reply: &mut Gathered<'_>) -> Result<(), ModelError> {
        let event: Value = parse(data)?;
        if !event["error"].is_null() {
            return Err(failure::in_stream(&event["error"]));
        }
        reply.reply.usage = event.get("usageMetadata").map_or(reply.reply.usage, usage);
        let candidate = &event["candidates"][0];
        candidate["content"]["parts"]
            .as_array()
            .into_iter()
            .flatten()
            .for_each(|part| self.take(part, reply));
        reply.ending = blocked(&event).or(reply.ending.take()).or_else(|| ending(candidate));
        Ok(())
    }

    fn native(mut self) -> Vec<Value> {
        self.parts.retain(|part| {
            part.get("thoughtSignature").is_some()
                || part["text"].as_str().is_none_or(|said| !said.trim().is_empty())
        });
        let is_needed = self
            .parts
            .iter()
            .any(|part| part.get("thoughtSignature").or(part["functionCall"].get("id")).is_some());
        if is_needed { self.parts } else { Vec::new() }
    }
}

pub(super) fn usage(counts: &Value) -> Usage {
    let mut usage = Usage::default();
    usage.input_tokens = count(&counts["promptTokenCount"]);
    usage.output_tokens =
        count(&counts["candidatesTokenCount"]).saturating_add(count(&counts["thoughtsTokenCount"]));
    usage.cache_read_tokens = count(&counts["cachedContentTokenCount"]);
    usage
}

pub(super) fn blocked(event: &Value) -> Option<Ending> {
    let reason = given(&event["promptFeedback"]["blockReason"])?;
    Some(Ending::Failed(ErrorClass::ContentFilter, reason.into()))
}

pub(super) fn ending(candidate: &Value) -> Option<Ending> {
    let reason = given(&candidate["finishReason"])?;
    Some(match reason.trim_start_matches("IMAGE_") {
        "STOP" => Ending::Whole,
        "MAX_TOKENS" | "CONTINUATION" => Ending::CutOff,
        "SAFETY" | "RECITATION" | "BLOCKLIST" | "PROHIBITED_CONTENT" | "SPII" | "LANGUAGE" | "ESCALATION"
        | "MODEL_ARMOR" => Ending::Failed(ErrorClass::ContentFilter, reason.into()),
        // The account is barred.
        "PUP_LIMITED_DISABLED" => Ending::Failed(ErrorClass::Auth, reason.into()),
        "MISSING_THOUGHT_SIGNATURE" => Ending::Failed(ErrorClass::BadRequest, reason.into()),
        // Such as a malformed call, which the next sample may get right.
        _ => Ending::Failed(ErrorClass::Server, reason.into()),
    })
}

/// Each of Gemini's lists of reasons has one that means none.
fn given(reason: &Value) -> Option<&str> {
    reason.as_str().filter(|reason| !reason.ends_with("_UNSPECIFIED"))
}
