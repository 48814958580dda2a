//! Parses the lines of Ollama's chat stream.

use serde_json::Value;

use crate::ModelError;
use crate::providers::json::{count, items, text};
use crate::providers::reply_builder::{EventParser, FinishReason, PartialReply, parse};
use crate::providers::transport::classify;

#[derive(Default)]
pub(super) struct StreamParser {
    thinking: String,
    has_calls: bool,
}

impl EventParser for StreamParser {
    fn read(&mut self, data: &str, reply: &mut PartialReply<'_>) -> Result<(), ModelError> {
        let line: Value = parse(data)?;
        if !line["error"].is_null() {
            return Err(classify::in_stream(&line));
        }
        let message = &line["message"];
        if let Some(thinking) = message["thinking"].as_str() {
            self.thinking += thinking;
            reply.thinking(thinking);
        }
        reply.text(text(&message["content"]));
        // Each call comes whole.
        for function in items(&message["tool_calls"]).iter().map(|call| &call["function"]) {
            let call = reply.call(text(&function["name"]));
            reply.arguments(call, &function["arguments"].to_string());
            self.has_calls = true;
        }
        if line["done"] == true {
            reply.reply.usage.input_tokens = count(&line["prompt_eval_count"]);
            reply.reply.usage.output_tokens = count(&line["eval_count"]);
            let is_cut_off = line["done_reason"] == "length";
            reply.finish_reason =
                Some(if is_cut_off { FinishReason::Truncated } else { FinishReason::Complete });
        }
        Ok(())
    }

    /// Templates show a model its earlier thinking only within a tool loop.
    fn native(self) -> Vec<Value> {
        if self.has_calls && !self.thinking.is_empty() { vec![self.thinking.into()] } else { Vec::new() }
    }
}
