//! Turns a root's replies into one text that only grows, which is all that a chat client can show.

use crate::EventKind;

#[derive(Default)]
pub(super) struct ReplyStream {
    /// This much of the latest reply that had any text has been sent.
    sent: String,
    /// This many bytes of the model call in flight have been received.
    received: usize,
    /// Whether the reply in `sent` was recorded, and not cut short.
    is_complete: bool,
}

impl ReplyStream {
    /// Returns the text to send. After a missed delta there is none, until the reply is complete.
    pub(super) fn on_event(&mut self, event: EventKind) -> String {
        match event {
            EventKind::MessageStart { .. } => self.received = 0,
            EventKind::MessageDelta { text, offset, .. } if offset == self.received => {
                self.received += text.len();
                return self.advance(offset, &text);
            }
            EventKind::MessageEnd { text, .. } if !text.is_empty() => {
                let rest = self.advance(0, &text);
                self.is_complete = true;
                return rest;
            }
            _ => {}
        }
        String::new()
    }

    /// Formats a notice of the gateway's own as a paragraph.
    pub(super) fn notice(&self, text: &str) -> String {
        let gap = |is_needed| if is_needed { "\n\n" } else { "" };
        format!("{}{text}{}", gap(!self.sent.is_empty()), gap(!self.is_complete))
    }

    /// Returns the part of the run's answer that has not been sent.
    pub(super) fn finish(mut self, answer: &str) -> String {
        if self.sent.trim() == answer.trim() { String::new() } else { self.advance(0, answer) }
    }

    /// Returns what is new in this text. A retried call may differ from the first, and then begins a new paragraph.
    fn advance(&mut self, offset: usize, text: &str) -> String {
        let known = self.sent.get(offset..).unwrap_or_default();
        if !self.is_complete && known.starts_with(text) {
            return String::new();
        }
        if let Some(added) = text.strip_prefix(known).filter(|_| !self.is_complete) {
            self.sent += added;
            return added.into();
        }
        self.sent.truncate(self.sent.floor_char_boundary(offset));
        self.sent += text;
        self.is_complete = false;
        format!("\n\n{}", self.sent)
    }
}
