//! The model of `demo --web`. It surveys as the terminal demo's model does, and also streams, needs an approval and draws a chart.

use std::time::Duration;

use broodline::{
    Arguments, BoxError, ErrorClass, Keys, Message, Model, ModelError, Price, Reply, Request, Tool,
    ToolContext, ToolDefinition, async_trait,
};
use serde_json::json;

use super::survey_model::{self, KEYS, PAUSE, SURVEY};

const WEIGH: &str = "Find how many bytes these files take.";
const WORD_PAUSE: Duration = Duration::from_millis(25);
const KINDS_SHOWN: usize = 8;

pub(super) struct DashboardModel {
    pub(super) files: Vec<String>,
    pub(super) keys: Keys,
}

#[async_trait]
impl Model for DashboardModel {
    fn name(&self) -> &str {
        "demo/rules"
    }

    fn keys(&self) -> Option<&Keys> {
        Some(&self.keys)
    }

    fn price(&self) -> Option<Price> {
        Some(Price::new(0.25, 2.0))
    }

    async fn call(&self, request: Request<'_>) -> Result<Reply, ModelError> {
        tokio::time::sleep(PAUSE * 2).await;
        let history = request.messages;
        let mut task = history.first().map_or("", Message::text).lines();
        let reply = match task.next() {
            Some(WEIGH) if request.key.is_some_and(|key| key.expose_secret() == KEYS[0]) => {
                return Err(ModelError::new(ErrorClass::RateLimit, "too many requests")
                    .retry_after(Duration::from_secs(90)));
            }
            Some(WEIGH) => match history.iter().rev().find(|message| matches!(message, Message::Tool { .. }))
            {
                Some(result) => Reply::text(format!("size {}", result.text())),
                None => Reply::call("weigh", json!({})),
            },
            Some(SURVEY) => survey_model::survey(&task.collect::<Vec<_>>(), history),
            _ => self.lead(history),
        };
        for word in reply.text.split_inclusive(' ').take(200) {
            request.stream_text(word);
            tokio::time::sleep(WORD_PAUSE).await;
        }
        Ok(reply)
    }
}

impl DashboardModel {
    fn lead(&self, history: &[Message]) -> Reply {
        let has_called = |tool: &str| {
            history.iter().any(|it| matches!(it, Message::Assistant { calls, .. } if calls.iter().any(|call| call.name == tool)))
        };
        let kinds = survey_model::by_kind(history);
        let size = survey_model::reports(history).find_map(|line| line.strip_prefix("size "));
        if !has_called("sessions_spawn") {
            let mut reply =
                survey_model::delegate(&self.files.iter().map(String::as_str).collect::<Vec<_>>());
            reply.text = "Whatever I am asked, I **survey this directory**. Four subagents count lines, and a fifth weighs the files.".into();
            return survey_model::join(
                reply.and_call("sessions_spawn", json!({"task": WEIGH, "label": "size on disk"})),
            );
        }
        if !has_called("canvas") {
            return Reply::call("canvas", json!({"title": "Lines by kind of file", "html": chart(&kinds)}));
        }
        let rows = kinds
            .iter()
            .take(KINDS_SHOWN)
            .map(|(kind, (files, lines))| format!("| `{kind}` | {files} | {lines} |\n"));
        Reply::text(format!(
            "## The survey\n\n| Kind | Files | Lines |\n|---|---:|---:|\n{}\nTheir size: {}",
            rows.collect::<String>(),
            size.unwrap_or("not reported.")
        ))
    }
}

fn chart(kinds: &[(String, (usize, usize))]) -> String {
    let max_lines = kinds.iter().map(|(_, (_, lines))| *lines).max().unwrap_or(0).max(1);
    let bars = kinds.iter().take(KINDS_SHOWN).map(|(kind, (_, lines))| {
        let kind: String = kind.chars().filter(|c| c.is_alphanumeric() || *c == '.').collect();
        format!(
            r#"<span>{kind}</span><div style="width:{}%"></div><b>{lines}</b>"#,
            (100 * lines / max_lines).max(1)
        )
    });
    let style = ":root{color-scheme:light dark}\
        body{display:grid;grid-template-columns:auto 1fr auto;gap:10px 14px;align-content:start;margin:24px;\
        font:14px system-ui}div{background:light-dark(#6366f1,#818cf8);border-radius:4px}b{text-align:right}";
    format!("<!doctype html><style>{style}</style>{}", bars.collect::<String>())
}

/// Adds up the sizes of these files, once the user allows it.
pub(super) struct Weigh(pub(super) Vec<String>);

#[async_trait]
impl Tool for Weigh {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::with_schema("weigh", "Add up the sizes of the files.", json!({"type": "object"}))
    }

    async fn call(&self, _: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        cx.ask_approval("look up file sizes", &format!("the {} files of the survey", self.0.len())).await?;
        let bytes: u64 = self.0.iter().flat_map(std::fs::metadata).map(|file| file.len()).sum();
        Ok(format!("{bytes} bytes."))
    }
}
