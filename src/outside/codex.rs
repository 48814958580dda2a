//! The protocol of `codex exec --json`.

use std::io;

use serde_json::Value;

use super::protocol::{Invocation, Protocol, Update, parse, text, usage_since};

pub(super) const AUTH_VARIABLES: [&str; 4] =
    ["CODEX_ACCESS_TOKEN", "CODEX_API_KEY", "CODEX_CA_CERTIFICATE", "CODEX_HOME"];

const COUNTS: [&str; 4] =
    ["input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens"];

#[derive(Default)]
pub(super) struct Codex {
    /// The thread id, which is empty until Codex reports one.
    thread: String,
    /// Codex reports a thread's total tokens, so the amount already charged is stored after the thread id.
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

    fn resumable(&self) -> Update {
        Update::Resumable(format!(
            "{} {}",
            self.thread,
            self.charged.map(|count| count.to_string()).join(" ")
        ))
    }

    fn message_text(&mut self, item: &Value) -> Update {
        let message = text(&item["text"]);
        let gap = if self.last_message.replace(message.into()).is_some() { "\n\n" } else { "" };
        Update::Text(format!("{gap}{message}"))
    }
}

impl Protocol for Codex {
    fn call(&mut self, user_arguments: &[String], prompt: &str, message: &str) -> io::Result<Invocation> {
        // `resume` refuses most options after it, such as `--sandbox`.
        let resume = Some(["resume", &self.thread]).filter(|_| !self.thread.is_empty());
        let words = ["exec"].into_iter().chain(user_arguments.iter().map(String::as_str)).chain(["--json"]);
        let arguments = words.chain(resume.into_iter().flatten()).chain(["-"]).map(Into::into).collect();
        Ok(Invocation::with_prompt_first(arguments, resume.is_none().then_some(prompt), message))
    }

    fn read(&mut self, line: &str) -> Vec<Update> {
        let line = parse(line);
        let item = &line["item"];
        match text(&line["type"]) {
            "thread.started" => {
                self.thread = text(&line["thread_id"]).into();
                vec![Update::Opened]
            }
            "item.completed" if item["type"] == "agent_message" => {
                vec![self.resumable(), self.message_text(item)]
            }
            // If Codex were killed at `turn.started`, it would resume without the message. An error item is only a
            // warning.
            "item.started" | "item.completed" if item["type"] != "error" => vec![self.resumable()],
            "turn.completed" => {
                let total = COUNTS.map(|name| line["usage"][name].as_u64().unwrap_or(0));
                let used = Update::Usage(usage_since(&mut self.charged, total), None);
                vec![Update::Answer(self.last_message.take().unwrap_or_default()), self.resumable(), used]
            }
            "turn.failed" => vec![Update::Failed(text(&line["error"]["message"]).into())],
            _ => Vec::new(),
        }
    }
}
