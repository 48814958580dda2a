//! Builds the body of a Responses request.

use serde_json::{Map, Value, json};

use crate::providers::catalog::family::ThinkingSupport;
use crate::providers::wire::call::{ModelCall, data_url, effort};
use crate::{Image, Message, Thinking, ToolCall};

pub(super) fn body(call: ModelCall<'_>, input: Vec<Value>) -> Map<String, Value> {
    let ModelCall { model, request, .. } = call;
    let tool = |tool: &crate::ToolDefinition| json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters, "strict": false});
    let is_thinking = call.thinking().is_some_and(|level| level != Thinking::Off);
    call.finish_body(json!({
        "model": model.id,
        "store": false,
        "instructions": Some(request.system).filter(|system| !system.is_empty()),
        "input": input,
        "tools": request.tools.iter().map(tool).collect::<Vec<_>>(),
        "max_output_tokens": call.output_cap(),
        "temperature": call.temperature(),
        "reasoning": {"effort": call.thinking().map(effort), "summary": is_thinking.then_some("auto")},
        // With nothing stored, this is the only way for reasoning to last from one call to the next.
        "include": (model.family.thinking_support != ThinkingSupport::Never).then_some(["reasoning.encrypted_content"]),
        "prompt_cache_key": call.cache_key(),
    }))
}

pub(super) fn items<'a>(call: ModelCall<'a>, messages: &'a [Message]) -> Vec<Value> {
    let items = messages.iter().flat_map(|message| match message {
        Message::Assistant { .. } => reply_items(call, message),
        Message::Tool { call: id, .. } => {
            let output = match (call.result_text(message), call.images(message)) {
                (text, []) => text.into(),
                (text, images) => content(&text, images),
            };
            vec![json!({"type": "function_call_output", "call_id": id, "output": output})]
        }
        _ => vec![
            json!({"type": "message", "role": "user", "content": content(message.text(), message.images())}),
        ],
    });
    items.collect()
}

fn reply_items(call: ModelCall<'_>, reply: &Message) -> Vec<Value> {
    let function_call = |call: &ToolCall| json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments});
    let mut calls = reply.calls().iter().map(function_call);
    let Some(native) = call.native(reply) else {
        let text = Some(reply.text()).filter(|text| !text.trim().is_empty());
        let message = |text| json!({"type": "message", "role": "assistant", "content": text});
        return text.map(message).into_iter().chain(calls).collect();
    };
    let restore = |item: Value| {
        if item["type"] != "function_call" {
            return Some(item);
        }
        let mut tool_call = calls.next()?;
        if let Some(id) = item.get("id") {
            tool_call["id"] = id.clone();
        }
        Some(tool_call)
    };
    native.into_iter().filter_map(restore).collect()
}

fn content(text: &str, images: &[Image]) -> Value {
    let images = images
        .iter()
        .map(|image| json!({"type": "input_image", "image_url": data_url(image), "detail": "auto"}));
    [json!({"type": "input_text", "text": text})].into_iter().chain(images).collect()
}
