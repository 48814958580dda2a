//! The demo's model. Like a real one it knows only what is in the request, so all that it reports
//! after the kill has come through the store.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::Duration;

use broodline::{ErrorClass, Keys, Message, Model, ModelError, Reply, Request, async_trait};
use serde_json::{Value, json};

pub(super) const STEER: &str = "Also name your longest file.";
const LEAD: &str = "Have subagents survey these files, and add up their reports:";
pub(super) const SURVEY: &str = "Count the lines of these files:";
pub(super) const KEYS: [&str; 2] = ["demo-key-one", "demo-key-two"];
const SUBAGENTS: usize = 4;
/// A subagent spreads its reads over this many replies.
const ROUNDS: usize = 6;
pub(super) const PAUSE: Duration = Duration::from_millis(550);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// The first key is rate-limited, and no subagent finishes, so the kill always finds work to cut short.
    BeforeKill,
    AfterKill,
}

pub(super) struct SurveyModel {
    phase: Phase,
    keys: Keys,
}

impl SurveyModel {
    pub(super) fn new(phase: Phase) -> Self {
        Self { phase, keys: Keys::new("demo", KEYS) }
    }
}

pub(super) fn task(files: &[String]) -> String {
    format!("{LEAD}\n{}", files.join("\n"))
}

#[async_trait]
impl Model for SurveyModel {
    fn name(&self) -> &str {
        "demo/rules"
    }

    fn keys(&self) -> Option<&Keys> {
        Some(&self.keys)
    }

    async fn call(&self, request: Request<'_>) -> Result<Reply, ModelError> {
        tokio::time::sleep(PAUSE).await;
        let mut task = request.messages.first().map_or("", Message::text).lines();
        let is_lead = task.next() == Some(LEAD);
        let files: Vec<_> = task.collect();
        if is_lead {
            return Ok(if request.messages.len() == 1 {
                join(delegate(&files))
            } else {
                add_up(request.messages)
            });
        }
        let reply = survey(&files, request.messages);
        if self.phase == Phase::BeforeKill {
            if request.key.is_some_and(|key| key.expose_secret() == KEYS[0]) {
                return Err(ModelError::new(ErrorClass::RateLimit, "too many requests")
                    .retry_after(Duration::from_secs(60)));
            }
            if reply.calls.is_empty() {
                std::future::pending::<()>().await;
            }
        }
        Ok(reply)
    }
}

pub(super) fn delegate(files: &[&str]) -> Reply {
    let spawn = |reply: Reply, part: usize| {
        let share = &files[files.len() * part / SUBAGENTS..files.len() * (part + 1) / SUBAGENTS];
        let label = format!("part {} ({} files)", part + 1, share.len());
        reply.and_call(
            "sessions_spawn",
            json!({"task": format!("{SURVEY}\n{}", share.join("\n")), "label": label}),
        )
    };
    (0..SUBAGENTS).fold(Reply::default(), spawn)
}

pub(super) fn join(reply: Reply) -> Reply {
    reply.and_call("sessions_yield", json!({"until": "all"}))
}

/// What the history shows of one file.
#[derive(Clone, Copy, Default)]
struct FileProgress {
    lines: usize,
    is_done: bool,
}

pub(super) fn survey(files: &[&str], history: &[Message]) -> Reply {
    let readings = readings(history);
    let reading = |file: &str| readings.get(file).copied().unwrap_or_default();
    let unread = files.iter().filter(|file| !reading(file).is_done).take(files.len().div_ceil(ROUNDS));
    let read = |reply: Reply, file: &&str| {
        reply.and_call("read", json!({"path": file, "offset": reading(file).lines + 1}))
    };
    let reads = unread.fold(Reply::default(), read);
    if !reads.calls.is_empty() {
        return reads;
    }
    let mut report = vec![format!("I read {} files.", files.len())];
    report.extend(files.iter().map(|file| format!("count {} {file}", reading(file).lines)));
    let is_steered =
        history.iter().any(|message| matches!(message, Message::User { text, .. } if text.ends_with(STEER)));
    if is_steered {
        let longest = files.iter().max_by_key(|file| reading(file).lines);
        let longest = longest.map_or("none".into(), |file| format!("{file}, {} lines", reading(file).lines));
        report.push(format!("longest {longest}"));
    }
    Reply::text(report.join("\n"))
}

fn readings(history: &[Message]) -> HashMap<String, FileProgress> {
    let mut paths = HashMap::new();
    let mut readings = HashMap::<String, FileProgress>::new();
    for message in history {
        match message {
            Message::Assistant { calls, .. } => paths.extend(calls.iter().filter_map(|call| {
                Some((
                    call.id,
                    serde_json::from_str::<Value>(&call.arguments).ok()?["path"].as_str()?.to_owned(),
                ))
            })),
            Message::Tool { call, text, is_error, .. } => {
                let reading = readings.entry(paths.remove(call).unwrap_or_default()).or_default();
                // The model sees only a tool's text, so like a real one it goes by the wording.
                let has_more = text
                    .lines()
                    .last()
                    .is_some_and(|note| note.starts_with("[Line") && note.contains("use offset="));
                if *is_error {
                    // A read that the steer cancelled is worth another try; one that failed is not.
                    reading.is_done =
                        !text.starts_with("Not started") && !text.starts_with("Outcome unknown");
                } else {
                    reading.lines += text.lines().count() - usize::from(has_more);
                    reading.is_done = !has_more;
                }
            }
            _ => {}
        }
    }
    readings
}

/// The lines of what the subagents have reported.
pub(super) fn reports(history: &[Message]) -> impl Iterator<Item = &str> {
    history
        .iter()
        .skip(1)
        .filter(|message| matches!(message, Message::User { .. }))
        .flat_map(|report| report.text().lines())
}

/// The files and the lines of each extension, most lines first.
pub(super) fn by_kind(history: &[Message]) -> Vec<(String, (usize, usize))> {
    let mut kinds = BTreeMap::<String, (usize, usize)>::new();
    for (lines, file) in reports(history).filter_map(|line| line.strip_prefix("count ")?.split_once(' ')) {
        let kind = Path::new(file)
            .extension()
            .map_or("(none)".into(), |kind| format!(".{}", kind.to_string_lossy()));
        let (file_count, line_count) = kinds.entry(kind).or_default();
        *file_count += 1;
        *line_count += lines.parse().unwrap_or(0);
    }
    let mut kinds: Vec<_> = kinds.into_iter().collect();
    kinds.sort_by_key(|(_, (_, lines))| std::cmp::Reverse(*lines));
    kinds
}

fn add_up(history: &[Message]) -> Reply {
    let kinds = by_kind(history);
    let (files, lines) = kinds.iter().fold((0, 0), |sum, (_, kind)| (sum.0 + kind.0, sum.1 + kind.1));
    let mut answer = vec![format!("Surveyed {files} text files, with {lines} lines.")];
    answer.extend(
        kinds
            .iter()
            .take(8)
            .map(|(kind, (files, lines))| format!("  {kind:<8} {files:>4} files {lines:>7} lines")),
    );
    let longest = reports(history).filter_map(|line| line.strip_prefix("longest "));
    answer.extend(longest.map(|longest| format!("The steered subagent's longest file: {longest}.")));
    Reply::text(answer.join("\n"))
}
