//! A root's replies as one text that only grows, which is all that a chat client can show.

use crate::EventKind;

#[derive(Default)]
pub(super) struct Telling {
    /// What has gone out of the latest reply that said anything.
    told: String,
    /// How much of the call under way is known to match that.
    heard: usize,
    /// Whether that reply was recorded, and not cut short.
    is_whole: bool,
}

impl Telling {
    /// Gives what to send. After a missed delta nothing is, until the reply is whole.
    pub(super) fn hear(&mut self, event: EventKind) -> String {
        match event {
            EventKind::MessageStart { .. } => self.heard = 0,
            EventKind::MessageDelta { text, offset, .. } if offset == self.heard => {
                self.heard += text.len();
                return self.tell(offset, &text);
            }
            EventKind::MessageEnd { text, .. } if !text.is_empty() => {
                let rest = self.tell(0, &text);
                self.is_whole = true;
                return rest;
            }
            _ => {}
        }
        String::new()
    }

    /// Gives the gateway's own words as a paragraph.
    pub(super) fn aside(&self, text: &str) -> String {
        let gap = |is_needed| if is_needed { "\n\n" } else { "" };
        format!("{}{text}{}", gap(!self.told.is_empty()), gap(!self.is_whole))
    }

    /// What is still to send of the run's answer.
    pub(super) fn conclude(mut self, answer: &str) -> String {
        if self.told.trim() == answer.trim() { String::new() } else { self.tell(0, answer) }
    }

    /// A call that is made again need not repeat what the first had said. Where it differs, it begins a paragraph.
    fn tell(&mut self, offset: usize, text: &str) -> String {
        let known = self.told.get(offset..).unwrap_or_default();
        if !self.is_whole && known.starts_with(text) {
            return String::new();
        }
        if let Some(news) = text.strip_prefix(known).filter(|_| !self.is_whole) {
            self.told += news;
            return news.into();
        }
        self.told.truncate(self.told.floor_char_boundary(offset));
        self.told += text;
        self.is_whole = false;
        format!("\n\n{}", self.told)
    }
}
