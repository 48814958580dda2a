//! Anthropic's Messages.

use serde_json::{Value, json};

use super::checks::{Pairing, fields, filled, image, list, text, tool};
use super::script::{End, MockReply, MockRequest, fragments};

pub(super) fn read(asked: &mut MockRequest, body: &Value) -> Result<(), String> {
    require!(asked.path == "/v1/messages", "no such path");
    require!(asked.headers.contains_key("anthropic-version"), "the header anthropic-version is required");
    fields(
        body,
        "model max_tokens messages stream | system tools thinking output_config temperature top_p fallbacks",
    )?;
    (asked.model, asked.cap) = (filled(&body["model"])?, body["max_tokens"].as_u64());
    require!(asked.cap > Some(0), "max_tokens must be positive");
    require!(body.to_string().matches("\"cache_control\":").count() <= 4, "there are over 4 cache marks");
    for block in list(&body["system"]) {
        asked.system += &filled(&block["text"])?;
    }
    for offered in list(&body["tools"]) {
        fields(offered, "name input_schema | description cache_control")?;
        asked.tools.push(tool(&offered["name"], &offered["input_schema"])?);
    }
    let (messages, mut pairing) = (list(&body["messages"]), Pairing::default());
    require!(messages.first().is_some_and(|first| first["role"] == "user"), "the user must speak first");
    require!(messages.last().is_some_and(|last| last["role"] == "user"), "there is nothing to reply to");
    for message in messages {
        require!(!list(&message["content"]).is_empty(), "a message is empty");
        for block in list(&message["content"]) {
            take(asked, text(&message["role"]), block, &mut pairing)?;
        }
        if message["role"] == "user" {
            pairing.settled()?;
        }
    }
    thinking(asked, body)
}

fn take(asked: &mut MockRequest, role: &str, block: &Value, pairing: &mut Pairing) -> Result<(), String> {
    match (role, text(&block["type"])) {
        ("user", "tool_result") => {
            fields(block, "type tool_use_id | content is_error cache_control")?;
            pairing.result(&block["tool_use_id"])?;
            for inner in list(&block["content"]) {
                match text(&inner["type"]) {
                    "image" => asked.images.push(picture(inner)?),
                    _ => asked.results.push(filled(&inner["text"])?),
                }
            }
        }
        ("user", "text") => {
            pairing.settled()?;
            asked.told.push(filled(&block["text"])?);
        }
        ("user", "image") => {
            pairing.settled()?;
            asked.images.push(picture(block)?);
        }
        ("assistant", "text") => asked.said.push(filled(&block["text"])?),
        ("assistant", "thinking") => {
            fields(block, "type thinking signature")?;
            asked.verify(&block["signature"], text(&block["thinking"]))?;
        }
        ("assistant", "redacted_thinking") => {
            fields(block, "type data")?;
            require!(block["data"] == asked.sign("hidden"), "the signature of redacted thinking is not ours");
        }
        ("assistant", "tool_use") => {
            fields(block, "type id name input | cache_control")?;
            require!(block["input"].is_object(), "the arguments are not an object");
            pairing.call(&block["id"], 64)?;
        }
        (role, kind) => return Err(format!("a block `{kind}` of `{role}` cannot stand here")),
    }
    Ok(())
}

fn picture(block: &Value) -> Result<String, String> {
    let source = &block["source"];
    image(&format!(
        "data:{};{},{}",
        text(&source["media_type"]),
        text(&source["type"]),
        text(&source["data"])
    ))
}

fn thinking(asked: &MockRequest, body: &Value) -> Result<(), String> {
    let (thinking, takes_budget) = (&body["thinking"], asked.model.contains("-4-5"));
    match text(&thinking["type"]) {
        "" | "disabled" | "between_tools" => return Ok(()),
        "adaptive" if !takes_budget => fields(thinking, "type | display")?,
        "enabled" if takes_budget => {
            let budget = thinking["budget_tokens"].as_u64();
            require!(budget >= Some(1_024) && budget < asked.cap, "the budget is out of range");
            let opens_with = |message: &Value, kind| text(&message["content"][0]["type"]).ends_with(kind);
            let is_in_loop =
                |message: &&Value| message["role"] == "assistant" || opens_with(message, "tool_result");
            let first = list(&body["messages"]).iter().rev().take_while(is_in_loop).last();
            require!(
                first.is_none_or(|first| opens_with(first, "thinking")),
                "the loop must begin with thought"
            );
        }
        kind => return Err(format!("this model takes no `{kind}`")),
    }
    require!(body["temperature"].is_null(), "a temperature cannot go with thought");
    Ok(())
}

pub(super) fn write(asked: &MockRequest, say: &MockReply) -> Vec<Value> {
    let deltas = |kind: &str, field: &str, whole: &str| -> Vec<Value> {
        fragments(whole).iter().map(|part| json!({"type": format!("{kind}_delta"), field: part})).collect()
    };
    let mut blocks = Vec::new();
    if !say.thinking.is_empty() {
        // Newer models keep their thinking to themselves unless they are asked for it.
        let is_shown = asked.model.contains("-4-5") || asked.body["thinking"]["display"] == "summarized";
        let shown = if is_shown { say.thinking.as_str() } else { "" };
        let signature = json!({"type": "signature_delta", "signature": asked.sign(shown)});
        let thought = [deltas("thinking", "thinking", shown), vec![signature]].concat();
        blocks.push((json!({"type": "thinking", "thinking": "", "signature": ""}), thought));
        blocks.push((json!({"type": "redacted_thinking", "data": asked.sign("hidden")}), Vec::new()));
    }
    if !say.text.is_empty() {
        blocks.push((
            json!({"type": "text", "text": "", "citations": null}),
            deltas("text", "text", &say.text),
        ));
    }
    for (index, (name, arguments)) in say.calls.iter().enumerate() {
        let block = json!({"type": "tool_use", "id": format!("toolu_{index}"), "name": name, "input": {}});
        let written = if *arguments == json!({}) { String::new() } else { arguments.to_string() };
        blocks.push((block, deltas("input_json", "partial_json", &written)));
    }
    let usage = json!({"input_tokens": 15, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 25, "output_tokens": 1});
    let message = json!({
        "id": format!("msg_{}", asked.number), "type": "message", "role": "assistant", "model": asked.model,
        "content": [], "stop_reason": null, "stop_sequence": null, "usage": usage,
    });
    let mut events = vec![json!({"type": "message_start", "message": message}), json!({"type": "ping"})];
    for (index, (block, deltas)) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.extend(
            deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let reason = match say.end {
        End::Dropped => return events,
        End::Error(message) => {
            return [events, vec![json!({"type": "error", "error": {"message": message}})]].concat();
        }
        End::CutOff => "max_tokens",
        End::Filtered => "refusal",
        End::Whole if say.calls.is_empty() => "end_turn",
        End::Whole => "tool_use",
    };
    let usage = json!({"input_tokens": null, "output_tokens": 30});
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}));
    events.push(json!({"type": "message_stop"}));
    events
}
