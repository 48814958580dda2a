//! Parses the events of a Responses stream.

use serde_json::{Value, json};

use crate::providers::json::{items, text};
use crate::providers::reply_builder::{EventParser, FinishReason, PartialReply, parse};
use crate::providers::transport::classify;
use crate::providers::usage;
use crate::{ErrorClass, ModelError};

#[derive(Default)]
pub(super) struct StreamParser {
    /// The output items that later requests send back.
    items: Vec<Value>,
    /// Whether the message in progress has come as deltas.
    has_streamed: bool,
    pub(super) response_id: String,
    /// The server's ids for the tool calls, in order.
    pub(super) call_ids: Vec<Value>,
}

impl StreamParser {
    /// Deltas may be partial or missing, so a call is taken only from its finished item.
    fn take(&mut self, item: &Value, reply: &mut PartialReply<'_>) {
        let native = match text(&item["type"]) {
            "function_call" => {
                let call = reply.call(text(&item["name"]));
                reply.reply.calls[call].arguments = text(&item["arguments"]).into();
                self.call_ids.push(item["call_id"].clone());
                only(item, &["type", "id", "call_id", "status"])
            }
            "message" => {
                texts(item).filter(|_| !self.has_streamed).for_each(|content| reply.text(content));
                self.has_streamed = false;
                item.clone()
            }
            "reasoning" if !text(&item["encrypted_content"]).is_empty() => {
                reply.count(text(&item["encrypted_content"]).len());
                item.clone()
            }
            _ => return reply.count(1),
        };
        self.items.push(native);
    }

    fn end(&mut self, response: &Value, reply: &mut PartialReply<'_>) {
        if self.items.is_empty() {
            for item in items(&response["output"]) {
                self.take(item, reply);
            }
        }
        usage::responses(&response["usage"], &mut reply.reply);
        self.response_id = text(&response["id"]).into();
        reply.finish_reason = Some(match response["incomplete_details"]["reason"].as_str() {
            Some(reason @ "content_filter") => FinishReason::Failed(ErrorClass::ContentFilter, reason.into()),
            None if response["status"] != "incomplete" => FinishReason::Complete,
            _ => FinishReason::Truncated,
        });
    }
}

impl EventParser for StreamParser {
    fn read(&mut self, data: &str, reply: &mut PartialReply<'_>) -> Result<(), ModelError> {
        let event: Value = parse(data)?;
        let delta = text(&event["delta"]);
        match text(&event["type"]).trim_start_matches("response.") {
            "output_text.delta" | "refusal.delta" => {
                self.has_streamed = true;
                reply.text(delta);
            }
            "reasoning_summary_text.delta" | "reasoning_text.delta" => reply.thinking(delta),
            "reasoning_summary_part.added" if !reply.reply.thinking.is_empty() => reply.thinking("\n\n"),
            "function_call_arguments.delta" => reply.count(delta.len()),
            "output_item.done" => self.take(&event["item"], reply),
            "completed" | "incomplete" => self.end(&event["response"], reply),
            "failed" => return Err(classify::in_stream(&event["response"]["error"])),
            kind if kind == "error" || !event["error"].is_null() => return Err(classify::in_stream(&event)),
            _ => {}
        }
        Ok(())
    }

    /// The API rejects reasoning without the item that followed it, and an item's id without its reasoning.
    fn native(mut self) -> Vec<Value> {
        let is_reasoning = |item: &Value| item["type"] == "reasoning";
        while self.items.pop_if(|item| is_reasoning(item)).is_some() {}
        if !self.items.iter().any(is_reasoning) {
            if self.items.iter().all(|item| item["phase"].is_null() && item["call_id"].is_null()) {
                return Vec::new();
            }
            return self.items.iter().filter_map(without_id).collect();
        }
        self.items
    }
}

/// Only a message with an id may have output parts, so one without is sent as plain text.
fn without_id(item: &Value) -> Option<Value> {
    if item["type"] != "message" {
        return Some(only(item, &["type", "call_id", "status"]));
    }
    let content: String = texts(item).collect();
    let message = json!({"type": "message", "role": "assistant", "content": content, "phase": item["phase"]});
    (!content.trim().is_empty()).then(|| only(&message, &["type", "role", "content", "phase"]))
}

/// Copies these fields, unless they are null.
fn only(item: &Value, fields: &[&str]) -> Value {
    fields
        .iter()
        .filter(|field| !item[**field].is_null())
        .map(|field| (*field, item[*field].clone()))
        .collect()
}

fn texts(message: &Value) -> impl Iterator<Item = &str> {
    items(&message["content"]).iter().map(|part| text(part.get("text").unwrap_or(&part["refusal"])))
}
