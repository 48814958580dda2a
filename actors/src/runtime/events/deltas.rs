//! Streams a reply to subscribers as it arrives. Secrets are redacted even when they span several deltas.

use std::sync::Arc;

use parking_lot::Mutex;

use super::bus::TreeEvents;
use crate::traits::model::Delta;
use crate::types::secrets::Secrets;
use crate::{EventKind, SessionId};

pub(crate) struct DeltaPublisher {
    events: Arc<TreeEvents>,
    secrets: Arc<Secrets>,
    session: SessionId,
    text: Mutex<Stream>,
    thinking: Mutex<Stream>,
}

struct Stream {
    event: fn(String, usize) -> EventKind,
    /// Text that is held back because it may be the start of a secret.
    pending: String,
    offset: usize,
}

impl DeltaPublisher {
    pub(crate) fn new(events: Arc<TreeEvents>, secrets: Arc<Secrets>, session: SessionId) -> Self {
        let stream = |event| Mutex::new(Stream { event, pending: String::new(), offset: 0 });
        Self {
            events,
            secrets,
            session,
            text: stream(|text, offset| EventKind::MessageDelta { text, offset }),
            thinking: stream(|text, offset| EventKind::ThinkingDelta { text, offset }),
        }
    }

    pub(crate) fn publish(&self, delta: &Delta<'_>) {
        let (stream, text) = match *delta {
            Delta::Began | Delta::Usage(_) => return,
            Delta::Text(text) => (&self.text, text),
            Delta::Thinking(text) => (&self.thinking, text),
        };
        self.emit(stream, text.len(), |pending| self.secrets.redact_delta(pending, text));
    }

    /// Publishes what was held back. The reply is complete, so that is no secret.
    pub(crate) fn flush(&self) {
        self.emit(&self.thinking, 0, std::mem::take);
        self.emit(&self.text, 0, std::mem::take);
    }

    /// With no subscriber the text is not built, and the offset advances by the unredacted `bytes`.
    fn emit(&self, stream: &Mutex<Stream>, mut bytes: usize, text: impl FnOnce(&mut String) -> String) {
        let mut stream = stream.lock();
        self.events.publish_ephemeral(self.session, || {
            let text = text(&mut stream.pending);
            bytes = text.len();
            (bytes > 0).then(|| (stream.event)(text, stream.offset))
        });
        stream.offset += bytes;
    }
}
