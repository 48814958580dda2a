//! Separates the thinking that some models write into their text, between `<think>` or `<thinking>` tags.

const TAGS: [(&str, &str); 2] = [("<think>", "</think>"), ("<thinking>", "</thinking>")];
/// This many backticks open a fenced code block, which continues past the end of the line.
const FENCE: usize = 3;

pub(super) enum Span<'a> {
    Text(&'a str),
    Thinking(&'a str),
}

/// Splits streamed text into answer and thinking. The result does not depend on chunk boundaries, and a tag inside a
/// code span or block is ordinary text.
#[derive(Default)]
pub(super) struct ThinkTags {
    /// Text that is held back, since it may be the start of a tag or of a longer run of backticks.
    pending: String,
    state: State,
    has_text: bool,
    has_thinking: bool,
    /// The bytes of the latest span of thinking.
    thought: usize,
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

impl ThinkTags {
    pub(super) fn push(&mut self, delta: &str, mut emit: impl FnMut(Span<'_>)) {
        if self.pending.is_empty() && !delta.bytes().any(|byte| matches!(byte, b'<' | b'`' | b'\n')) {
            return self.emit(delta, &mut emit);
        }
        let mut pending = std::mem::take(&mut self.pending);
        pending += delta;
        let mut unsent = 0;
        let mut at = 0;
        let end = loop {
            let Some(found) = pending[at..].find(['<', '`', '\n']) else { break pending.len() };
            at += found;
            let Some((length, next)) = self.step(&pending[at..]) else { break at };
            if matches!(self.state, State::Thinking(_)) != matches!(next, State::Thinking(_)) {
                self.emit(&pending[unsent..at], &mut emit);
                (unsent, self.has_thinking, self.thought) = (at + length, true, 0);
            }
            (at, self.state) = (at + length, next);
        };
        self.emit(&pending[unsent..end], &mut emit);
        pending.drain(..end);
        self.pending = pending;
    }

    pub(super) fn finish(&mut self, mut emit: impl FnMut(Span<'_>)) {
        let pending = std::mem::take(&mut self.pending);
        self.emit(&pending, &mut emit);
    }

    /// A tag that follows answer text and is never closed is ordinary text. This returns that tag, and the number of
    /// bytes after it.
    pub(super) fn unclosed(&self) -> Option<(&'static str, usize)> {
        let (open, _) =
            TAGS.iter().find(|(_, close)| matches!(self.state, State::Thinking(until) if until == *close))?;
        self.has_text.then_some((open, self.thought))
    }

    /// Returns the length of the next token and the state after it, or `None` if more text is needed to tell.
    fn step(&self, rest: &str) -> Option<(usize, State)> {
        let ticks = rest.len() - rest.trim_start_matches('`').len();
        Some(match self.state {
            State::Thinking(close) if rest.starts_with(close) => (close.len(), State::Text),
            State::Thinking(close) if close.starts_with(rest) => return None,
            State::Thinking(_) => (1, self.state),
            // A run that never ends would be scanned anew with each chunk.
            _ if ticks == rest.len() && ticks < 64 => return None,
            State::Text if ticks > 0 => (ticks, State::Code(ticks)),
            State::Text => {
                match TAGS.iter().find(|(open, _)| rest.starts_with(open) || open.starts_with(rest)) {
                    Some((open, close)) if rest.starts_with(open) => (open.len(), State::Thinking(close)),
                    Some(_) => return None,
                    None => (1, State::Text),
                }
            }
            State::Code(opened) if ticks == opened || (opened >= FENCE && ticks > opened) => {
                (ticks, State::Text)
            }
            State::Code(opened) if opened < FENCE && rest.starts_with('\n') => (1, State::Text),
            State::Code(_) => (ticks.max(1), self.state),
        })
    }

    fn emit(&mut self, text: &str, emit: &mut impl FnMut(Span<'_>)) {
        let span = match self.state {
            State::Thinking(_) => {
                self.thought += text.len();
                Span::Thinking(text)
            }
            // The blank lines between the thinking and the answer are part of neither.
            _ if self.has_thinking && !self.has_text => Span::Text(text.trim_start()),
            _ => Span::Text(text),
        };
        if !matches!(span, Span::Text("") | Span::Thinking("")) {
            self.has_text = self.has_text || matches!(span, Span::Text(text) if !text.trim().is_empty());
            emit(span);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split<'a>(chunks: impl IntoIterator<Item = &'a str>) -> (String, String) {
        let mut tags = ThinkTags::default();
        let mut text_part = String::new();
        let mut thought = String::new();
        let mut take = |span: Span<'_>| match span {
            Span::Text(text) => text_part += text,
            Span::Thinking(text) => thought += text,
        };
        chunks.into_iter().for_each(|chunk| tags.push(chunk, &mut take));
        tags.finish(take);
        (text_part, thought)
    }

    #[test]
    fn tags_are_found_wherever_the_chunks_split_and_not_within_code() {
        let cases = [
            ("<think>é `a</think>\n\nyes", "yes", "é `a"),
            ("a <thinking>b</think>c</thinking> d<think>e</think>", "a  d", "b</think>ce"),
            ("<think>never closed</thi", "", "never closed</thi"),
            ("1 < 2, <thin> and <thinker> <thi", "1 < 2, <thin> and <thinker> <thi", ""),
            ("use `<think>` or ``a`<think>`` <think>b</think>", "use `<think>` or ``a`<think>`` ", "b"),
            ("```\n<think>x</think>\n`\n````\n<think>y</think>`", "```\n<think>x</think>\n`\n````\n`", "y"),
            ("a stray ` tick\n<think>z</think>", "a stray ` tick\n", "z"),
        ];
        for (whole, text_part, thought) in cases {
            let places: Vec<_> = (0..=whole.len()).filter(|place| whole.is_char_boundary(*place)).collect();
            for (first, second) in
                places.iter().flat_map(|a| places.iter().filter(move |b| a <= *b).map(move |b| (*a, *b)))
            {
                let chunks = [&whole[..first], &whole[first..second], &whole[second..]];
                assert_eq!(split(chunks), (text_part.into(), thought.into()), "{chunks:?}");
            }
            assert_eq!(split(whole.split("")), (text_part.into(), thought.into()));
        }
    }
}
