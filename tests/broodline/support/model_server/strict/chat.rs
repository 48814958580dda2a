//! Chat Completions, with the fields that compatible servers add.

use serde_json::{Value, json};

use super::checks::{Pairing, fields, filled, image, json_text, list, text, tool};
use super::script::{End, MockReply, MockRequest, fragments};
use crate::support::model_server::{choice, chunk};

pub(super) fn read(asked: &mut MockRequest, body: &Value) -> Result<(), String> {
    require!(asked.path == "/v1/chat/completions", "no such path");
    fields(
        body,
        "model messages stream | stream_options tools max_tokens temperature top_p reasoning_effort \
         max_completion_tokens reasoning thinking enable_thinking chat_template_kwargs",
    )?;
    let caps = [body["max_tokens"].as_u64(), body["max_completion_tokens"].as_u64()];
    require!(caps.contains(&None), "there are two caps");
    (asked.model, asked.cap) = (filled(&body["model"])?, caps[0].or(caps[1]));
    require!(body["tools"] != json!([]), "the list of tools is empty");
    for offered in list(&body["tools"]) {
        fields(offered, "type function")?;
        asked.tools.push(tool(&offered["function"]["name"], &offered["function"]["parameters"])?);
    }
    let (messages, mut pairing) = (list(&body["messages"]), Pairing::default());
    for (place, message) in messages.iter().enumerate() {
        if message["role"] != "tool" {
            pairing.settled()?;
        }
        match text(&message["role"]) {
            "system" if place == 0 => asked.system = content(message, None)?,
            "user" => asked.told.push(content(message, Some(&mut asked.images))?),
            "tool" => {
                pairing.result(&message["tool_call_id"])?;
                asked.results.push(content(message, None)?);
            }
            "assistant" => reply(asked, message, &mut pairing)?,
            role => return Err(format!("the role `{role}` cannot stand here")),
        }
    }
    require!(messages.last().is_some_and(|last| last["role"] != "assistant"), "there is nothing to reply to");
    pairing.settled()
}

fn content(message: &Value, mut images: Option<&mut Vec<String>>) -> Result<String, String> {
    let Some(parts) = message["content"].as_array() else { return filled(&message["content"]) };
    let mut said = String::new();
    for part in parts {
        match (text(&part["type"]), &mut images) {
            ("text", _) => said += &filled(&part["text"])?,
            ("image_url", Some(images)) => images.push(image(text(&part["image_url"]["url"]))?),
            (kind, _) => return Err(format!("a part `{kind}` cannot stand here")),
        }
    }
    Ok(said)
}

fn reply(asked: &mut MockRequest, message: &Value, pairing: &mut Pairing) -> Result<(), String> {
    fields(message, "role | content tool_calls reasoning_content reasoning_details")?;
    if !message["content"].is_null() || list(&message["tool_calls"]).is_empty() {
        asked.said.push(filled(&message["content"])?);
    }
    for detail in list(&message["reasoning_details"]) {
        asked.verify(&detail["signature"], text(&detail["text"]))?;
    }
    for call in list(&message["tool_calls"]) {
        fields(call, "id type function")?;
        json_text(&call["function"]["arguments"])?;
        pairing.call(&call["id"], 40)?;
    }
    Ok(())
}

pub(super) fn write(asked: &MockRequest, say: &MockReply) -> Vec<String> {
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
    for thought in fragments(&say.thinking) {
        let detail = json!({"type": "reasoning.text", "index": 0, "text": thought});
        deltas
            .push(json!({"reasoning_content": thought, "reasoning": thought, "reasoning_details": [detail]}));
    }
    if !say.thinking.is_empty() {
        let detail = json!({"type": "reasoning.text", "index": 0, "signature": asked.sign(&say.thinking)});
        deltas.push(json!({"reasoning_details": [detail]}));
    }
    deltas.extend(fragments(&say.text).iter().map(|said| json!({"content": said})));
    for (index, (name, arguments)) in say.calls.iter().enumerate() {
        let function = json!({"name": name, "arguments": ""});
        deltas.push(json!({"tool_calls": [{"index": index, "id": format!("fn.{name}:{index}"), "type": "function", "function": function}]}));
        let more = |more| json!({"tool_calls": [{"index": index, "function": {"arguments": more}}]});
        deltas.extend(fragments(&arguments.to_string()).into_iter().map(more));
    }
    let data = |chunk: Value| format!("data: {chunk}\n\n");
    let mut events: Vec<_> = deltas.into_iter().map(|delta| data(choice(delta, None))).collect();
    let reason = match say.end {
        End::Dropped => return events,
        End::Error(message) => return [events, vec![data(json!({"error": {"message": message}}))]].concat(),
        End::CutOff => "length",
        End::Filtered => "content_filter",
        End::Whole if say.calls.is_empty() => "stop",
        End::Whole => "tool_calls",
    };
    let usage = json!({
        "prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 25},
        "completion_tokens": 30, "completion_tokens_details": {"reasoning_tokens": 10}, "total_tokens": 130,
    });
    events.extend([": waiting\n\n".into(), data(choice(json!({}), Some(reason)))]);
    events.extend([data(chunk(json!([]), usage)), "data: [DONE]\n\n".into()]);
    events
}
