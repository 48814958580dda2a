//! Separates the thinking that some models write into their text, between `<think>` or `<thinking>` tags.
//!
//! A tag counts by where it stands: at the start of a line, or right after a sentence. In code, in quotation marks
//! or inside a sentence it is ordinary text.

const TAGS: [(&str, &str); 2] = [("<think>", "</think>"), ("<thinking>", "</thinking>")];
/// This many backticks open a fenced code block, which continues past the end of the line.
const FENCE: usize = 3;

pub(super) enum Span<'a> {
    Text(&'a str),
    Thinking(&'a str),
}

/// Splits streamed text into answer and thinking. The result does not depend on chunk boundaries.
#[derive(Default)]
pub(super) struct ThinkTags {
    /// Text that is held back, since it may be the start of a tag or of a longer run of backticks.
    pending: String,
    state: State,
    line: Line,
    has_text: bool,
    has_thinking: bool,
    /// Whether the server sends thinking apart from the text.
    has_separate_thinking: bool,
    /// The bytes of answer so far.
    text_bytes: usize,
    /// The bytes of the latest span of thinking.
    thought: usize,
    /// The offset in the answer and the length of a closing tag whose opening tag was in the prompt.
    lone_close: Option<(usize, usize)>,
    /// Whether a sentence has named an opening tag, to which a closing tag may then belong.
    has_named_tag: bool,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Text,
    /// Inside code that this many backticks opened.
    Code(usize),
    /// Inside thinking that this tag closes.
    Thinking(&'static str),
}

/// What the answer's current line has had so far.
#[derive(Clone, Copy, Default)]
struct Line {
    last: Option<char>,
    last_visible: Option<char>,
    is_quoted: bool,
    is_escaped: bool,
}

impl Line {
    fn add(&mut self, next: char) {
        if next == '\n' {
            *self = Self::default();
            return;
        }
        self.is_quoted ^= next == '"' && !self.is_escaped;
        self.is_escaped = next == '\\' && !self.is_escaped;
        self.last = Some(next);
        if !next.is_whitespace() {
            self.last_visible = Some(next);
        }
    }
}

/// Whether this is the end of a sentence, or nothing at all.
fn is_boundary(last: Option<char>) -> bool {
    last.is_none_or(|last| ".!?。！？".contains(last))
}

/// Whether a sentence goes on after a tag, or `None` if more text is needed to tell.
fn continues_sentence(after: &str) -> Option<bool> {
    let mut after = after.chars();
    match after.next()? {
        ' ' => Some(after.next()?.is_lowercase()),
        next => Some(",;)".contains(next)),
    }
}

impl ThinkTags {
    pub(super) fn push(&mut self, delta: &str, mut emit: impl FnMut(Span<'_>)) {
        self.pending += delta;
        self.scan(false, &mut emit);
    }

    pub(super) fn note_separate_thinking(&mut self) {
        self.has_separate_thinking = true;
    }

    pub(super) fn flush(&mut self, mut emit: impl FnMut(Span<'_>)) {
        self.scan(true, &mut emit);
    }

    /// Corrects what was streamed, where only the whole reply shows what a tag meant.
    pub(super) fn correct(&self, text: &mut String, thinking: &mut String) {
        // A tag that follows answer text and is never closed is ordinary text.
        let is_open = |close: &str| matches!(self.state, State::Thinking(until) if until == close);
        if let Some((open, _)) = TAGS.iter().find(|(_, close)| self.has_text && is_open(close)) {
            let rest = thinking.split_off(thinking.floor_char_boundary(thinking.len() - self.thought));
            *text += &format!("{open}{rest}");
        }
        if let Some((offset, length)) = self.lone_close {
            let thought = text[..offset].trim();
            let unopened = TAGS.iter().find_map(|(open, _)| thought.strip_prefix(open));
            thinking.insert_str(0, unopened.unwrap_or(thought));
            *text = text[offset + length..].trim_start().into();
        }
    }

    fn scan(&mut self, is_end: bool, emit: &mut impl FnMut(Span<'_>)) {
        let mut pending = std::mem::take(&mut self.pending);
        let mut rest = pending.as_str();
        loop {
            let (plain, marked) = rest.split_at(rest.find(['<', '`', '\n']).unwrap_or(rest.len()));
            self.emit(plain, emit);
            rest = marked;
            if rest.is_empty() {
                break;
            }
            let Some((length, next)) = self.step(rest, is_end) else { break };
            if matches!(self.state, State::Thinking(_)) == matches!(next, State::Thinking(_)) {
                self.emit(&rest[..length], emit);
            } else {
                (self.has_thinking, self.thought) = (true, 0);
            }
            (rest, self.state) = (&rest[length..], next);
        }
        let used = pending.len() - rest.len();
        pending.drain(..used);
        self.pending = pending;
    }

    /// Returns the length of the next token and the state after it, or `None` if more text is needed to tell.
    fn step(&mut self, rest: &str, is_end: bool) -> Option<(usize, State)> {
        let ticks = rest.len() - rest.trim_start_matches('`').len();
        Some(match self.state {
            State::Thinking(close) if rest.starts_with(close) => (close.len(), State::Text),
            State::Thinking(close) if close.starts_with(rest) && !is_end => return None,
            State::Thinking(_) => (1, self.state),
            // A run that never ends would be scanned anew with each chunk.
            _ if ticks == rest.len() && ticks < 64 && !is_end => return None,
            State::Text if ticks > 0 => (ticks, State::Code(ticks)),
            State::Text => return self.step_in_text(rest, is_end),
            State::Code(opened) if ticks == opened || (opened >= FENCE && ticks > opened) => {
                (ticks, State::Text)
            }
            State::Code(opened) if opened < FENCE && rest.starts_with('\n') => (1, State::Text),
            State::Code(_) => (ticks.max(1), self.state),
        })
    }

    fn step_in_text(&mut self, rest: &str, is_end: bool) -> Option<(usize, State)> {
        let mut tags = TAGS.iter().flat_map(|(open, close)| [(*open, Some(*close)), (*close, None)]);
        let Some((tag, close)) = tags.find(|(tag, _)| rest.starts_with(tag) || tag.starts_with(rest)) else {
            return Some((1, State::Text));
        };
        let Some(after) = rest.strip_prefix(tag) else { return is_end.then_some((1, State::Text)) };
        let is_word = continues_sentence(after).or(is_end.then_some(false))?;
        let Line { last, last_visible, is_quoted, .. } = self.line;
        if let Some(close) = close {
            if !is_word && !is_quoted && (is_boundary(last) || !self.has_text) {
                return Some((tag.len(), State::Thinking(close)));
            }
            self.has_named_tag |= self.has_text;
        } else if !is_word && self.lone_close.is_none() && !self.has_named_tag {
            // A JSON string has no line break, so a tag at the end of a line is not in one.
            let ends_line = after.starts_with(['\r', '\n']) && last == last_visible;
            let stands_apart = ends_line || (!is_quoted && is_boundary(last_visible));
            let is_in_answer = self.has_text && (self.has_thinking || self.has_separate_thinking);
            if stands_apart && !is_in_answer {
                self.lone_close = Some((self.text_bytes, tag.len()));
            }
        }
        Some((tag.len(), State::Text))
    }

    fn emit(&mut self, text: &str, emit: &mut impl FnMut(Span<'_>)) {
        if let State::Thinking(_) = self.state {
            self.thought += text.len();
            if !text.is_empty() {
                emit(Span::Thinking(text));
            }
            return;
        }
        // The blank lines between the thinking and the answer are part of neither.
        let text = if self.has_thinking && !self.has_text { text.trim_start() } else { text };
        if !text.is_empty() {
            self.has_text = self.has_text || !text.trim().is_empty();
            self.text_bytes += text.len();
            text.chars().for_each(|next| self.line.add(next));
            emit(Span::Text(text));
        }
    }
}
