//! Google's Gemini.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::checks::{fields, filled, image, list, text, tool};
use super::script::{End, MockReply, MockRequest, fragments};

pub(super) fn read(asked: &mut MockRequest, body: &Value) -> Result<(), String> {
    let path = asked.path.strip_prefix("/v1/models/");
    asked.model = path
        .and_then(|rest| rest.strip_suffix(":streamGenerateContent?alt=sse"))
        .ok_or("no such path")?
        .into();
    fields(body, "contents | systemInstruction tools generationConfig")?;
    let config = &body["generationConfig"];
    fields(config, "| maxOutputTokens temperature topP thinkingConfig")?;
    let amount = if is_second(asked) { "thinkingBudget" } else { "thinkingLevel" };
    fields(&config["thinkingConfig"], &format!("| includeThoughts {amount}"))?;
    asked.cap = config["maxOutputTokens"].as_u64();
    asked.system = text(&body["systemInstruction"]["parts"][0]["text"]).into();
    for offered in list(&body["tools"][0]["functionDeclarations"]) {
        fields(offered, "name description parametersJsonSchema")?;
        asked.tools.push(tool(&offered["name"], &offered["parametersJsonSchema"])?);
    }
    let (contents, mut open) = (list(&body["contents"]), VecDeque::new());
    for (content, role) in contents.iter().zip(["user", "model"].into_iter().cycle()) {
        require!(content["role"] == role, "the roles must alternate, from the user's");
        require!(!list(&content["parts"]).is_empty(), "a message is empty");
        for part in list(&content["parts"]) {
            if role == "user" { told(asked, part, &mut open) } else { said(asked, part, &mut open) }?;
        }
        require!(role == "model" || open.is_empty(), "the calls {open:?} have no result");
    }
    require!(contents.len() % 2 == 1, "there is nothing to reply to");
    Ok(())
}

fn is_second(asked: &MockRequest) -> bool {
    asked.model.starts_with("gemini-2")
}

fn told(asked: &mut MockRequest, part: &Value, open: &mut VecDeque<Value>) -> Result<(), String> {
    fields(part, "| text inlineData functionResponse")?;
    let picture = |part: &Value| {
        image(&format!(
            "data:{};base64,{}",
            text(&part["inlineData"]["mimeType"]),
            text(&part["inlineData"]["data"])
        ))
    };
    if let Some(result) = part.get("functionResponse") {
        fields(result, if is_second(asked) { "name response | id" } else { "name response | id parts" })?;
        let is_its = |call: Value| call["name"] == result["name"] && call["id"] == result["id"];
        require!(open.pop_front().is_some_and(is_its), "the result of {} answers no call", result["name"]);
        let response = &result["response"];
        require!(response.is_object(), "a response is not an object");
        asked.results.push(filled(response.get("output").unwrap_or(&response["error"]))?);
        for inner in list(&result["parts"]) {
            asked.images.push(picture(inner)?);
        }
    } else if part.get("inlineData").is_some() {
        asked.images.push(picture(part)?);
    } else {
        asked.told.push(filled(&part["text"])?);
    }
    Ok(())
}

fn said(asked: &mut MockRequest, part: &Value, open: &mut VecDeque<Value>) -> Result<(), String> {
    fields(part, "| text thought functionCall thoughtSignature")?;
    let (call, signature) = (&part["functionCall"], part.get("thoughtSignature"));
    if let Some(signature) = signature.filter(|signature| *signature != "skip_thought_signature_validator") {
        asked.verify(signature, &format!("{}{}", text(&part["text"]), call["args"]))?;
    }
    if !call.is_null() {
        fields(call, "name | args id")?;
        require!(call["args"].is_object(), "the arguments are not an object");
        require!(
            signature.is_some() || !open.is_empty() || is_second(asked),
            "the first call lacks a signature"
        );
        open.push_back(call.clone());
    } else if signature.is_none() {
        asked.said.push(filled(&part["text"])?);
    }
    Ok(())
}

pub(super) fn write(asked: &MockRequest, say: &MockReply) -> Vec<String> {
    let mut parts: Vec<_> =
        fragments(&say.thinking).iter().map(|thought| json!({"text": thought, "thought": true})).collect();
    parts.extend(fragments(&say.text).iter().map(|said| json!({"text": said})));
    for (index, (name, arguments)) in say.calls.iter().enumerate() {
        let mut part = json!({"functionCall": {"name": name, "args": arguments}});
        if index == 0 {
            part["thoughtSignature"] = asked.sign(&arguments.to_string()).into();
        } else {
            part["functionCall"]["id"] = format!("own-{index}").into();
        }
        parts.push(part);
    }
    if say.calls.is_empty() && !say.thinking.is_empty() {
        parts.push(json!({"text": "", "thoughtSignature": asked.sign("null")}));
    }
    let data = |event: Value| format!("data: {event}\r\n\r\n");
    let mut events: Vec<_> = parts
        .iter()
        .map(|part| data(json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]})))
        .collect();
    let reason = match say.end {
        End::Dropped => return events,
        End::Error(message) => {
            return [events, vec![format!("{:#}\n", json!({"error": {"message": message}}))]].concat();
        }
        End::CutOff => "MAX_TOKENS",
        End::Filtered => "SAFETY",
        End::Whole => "STOP",
    };
    let usage = json!({"promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 20, "thoughtsTokenCount": 10, "totalTokenCount": 130});
    let mut last = json!({"finishReason": reason});
    // Google's SDK takes a chunk without content for a blocked reply.
    if say.end != End::Filtered {
        last["content"] = json!({"role": "model", "parts": [{"text": ""}]});
    }
    events.push(data(json!({"candidates": [last], "usageMetadata": usage})));
    events
}
