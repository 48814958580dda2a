//! Builds the body of a Converse request.

use serde_json::{Map, Value, json};

use crate::providers::wire::call::{ModelCall, arguments, effort};
use crate::{Image, Message, Thinking, ToolCall, ToolDefinition};

type Turn = (&'static str, Vec<Value>);

pub(super) fn body(call: ModelCall<'_>) -> Map<String, Value> {
    let tool = |tool: &ToolDefinition| {
        let description = if tool.description.trim().is_empty() { &tool.name } else { &tool.description };
        json!({"toolSpec": {"name": tool.name, "description": description, "inputSchema": {"json": tool.parameters}}})
    };
    let turn = |(role, content): Turn| json!({"role": role, "content": content});
    call.finish_body(json!({
        "system": text_block(call.request.system).as_slice(),
        "messages": turns(call).into_iter().map(turn).collect::<Vec<_>>(),
        "toolConfig": {"tools": call.request.tools.iter().map(tool).collect::<Vec<_>>()},
        "inferenceConfig": {"maxTokens": call.output_cap(), "temperature": call.temperature()},
        "additionalModelRequestFields": call.thinking().map(|level| thinking(call, level)),
    }))
}

fn is_from(call: ModelCall<'_>, makers: &[&str]) -> bool {
    let id = call.model.provider.options.base_model.as_ref().unwrap_or(&call.model.id);
    makers.iter().any(|maker| id.contains(maker))
}

/// Converse has no field for thinking, so each maker's own is passed through.
fn thinking(call: ModelCall<'_>, level: Thinking) -> Value {
    let of_three = effort(level.clamp(Thinking::Low, Thinking::High));
    if is_from(call, &["amazon.nova-2"]) && level != Thinking::Off {
        // Nova refuses an output limit at its highest effort, and a budget holds only with the limit.
        let highest = if call.output_cap().is_some() { Thinking::Medium } else { Thinking::High };
        json!({"reasoningConfig": {"type": "enabled", "maxReasoningEffort": effort(level.clamp(Thinking::Low, highest))}})
    } else if is_from(call, &["openai.gpt-oss"]) {
        json!({"reasoning_effort": of_three})
    } else if is_from(call, &["openai."]) {
        json!({"reasoning": {"effort": effort(level)}})
    } else if is_from(call, &["moonshotai.kimi-k3", "zai.glm-5."]) {
        json!({"reasoning_effort": effort(level)})
    } else {
        Value::Null
    }
}

/// The roles must alternate, so consecutive messages of one role are one turn.
fn turns(call: ModelCall<'_>) -> Vec<Turn> {
    let mut turns = Vec::new();
    let is_result = |message: &Message| matches!(message, Message::Tool { .. });
    for run in call.request.messages.chunk_by(|a, b| is_result(a) && is_result(b)) {
        let images = run.iter().flat_map(|message| call.images(message)).map(image_block);
        let (role, blocks) = match &run[0] {
            reply @ Message::Assistant { .. } => ("assistant", reply_blocks(call, reply)),
            Message::Tool { .. } => {
                push(
                    call,
                    &mut turns,
                    ("user", run.iter().filter_map(|result| result_block(call, result)).collect()),
                );
                // Few models take an image inside a result, so the images follow the last result.
                let caption = json!({"text": "The images from those results:"});
                let images: Vec<_> = images.collect();
                ("user", if images.is_empty() { images } else { [vec![caption], images].concat() })
            }
            message => ("user", text_block(message.text()).into_iter().chain(images).collect()),
        };
        push(call, &mut turns, (role, blocks));
    }
    turns
}

fn push(call: ModelCall<'_>, turns: &mut Vec<Turn>, (role, blocks): Turn) {
    match turns.last_mut() {
        _ if blocks.is_empty() => {}
        Some(("user", so_far))
            if role == "user" && so_far[0].get("toolResult").is_some() && keeps_tools_apart(call) =>
        {
            turns.extend([("assistant", vec![json!({"text": "I have the results."})]), (role, blocks)]);
        }
        Some((last, so_far)) if *last == role => so_far.extend(blocks),
        _ => turns.push((role, blocks)),
    }
}

/// These models refuse a turn that has both text and a tool's call or result.
fn keeps_tools_apart(call: ModelCall<'_>) -> bool {
    is_from(call, &["meta.", "mistral."])
}

/// Converse refuses calls and results in a request that offers no tools, so there they are written as text.
fn result_block(call: ModelCall<'_>, result: &Message) -> Option<Value> {
    let Message::Tool { call: id, name, is_error, .. } = result else { return None };
    let text = call.result_text(result);
    if call.request.tools.is_empty() {
        return text_block(&format!("The result of {name}: {text}"));
    }
    let mut block = json!({"toolUseId": id, "content": [{"text": text}]});
    // Other models refuse this field.
    if *is_error && is_from(call, &["amazon.nova"]) {
        block["status"] = "error".into();
    }
    Some(json!({"toolResult": block}))
}

fn reply_blocks(call: ModelCall<'_>, reply: &Message) -> Vec<Value> {
    let has_tools = !call.request.tools.is_empty();
    let call_block = |tool_call: &ToolCall| match has_tools {
        true => {
            json!({"toolUse": {"toolUseId": tool_call.id, "name": tool_call.name, "input": arguments(tool_call)}})
        }
        false => json!({"text": format!("I called {} with {}", tool_call.name, tool_call.arguments)}),
    };
    let may_have_text = reply.calls().is_empty() || !has_tools || !keeps_tools_apart(call);
    let mut blocks = call.native(reply).unwrap_or_default();
    blocks.extend(text_block(reply.text()).filter(|_| may_have_text));
    blocks.extend(reply.calls().iter().map(call_block));
    blocks
}

/// Returns `None` for blank text, which the API rejects.
fn text_block(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({"text": text}))
}

fn image_block(image: &Image) -> Value {
    json!({"image": {"format": image.media_type().trim_start_matches("image/"), "source": {"bytes": image.base64()}}})
}
