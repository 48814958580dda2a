//! `codex exec --json`.

use std::io;

use serde_json::Value;

use super::dialect::{Call, Dialect, News, growth, parse, text};

pub(super) const LOGIN: [&str; 4] =
    ["CODEX_ACCESS_TOKEN", "CODEX_API_KEY", "CODEX_CA_CERTIFICATE", "CODEX_HOME"];

const COUNTS: [&str; 4] =
    ["input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens"];

#[derive(Default)]
pub(super) struct Codex {
    /// Empty until it has one.
    thread: String,
    /// It reports a thread's tokens since its very start, so what is charged is stored after the thread's id.
    charged: [u64; 4],
    last_message: Option<String>,
}

impl Codex {
    pub(super) fn new(resumed: Option<&str>) -> Self {
        let mut words = resumed.unwrap_or_default().split(' ');
        let thread = words.next().unwrap_or_default().into();
        let charged = [(); 4].map(|()| words.next().and_then(|count| count.parse().ok()).unwrap_or(0));
        Self { thread, charged, last_message: None }
    }

    fn kept(&self) -> News {
        News::Kept(format!("{} {}", self.thread, self.charged.map(|count| count.to_string()).join(" ")))
    }

    fn said(&mut self, item: &Value) -> News {
        let message = text(&item["text"]);
        let gap = if self.last_message.replace(message.into()).is_some() { "\n\n" } else { "" };
        News::Text(format!("{gap}{message}"))
    }
}

impl Dialect for Codex {
    fn call(&mut self, own: &[String], prompt: &str, message: &str) -> io::Result<Call> {
        // `resume` refuses most options after it, such as `--sandbox`.
        let resume = Some(["resume", &self.thread]).filter(|_| !self.thread.is_empty());
        let words = ["exec"].into_iter().chain(own.iter().map(String::as_str)).chain(["--json"]);
        let arguments = words.chain(resume.into_iter().flatten()).chain(["-"]).map(Into::into).collect();
        Ok(Call::with_prompt_first(arguments, resume.is_none().then_some(prompt), message))
    }

    fn read(&mut self, line: &str) -> Vec<News> {
        let line = parse(line);
        let item = &line["item"];
        match text(&line["type"]) {
            "thread.started" => {
                self.thread = text(&line["thread_id"]).into();
                vec![News::Opened]
            }
            "item.completed" if item["type"] == "agent_message" => vec![self.kept(), self.said(item)],
            // Killed at `turn.started`, it would resume without the message. An item of error is only a warning.
            "item.started" | "item.completed" if item["type"] != "error" => vec![self.kept()],
            "turn.completed" => {
                let total = COUNTS.map(|name| line["usage"][name].as_u64().unwrap_or(0));
                let used = News::Used(growth(&mut self.charged, total), None);
                vec![News::Answer(self.last_message.take().unwrap_or_default()), self.kept(), used]
            }
            "turn.failed" => vec![News::Failed(text(&line["error"]["message"]).into())],
            _ => Vec::new(),
        }
    }
}
