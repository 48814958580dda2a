//! Each token comes in some two hundred bytes of JSON, which seldom change from one to the next.

use std::borrow::Cow;

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// What stood before and after the text in the last chunk that had only text. A chunk that has the same around
/// one JSON string is that chunk with another text, and needs no parsing.
#[derive(Default)]
pub(super) struct Envelope {
    around: String,
    split: usize,
}

impl Envelope {
    /// `content` is a slice of `chunk`.
    pub(super) fn learn(&mut self, chunk: &str, content: &str) {
        self.split = content.as_ptr().addr() - chunk.as_ptr().addr();
        self.around.clear();
        self.around.extend([&chunk[..self.split], &chunk[self.split + content.len()..]]);
    }

    pub(super) fn open<'a>(&self, chunk: &'a str) -> Option<Cow<'a, str>> {
        let (before, after) = Some(self.around.split_at(self.split)).filter(|_| self.split > 0)?;
        serde_json::from_str(chunk.strip_prefix(before)?.strip_suffix(after)?).ok().map(|Text(text)| text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_string_in_the_same_place_is_taken_for_text() {
        let (mut envelope, first) = (Envelope::default(), r#"{"content":"a","n":null}"#);
        assert_eq!(envelope.open(r#""bare""#), None);
        envelope.learn(first, &first[11..14]);
        assert_eq!(envelope.open(r#"{"content":"\"b\n","n":null}"#).as_deref(), Some("\"b\n"));
        for other in [
            r#"{"content":"b","refusal":"c","n":null}"#,
            r#"{"content":null,"n":null}"#,
            r#"{"content":"b","n":1}"#,
        ] {
            assert_eq!(envelope.open(other), None);
        }
    }
}
