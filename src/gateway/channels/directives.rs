//! What an answer says of its own delivery, in OpenClaw's spelling. None of it reaches the reader.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(super) const GUIDE: &str = "You are in a chat, and your answer is sent to whoever wrote. If none is called for, or you \
    have sent it with the message tool, answer only NO_REPLY. Begin with [[reply_to_current]] to quote their message. \
    A line MEDIA:<url> attaches that file.";

const SILENCES: [&str; 2] = ["NO_REPLY", "HEARTBEAT_OK"];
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
        let (mut content, mut is_code) = (Self::default(), false);
        for line in answer.split_inclusive('\n') {
            is_code ^= line.trim_start().starts_with("```");
            if is_code {
                content.text += line;
            } else {
                content.take_line(line, current);
            }
        }
        content.text = without_silence(&content.text).into();
        Some(content).filter(|content| !content.text.is_empty() || !content.media.is_empty())
    }

    fn take_line(&mut self, line: &str, current: Option<&str>) {
        // Every other part lies between backticks.
        let parts = line.split('`').enumerate();
        let parts = parts
            .map(|(place, part)| if place % 2 == 0 { self.take_tags(part, current) } else { part.into() });
        let line = parts.collect::<Vec<_>>().join("`");
        match line.trim().strip_prefix("MEDIA:").map(str::trim) {
            // A path would have the receiver read a file of the model's choosing.
            Some(url) if self.media.len() < MAX_MEDIA && url.len() <= 4_000 && is_web_address(url) => {
                self.media.push(url.into())
            }
            Some(other) => self.text += &format!("{other}\n"),
            None if is_silence(&line) => {}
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

/// Models put it in bold, in quotes or before a full stop.
fn is_silence(word: &str) -> bool {
    let word = word.trim_matches(|c: char| !c.is_alphanumeric());
    SILENCES.iter().any(|silence| silence.eq_ignore_ascii_case(word))
}

/// They also put it before or after something that they do want to say.
fn without_silence(text: &str) -> &str {
    let is_bare = |word: &str| is_silence(word) && !word.contains('`');
    let text = text.trim();
    let text = text
        .split_once(char::is_whitespace)
        .filter(|(first, _)| is_bare(first))
        .map_or(text, |(_, rest)| rest);
    text.rsplit_once(char::is_whitespace)
        .filter(|(_, last)| is_bare(last))
        .map_or(text, |(rest, _)| rest)
        .trim()
}
