//! What an answer says of its own delivery, in OpenClaw's spelling. None of it reaches the reader.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(super) const GUIDE: &str = "You are in a chat, and your answer is sent to whoever wrote. If none is called for, or you \
    have sent it with the message tool, answer only NO_REPLY. Begin with [[reply_to_current]] to quote their message. \
    A line MEDIA:<url> attaches that file.";

const SILENCES: [&str; 2] = ["NO_REPLY", "HEARTBEAT_OK"];
const SENTENCE_ENDS: [char; 7] = ['.', '!', '?', '…', '。', '！', '？'];
const MAX_TAG_BYTES: usize = 250;
const MAX_MEDIA: usize = 20;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub(super) struct Content {
    pub(super) text: String,
    /// The id of the message to quote.
    pub(super) reply_to: Option<String>,
    /// URLs.
    pub(super) media: Vec<String>,
    pub(super) audio_as_voice: bool,
}

impl Content {
    pub(super) fn plain(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    /// `None` if nothing is to be sent. `current` is the id of the message that is being answered.
    pub(super) fn read(answer: &str, current: Option<&str>) -> Option<Self> {
        let (mut content, mut fence) = (Self::default(), None::<&str>);
        for line in answer.split_inclusive('\n') {
            let was_code = fence.is_some();
            fence = match fence {
                Some(open) => Some(open).filter(|open| !closes(line, open)),
                None => opening_fence(line),
            };
            if was_code || fence.is_some() {
                content.text += line;
            } else {
                content.take_line(line, current);
            }
        }
        content.text = without_silence(&content.text).into();
        Some(content).filter(|content| !content.text.is_empty() || !content.media.is_empty())
    }

    fn take_line(&mut self, line: &str, current: Option<&str>) {
        let (mut kept, mut rest) = (String::new(), line);
        while let Some(code) = code_span(rest) {
            kept += &self.take_tags(&rest[..code.start], current);
            kept += &rest[code.clone()];
            rest = &rest[code.end..];
        }
        let line = kept + &self.take_tags(rest, current);
        match line.trim().strip_prefix("MEDIA:").map(str::trim) {
            // A path would have the receiver read a file of the model's choosing.
            Some(url) if self.media.len() < MAX_MEDIA && url.len() <= 4_000 && is_web_address(url) => {
                self.media.push(url.into())
            }
            Some(other) => self.text += &format!("{other}\n"),
            None if is_marker(&line) => {}
            None => self.text += &line,
        }
    }

    fn take_tags(&mut self, mut text: &str, current: Option<&str>) -> String {
        let mut kept = String::new();
        while let Some((before, after)) = text.split_once("[[") {
            kept += before;
            let tag = after[..after.floor_char_boundary(MAX_TAG_BYTES)].split_once("]]").map(|(tag, _)| tag);
            text = match tag.filter(|tag| self.obey(tag, current)) {
                Some(tag) if kept.is_empty() || kept.ends_with(' ') => {
                    after[tag.len() + 2..].trim_start_matches(' ')
                }
                Some(tag) => &after[tag.len() + 2..],
                None => {
                    kept += "[[";
                    after
                }
            };
        }
        kept + text
    }

    /// Whether it is a directive.
    fn obey(&mut self, tag: &str, current: Option<&str>) -> bool {
        let (name, value) =
            tag.split_once(':').map_or((tag, None), |(name, value)| (name, Some(value.trim())));
        match (name.trim().to_lowercase().as_str(), value) {
            ("reply_to_current", None) | ("reply_to", Some("current")) => {
                self.reply_to = current.map(Into::into)
            }
            ("reply_to", Some(id)) => self.reply_to = Some(id.into()).filter(|id: &String| !id.is_empty()),
            ("audio_as_voice", None) => self.audio_as_voice = true,
            _ => return false,
        }
        true
    }
}

fn is_web_address(text: &str) -> bool {
    reqwest::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

/// The backticks or tildes that begin a block of code. With more backticks on their line they are only a span.
fn opening_fence(line: &str) -> Option<&str> {
    let line = line.trim_start();
    let mark = line.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
    let (fence, rest) = line.split_at(line.len() - line.trim_start_matches(mark).len());
    Some(fence).filter(|fence| fence.len() >= 3 && (mark == '~' || !rest.contains('`')))
}

fn closes(line: &str, fence: &str) -> bool {
    line.trim().strip_prefix(fence).is_some_and(|rest| rest.chars().all(|c| fence.starts_with(c)))
}

/// The first code in a line: from some backticks to the next run of as many. Those with no such run are text.
fn code_span(line: &str) -> Option<Range<usize>> {
    let run_after = |from: usize| {
        let start = from + line[from..].find('`')?;
        Some(start..line.len() - line[start..].trim_start_matches('`').len())
    };
    let runs = |from| std::iter::successors(run_after(from), |run| run_after(run.end));
    runs(0).find_map(|open| Some(open.start..runs(open.end).find(|close| close.len() == open.len())?.end))
}

/// Models put it in bold, in quotes or before a full stop.
fn is_wrapping(c: char) -> bool {
    !c.is_alphanumeric() && c != '`'
}

/// Beside other text only the exact spelling counts, since `no_reply` may be what the answer is about.
fn is_marker(word: &str) -> bool {
    SILENCES.contains(&word.trim_matches(is_wrapping))
}

/// They also put it before or after something that they do want to say, with a space or without.
fn without_silence(text: &str) -> &str {
    let text = text.trim();
    let word = text.trim_matches(|c: char| !c.is_alphanumeric() && c != '\n');
    if SILENCES.iter().any(|silence| silence.eq_ignore_ascii_case(word)) {
        return "";
    }
    let first = text.split_once(char::is_whitespace).filter(|(first, _)| is_marker(first));
    let text = first.map_or(text, |(_, rest)| rest);
    let last = text.rsplit(char::is_whitespace).next().unwrap_or_default();
    let bare = last.trim_end_matches(is_wrapping);
    let kept = match SILENCES.iter().find_map(|silence| bare.strip_suffix(silence)) {
        Some(head) if head.trim_end_matches('*').ends_with(SENTENCE_ENDS) => {
            if last[bare.len()..].starts_with('*') { head.trim_end_matches('*') } else { head }
        }
        _ if is_marker(last) => "",
        _ => last,
    };
    text[..text.len() - last.len() + kept.len()].trim()
}
