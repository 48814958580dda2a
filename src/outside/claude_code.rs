//! `claude --print --output-format stream-json`.

use std::collections::HashMap;
use std::io::{self, Write};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::dialect::{Call, Dialect, News, growth, parse, text};
use crate::Money;

/// The address goes with the keys, so that a gateway's key is never sent elsewhere.
pub(super) const LOGIN: [&str; 5] = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_BASE_URL",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CONFIG_DIR",
];

const STREAM: [&str; 4] =
    ["--print", "--output-format=stream-json", "--verbose", "--include-partial-messages"];
const CALL_COUNTS: [&str; 4] =
    ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
const MODEL_COUNTS: [&str; 4] =
    ["inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];

#[derive(Default)]
pub(super) struct ClaudeCode {
    resumed: Option<String>,
    /// An argument could not hold a long prompt, and every user of the machine could read it.
    prompt_file: Option<NamedTempFile>,
    /// What is charged for each model call since the last result. Several lines repeat a call's counts.
    calls: HashMap<String, [u64; 4]>,
    streaming_call: String,
    has_spoken: bool,
}

impl ClaudeCode {
    pub(super) fn new(resumed: Option<&str>) -> Self {
        Self { resumed: resumed.map(Into::into), ..Self::default() }
    }

    fn streamed(&mut self, event: &Value) -> Option<News> {
        match text(&event["type"]) {
            "message_start" => {
                self.streaming_call = text(&event["message"]["id"]).into();
                Some(self.used(self.streaming_call.clone(), &event["message"]["usage"]))
            }
            "message_delta" => Some(self.used(self.streaming_call.clone(), &event["usage"])),
            "content_block_start" if event["content_block"]["type"] == "text" => {
                std::mem::replace(&mut self.has_spoken, true).then(|| News::Text("\n\n".into()))
            }
            "content_block_delta" => event["delta"]["text"].as_str().map(|delta| News::Text(delta.into())),
            _ => None,
        }
    }

    /// Its cost comes with the result. A charge with none would mark the session's cost as unknown.
    fn used(&mut self, call: String, usage: &Value) -> News {
        let more = growth(self.calls.entry(call).or_default(), counts(usage, CALL_COUNTS));
        News::Used(more, Some(Money::default()))
    }

    /// A result also counts the calls that no line showed. One run has several if it works in the background.
    fn settle(&mut self, result: &Value) -> News {
        let mut charged = sum(self.calls.drain().map(|(_, counts)| counts));
        // `total_cost_usd` and `modelUsage` run on across resumes, so they serve only a version that has no other.
        let models = result.get("model_usage_since_last_result").unwrap_or(&result["modelUsage"]);
        let models = || models.as_object().into_iter().flat_map(|models| models.values());
        let cost: f64 = models().filter_map(|model| model["costUSD"].as_f64()).sum();
        let all = sum(models().map(|model| counts(model, MODEL_COUNTS)));
        News::Used(growth(&mut charged, all), Some(Money::from(cost)))
    }
}

impl Dialect for ClaudeCode {
    fn call(&mut self, own: &[String], prompt: &str, message: &str) -> io::Result<Call> {
        let mut arguments: Vec<_> = own.iter().cloned().chain(STREAM.map(Into::into)).collect();
        arguments.extend(self.resumed.iter().map(|id| format!("--resume={id}")));
        if !prompt.is_empty() {
            let file = self.prompt_file.insert(NamedTempFile::with_prefix("broodline-prompt-")?);
            file.write_all(prompt.as_bytes())?;
            arguments.push(format!("--append-system-prompt-file={}", file.path().display()));
        }
        // With a slash at its very start, it would be taken for one of the program's own commands.
        let input = if message.starts_with('/') { format!(" {message}") } else { message.into() };
        Ok(Call { arguments, input })
    }

    fn read(&mut self, line: &str) -> Vec<News> {
        let line = parse(line);
        let message = &line["message"];
        match text(&line["type"]) {
            "system" if line["subtype"] == "init" => {
                // It has read the file by now, which `kill -9` would leave behind.
                self.prompt_file = None;
                vec![News::Opened]
            }
            "stream_event" if line["parent_tool_use_id"].is_null() => {
                self.streamed(&line["event"]).into_iter().collect()
            }
            // It names its session from the first line, but saves the message only a little later.
            "assistant" if message["model"] != "<synthetic>" => vec![
                News::Kept(text(&line["session_id"]).into()),
                self.used(text(&message["id"]).into(), &message["usage"]),
            ],
            "result" if line["is_error"] == true => vec![News::Failed(cause(&line)), self.settle(&line)],
            "result" => vec![News::Answer(text(&line["result"]).into()), self.settle(&line)],
            _ => Vec::new(),
        }
    }
}

/// Its count of input leaves out what is cached, and ours does not.
fn counts(usage: &Value, names: [&str; 4]) -> [u64; 4] {
    let [input, output, read, written] = names.map(|name| usage[name].as_u64().unwrap_or(0));
    [input.saturating_add(read).saturating_add(written), output, read, written]
}

fn sum(all: impl Iterator<Item = [u64; 4]>) -> [u64; 4] {
    all.fold([0; 4], |sum, more| std::array::from_fn(|index| sum[index].saturating_add(more[index])))
}

fn cause(result: &Value) -> String {
    let said = [&result["result"], &result["errors"][0], &result["subtype"]];
    said.into_iter().map(text).find(|cause| !cause.is_empty()).unwrap_or_default().into()
}
