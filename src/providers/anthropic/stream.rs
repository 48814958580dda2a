use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use crate::providers::assembly::{Ending, Gathered, Reader, append, count, parse, text};
use crate::providers::failure;
use crate::{ErrorClass, ModelError};

#[derive(Default)]
pub(super) struct Blocks {
    /// By index, as they are to be sent back.
    blocks: BTreeMap<u64, Value>,
    /// The place in the reply of the call at each index.
    calls: HashMap<u64, usize>,
    stop_reason: String,
    /// Unlike elsewhere, this leaves out what was cached.
    uncached_input: u64,
}

impl Blocks {
    fn start(&mut self, index: u64, block: &Value, reply: &mut Gathered<'_>) {
        let kept = match text(&block["type"]) {
            "tool_use" => {
                let call = reply.call(text(&block["name"]));
                self.calls.insert(index, call);
                // Anthropic sends `{}` here and then fragments; some other servers send it all here.
                if block["input"].as_object().is_some_and(|input| !input.is_empty()) {
                    reply.arguments(call, &block["input"].to_string());
                }
                json!({"type": "tool_use"})
            }
            "text" | "thinking" | "redacted_thinking" => block.clone(),
            _ => return,
        };
        reply.text(text(&block["text"]));
        reply.thinking(text(&block["thinking"]));
        reply.count(text(&block["data"]).len() + 1);
        self.blocks.insert(index, kept);
    }

    fn extend(&mut self, index: u64, delta: &Value, reply: &mut Gathered<'_>) {
        let field = text(&delta["type"]).trim_end_matches("_delta");
        let more = text(&delta[field]);
        match field {
            "text" => reply.text(more),
            "thinking" => reply.thinking(more),
            "signature" => reply.count(more.len()),
            "input_json" => {
                return self
                    .calls
                    .get(&index)
                    .into_iter()
                    .for_each(|call| reply.arguments(*call, text(&delta["partial_json"])));
            }
            _ => return,
        }
        self.blocks.get_mut(&index).into_iter().for_each(|block| append(block, field, more));
    }

    /// Later counts replace the fields that they have.
    fn count(&mut self, counts: &Value, reply: &mut Gathered<'_>) {
        let usage = &mut reply.reply.usage;
        let fields = [
            ("input_tokens", &mut self.uncached_input),
            ("output_tokens", &mut usage.output_tokens),
            ("cache_read_input_tokens", &mut usage.cache_read_tokens),
            ("cache_creation_input_tokens", &mut usage.cache_write_tokens),
        ];
        fields.into_iter().for_each(|(field, kept)| *kept = counts[field].as_u64().unwrap_or(*kept));
        usage.input_tokens = self
            .uncached_input
            .saturating_add(usage.cache_read_tokens)
            .saturating_add(usage.cache_write_tokens);
    }
}

impl Reader for Blocks {
    fn read(&mut self, data: &str, reply: &mut Gathered<'_>) -> Result<(), ModelError> {
        let event: Value = parse(data)?;
        match text(&event["type"]) {
            "message_start" => self.count(&event["message"]["usage"], reply),
            "content_block_start" => self.start(count(&event["index"]), &event["content_block"], reply),
            "content_block_delta" => self.extend(count(&event["index"]), &event["delta"], reply),
            "message_delta" => {
                self.count(&event["usage"], reply);
                event["delta"]["stop_reason"].as_str().inspect(|reason| self.stop_reason = (*reason).into());
            }
            "message_stop" => {
                let reason = std::mem::take(&mut self.stop_reason);
                reply.ending.get_or_insert(match reason.as_str() {
                    "refusal" => Ending::Failed(ErrorClass::ContentFilter, reason),
                    "model_context_window_exceeded" => Ending::Failed(ErrorClass::ContextOverflow, reason),
                    // The next sample may well be sound.
                    "schema_enforcement_failed" => Ending::Failed(ErrorClass::Server, reason),
                    "max_tokens" | "pause_turn" => Ending::CutOff,
                    _ => Ending::Whole,
                });
            }
            _ if !event["error"].is_null() => return Err(failure::in_stream(&event["error"])),
            _ => {}
        }
        Ok(())
    }

    fn native(self) -> Vec<Value> {
        let has_thinking = self.blocks.values().any(|block| text(&block["type"]).ends_with("thinking"));
        self.blocks.into_values().filter(|_| has_thinking).collect()
    }
}
