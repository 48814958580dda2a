//! Some models write their thinking into their text, between `<think>` or `<thinking>` tags.

const TAGS: [(&str, &str); 2] = [("<think>", "</think>"), ("<thinking>", "</thinking>")];
/// So many backticks open a block, which a line's end does not close.
const FENCE: usize = 3;

pub(super) enum Span<'a> {
    Text(&'a str),
    Thinking(&'a str),
}

/// Splits a stream of text into what is said and what is thought. The result does not depend on where
/// the chunks break, and a tag within a code span or block is only text.
#[derive(Default)]
pub(super) struct ThinkTags {
    /// What may yet turn out to be a tag, or a longer run of backticks.
    held: String,
    within: Within,
    has_spoken: bool,
    has_thought: bool,
    /// The bytes of the latest span of thinking.
    thought: usize,
}

#[derive(Clone, Copy, Default)]
enum Within {
    #[default]
    Text,
    /// Opened by so many backticks.
    Code(usize),
    /// Until this tag.
    Thinking(&'static str),
}

impl ThinkTags {
    pub(super) fn push(&mut self, delta: &str, mut emit: impl FnMut(Span<'_>)) {
        if self.held.is_empty() && !delta.bytes().any(|byte| matches!(byte, b'<' | b'`' | b'\n')) {
            return self.emit(delta, &mut emit);
        }
        let mut held = std::mem::take(&mut self.held);
        held += delta;
        let (mut unsent, mut at) = (0, 0);
        let end = loop {
            let Some(found) = held[at..].find(['<', '`', '\n']) else { break held.len() };
            at += found;
            let Some((length, next)) = self.step(&held[at..]) else { break at };
            if matches!(self.within, Within::Thinking(_)) != matches!(next, Within::Thinking(_)) {
                self.emit(&held[unsent..at], &mut emit);
                (unsent, self.has_thought, self.thought) = (at + length, true, 0);
            }
            (at, self.within) = (at + length, next);
        };
        self.emit(&held[unsent..end], &mut emit);
        held.drain(..end);
        self.held = held;
    }

    pub(super) fn finish(&mut self, mut emit: impl FnMut(Span<'_>)) {
        let held = std::mem::take(&mut self.held);
        self.emit(&held, &mut emit);
    }

    /// A tag that came in mid-speech and was never closed was only a word: that tag, and the bytes after it.
    pub(super) fn unclosed(&self) -> Option<(&'static str, usize)> {
        let (open, _) = TAGS
            .iter()
            .find(|(_, close)| matches!(self.within, Within::Thinking(until) if until == *close))?;
        self.has_spoken.then_some((open, self.thought))
    }

    /// How much of `rest` is one token, and where that leads. `None` if only more text can tell.
    fn step(&self, rest: &str) -> Option<(usize, Within)> {
        let ticks = rest.len() - rest.trim_start_matches('`').len();
        Some(match self.within {
            Within::Thinking(close) if rest.starts_with(close) => (close.len(), Within::Text),
            Within::Thinking(close) if close.starts_with(rest) => return None,
            Within::Thinking(_) => (1, self.within),
            // A run that never ends would be scanned anew with each chunk.
            _ if ticks == rest.len() && ticks < 64 => return None,
            Within::Text if ticks > 0 => (ticks, Within::Code(ticks)),
            Within::Text => {
                match TAGS.iter().find(|(open, _)| rest.starts_with(open) || open.starts_with(rest)) {
                    Some((open, close)) if rest.starts_with(open) => (open.len(), Within::Thinking(close)),
                    Some(_) => return None,
                    None => (1, Within::Text),
                }
            }
            Within::Code(opened) if ticks == opened || (opened >= FENCE && ticks > opened) => {
                (ticks, Within::Text)
            }
            Within::Code(opened) if opened < FENCE && rest.starts_with('\n') => (1, Within::Text),
            Within::Code(_) => (ticks.max(1), self.within),
        })
    }

    fn emit(&mut self, text: &str, emit: &mut impl FnMut(Span<'_>)) {
        let span = match self.within {
            Within::Thinking(_) => {
                self.thought += text.len();
                Span::Thinking(text)
            }
            // The blank lines between the thinking and the answer are part of neither.
            _ if self.has_thought && !self.has_spoken => Span::Text(text.trim_start()),
            _ => Span::Text(text),
        };
        if !matches!(span, Span::Text("") | Span::Thinking("")) {
            self.has_spoken = self.has_spoken || matches!(span, Span::Text(text) if !text.trim().is_empty());
            emit(span);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split<'a>(chunks: impl IntoIterator<Item = &'a str>) -> (String, String) {
        let (mut tags, mut said, mut thought) = (ThinkTags::default(), String::new(), String::new());
        let mut take = |span: Span<'_>| match span {
            Span::Text(text) => said += text,
            Span::Thinking(text) => thought += text,
        };
        chunks.into_iter().for_each(|chunk| tags.push(chunk, &mut take));
        tags.finish(take);
        (said, thought)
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
        for (whole, said, thought) in cases {
            let places: Vec<_> = (0..=whole.len()).filter(|place| whole.is_char_boundary(*place)).collect();
            for (first, second) in
                places.iter().flat_map(|a| places.iter().filter(move |b| a <= *b).map(move |b| (*a, *b)))
            {
                let chunks = [&whole[..first], &whole[first..second], &whole[second..]];
                assert_eq!(split(chunks), (said.into(), thought.into()), "{chunks:?}");
            }
            assert_eq!(split(whole.split("")), (said.into(), thought.into()));
        }
    }
}
