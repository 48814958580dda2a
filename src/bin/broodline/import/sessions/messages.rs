//! Translating a transcript's entries into a session's steps. A plain transcript may be in OpenAI's or Anthropic's
//! format.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem::take;

use base64::Engine;
use broodline::import::ImportedSession;
use broodline::{Image, Reply, Timestamp};
use serde_json::Value;

use crate::import::source::json::Fields;

const RESET_SUMMARY: &str = "The conversation was reset here, and nothing from before is kept.";
/// These entries change nothing that the model sees, or are boundaries, which [`replay`] handles.
const BOOKKEEPING: [&str; 8] = [
    "compaction",
    "reset",
    "leaf",
    "custom",
    "label",
    "session_info",
    "model_change",
    "thinking_level_change",
];

/// Counts each kind of thing that could not be imported.
pub(crate) type Losses = BTreeMap<&'static str, usize>;

#[derive(Default)]
struct Content {
    text: String,
    thinking: String,
    images: Vec<Image>,
}

enum Message<'a> {
    User(Content),
    Assistant {
        message: &'a Value,
        content: Content,
        calls: Vec<&'a Value>,
    },
    ToolResult {
        id: &'a str,
        is_error: bool,
        content: Content,
    },
    /// OpenClaw's own copy of what it has sent to a channel. It may stand between a call and its result.
    Mirror(Content),
    Summary(&'a str),
}

/// Adds the entries of a branch to a session.
pub(crate) fn replay(branch: &[&Value], past: &mut ImportedSession, losses: &mut Losses) {
    // Only the last boundary decides what the model saw. It stands after the entries that it keeps.
    let boundary =
        branch.iter().rposition(|entry| matches!(entry.word("type").as_str(), "compaction" | "reset"));
    let kept = boundary.map(|at| {
        let first = branch[at].text("firstKeptEntryId");
        branch[..at].iter().position(|entry| first.is_some() && entry.text("id") == first).unwrap_or(at)..at
    });
    let mut all = VecDeque::new();
    let mut now = past.started_at;
    for (index, entry) in branch.iter().enumerate() {
        now = entry.time("timestamp").or(entry.time("message.timestamp")).unwrap_or(now);
        if let Some(kept) = kept.as_ref().filter(|kept| kept.start == index) {
            all.push_back((now, Message::Summary(branch[kept.end].text("summary").unwrap_or(RESET_SUMMARY))));
        }
        all.extend(read(entry, losses).into_iter().map(|item| (now, item)));
    }
    let mut last_reply = String::new();
    while let Some((at, item)) = all.pop_front() {
        match item {
            Message::User(Content { text, images, .. }) => past.told(at, text, images),
            Message::Summary(summary) => past.summarised(at, summary),
            Message::Mirror(Content { text, .. }) if text.trim() == last_reply.trim() => {}
            Message::Mirror(Content { text, .. }) => {
                past.told(at, format!("[Sent in your name]\n{text}"), Vec::new())
            }
            Message::ToolResult { .. } => count_loss(losses, "tool results that answer no call"),
            Message::Assistant { message, content, calls } => {
                let results = take_results(&calls, &mut all);
                if results.is_empty() && matches!(message.word("stopReason").as_str(), "error" | "aborted") {
                    if !content.text.is_empty() || !calls.is_empty() {
                        count_loss(losses, "replies that were cut short");
                    }
                    continue;
                }
                last_reply.clone_from(&content.text);
                let model = [message.text("provider"), message.text("model")].into_iter().flatten();
                past.replied(at, model.collect::<Vec<_>>().join("/"), reply(message, content, &calls));
                for (at, index, is_error, Content { text, images, .. }) in results {
                    past.tool_ended(at, index, if is_error { Err(text) } else { Ok(text) }, images);
                }
            }
        }
    }
}

