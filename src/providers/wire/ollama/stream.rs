//! Parses the lines of Ollama's chat stream.

use serde_json::Value;

use crate::ModelError;
use crate::providers::json::{count, items, text};
use crate::providers::reply_builder::{EventParser, FinishReason, PartialReply, parse};
use crate::providers::transport::classify;

#[derive(Default)]
pub(super) struct StreamParser {
    thinking: String,
    /// The server's id for each call. Older versions give none.
    call_ids: Vec<String>,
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
        for entry in items(&message["tool_calls"]) {
            let function = &entry["function"];
            let call = reply.call(text(&function["name"]));
            reply.arguments(call, &function["arguments"].to_string());
            self.call_ids.push(text(&entry["id"]).into());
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

    fn settle(&mut self, reply: &mut PartialReply<'_>) {
        let ids = &self.call_ids;
        reply.drop_repeats(|earlier, later| !ids[later].is_empty() && ids[earlier] == ids[later]);
    }

    /// Templates show a model its earlier thinking only within a tool loop.
    fn native(self) -> Vec<Value> {
        if self.call_ids.is_empty() || self.thinking.is_empty() {
            Vec::new()
        } else {
            vec![self.thinking.into()]
        }
    }
}