/// Takes these calls' results from wherever they stand before the next reply. Ids may repeat, or be missing.
fn take_results(
    calls: &[&Value],
    rest: &mut VecDeque<(Timestamp, Message<'_>)>,
) -> Vec<(Timestamp, usize, bool, Content)> {
    let mut open = HashMap::<_, VecDeque<_>>::new();
    for (index, call) in calls.iter().enumerate() {
        open.entry(call.text("id").unwrap_or_default()).or_default().push_back(index);
    }
    let mut results = Vec::new();
    let mut others = Vec::new();
    while let Some((at, mut item)) = rest.pop_front_if(|(_, item)| !matches!(item, Message::Assistant { .. }))
    {
        if let Message::ToolResult { id, is_error, content } = &mut item
            && let Some(index) = open.get_mut(*id).and_then(VecDeque::pop_front)
        {
            results.push((at, index, *is_error, take(content)));
        } else {
            others.push((at, item));
        }
    }
    others.into_iter().rev().for_each(|other| rest.push_front(other));
    results
}

fn read<'a>(entry: &'a Value, losses: &mut Losses) -> Vec<Message<'a>> {
    let message = Some(entry.at("message")).filter(|message| message.is_object()).unwrap_or(entry);
    let blocks = |kinds: &[&str]| -> Vec<&'a Value> {
        message.items("content").iter().filter(|block| kinds.contains(&block.word("type").as_str())).collect()
    };
    let marked = |mark: &str, text: &str| {
        vec![Message::User(Content { text: format!("[{mark}]\n{text}"), ..Content::default() })]
    };
    match (message.word("role").as_str(), entry.word("type").as_str()) {
        ("user" | "human" | "custom", _) | ("", "custom_message") => {
            let mut item: Vec<_> =
                blocks(&["tool_result"]).into_iter().map(|block| result(block, losses)).collect();
            item.push(Message::User(content(message, losses)));
            item
        }
        ("assistant", _) if message.word("model") == "delivery-mirror" => {
            vec![Message::Mirror(content(message, losses))]
        }
        ("assistant" | "ai" | "model", _) => {
            let mut calls = blocks(&["toolcall", "tool_call", "tooluse", "tool_use", "functioncall"]);
            calls.extend(message.items("tool_calls"));
            calls.extend(Some(message.at("function_call")).filter(|call| call.is_object()));
            vec![Message::Assistant { message, content: content(message, losses), calls }]
        }
        ("toolresult" | "tool_result" | "tool" | "function", _) => vec![result(message, losses)],
        ("system" | "developer", _) => marked("System", &content(message, losses).text),
        ("bashexecution", _) if message.is_set("excludeFromContext") => Vec::new(),
        ("bashexecution", _) => {
            let [command, output] = ["command", "output"].map(|name| message.text(name).unwrap_or_default());
            marked("The user ran a command", &format!("{command}\n{output}"))
        }
        ("", "branch_summary") => marked("A branch that was left", entry.text("summary").unwrap_or_default()),
        ("", kind) if BOOKKEEPING.contains(&kind) => Vec::new(),
        _ => {
            count_loss(losses, "entries of an unknown role or type");
            Vec::new()
        }
    }
}

fn result<'a>(message: &'a Value, losses: &mut Losses) -> Message<'a> {
    let id = ["toolCallId", "toolUseId", "tool_call_id", "tool_use_id"]
        .into_iter()
        .find_map(|name| message.text(name));
    let is_error = message.is_set("isError") || message.is_set("is_error");
    Message::ToolResult { id: id.unwrap_or_default(), is_error, content: content(message, losses) }
}

fn content(message: &Value, losses: &mut Losses) -> Content {
    let fields = ["content", "text", "parts", "message"].map(|name| message.at(name));
    let given = fields.into_iter().find(|given| !given.is_null()).unwrap_or(&Value::Null);
    let mut texts = Vec::<String>::new();
    let mut thoughts = Vec::new();
    let mut images = Vec::new();
    for block in given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice) {
        match (block, block.word("type").as_str()) {
            (Value::Null, _) => {}
            (Value::String(text), _) => texts.push(text.clone()),
            (_, "toolcall" | "tool_call" | "tooluse" | "tool_use" | "functioncall" | "tool_result") => {}
            (_, "thinking" | "redacted_thinking") => thoughts.extend(block.text("thinking")),
            (_, "image" | "image_url") => match image(block) {
                Some(image) => images.push(image),
                None => {
                    texts.push("[An image here is lost.]".into());
                    count_loss(losses, "images that are missing, too large or of another format");
                }
            },
            _ if let Some(text) = block.at("text").as_str() => texts.push(text.into()),
            (_, "") => texts.push(block.to_string()),
            _ => count_loss(losses, "parts of messages that are neither text nor images"),
        }
    }
    Content { text: texts.join("\n"), thinking: thoughts.join("\n"), images }
}

fn image(block: &Value) -> Option<Image> {
    let data = ["data", "source.data", "image_url.url"].into_iter().find_map(|path| block.text(path))?;
    Image::new(&base64::prelude::BASE64_STANDARD.decode(data.rsplit(',').next()?).ok()?).ok()
}

fn reply(message: &Value, content: Content, calls: &[&Value]) -> Reply {
    let mut reply = calls.iter().fold(Reply::text(content.text), |reply, call| {
        let call = Some(call.at("function")).filter(|inner| inner.is_object()).unwrap_or(call);
        let given = [call.at("arguments"), call.at("input")].into_iter().find(|given| !given.is_null());
        let arguments = given.map(|given| given.as_str().map_or_else(|| given.to_string(), String::from));
        reply.and_call(call.text("name").unwrap_or("unknown"), arguments.unwrap_or("{}".into()))
    });
    let [input, output, read, written] = ["input", "output", "cacheRead", "cacheWrite"]
        .map(|name| message.at("usage").count(name).unwrap_or(0).min(u32::MAX.into()));
    reply.usage.cache_read_tokens = read;
    reply.usage.cache_write_tokens = written;
    reply.thinking = content.thinking;
    reply.with_usage(input + read + written, output)
}

fn count_loss(losses: &mut Losses, what: &'static str) {
    *losses.entry(what).or_default() += 1;
}
