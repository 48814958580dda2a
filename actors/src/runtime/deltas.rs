use std::sync::Arc;

use parking_lot::Mutex;

use super::Runtime;
use super::model_call::Caller;
use super::tree::Tree;
use crate::traits::model::Delta;
use crate::{EventKind, SessionId};

const EVENTS: [fn(String, usize) -> EventKind; 2] = [
    |text, offset| EventKind::MessageDelta { text, offset },
    |text, offset| EventKind::ThinkingDelta { text, offset },
];

/// Shows subscribers a reply as it arrives, without a key even where that comes in pieces.
pub(super) struct Deltas {
    runtime: Arc<Runtime>,
    tree: Arc<Tree>,
    session: SessionId,
    is_shown: bool,
    /// Of the text, and of the thinking.
    streams: [Mutex<Stream>; 2],
}

#[derive(Default)]
struct Stream {
    /// What may be the start of a key.
    held: String,
    offset: usize,
}

impl Deltas {
    pub(super) fn new(caller: &Caller, is_shown: bool) -> Self {
        Self {
            runtime: Arc::clone(&caller.runtime),
            tree: Arc::clone(&caller.tree),
            session: caller.spec.id,
            is_shown,
            streams: Default::default(),
        }
    }

    /// Gives the bytes that the delta stands for.
    pub(super) fn show(&self, delta: &Delta<'_>) -> usize {
        let (stream, text) = match *delta {
            Delta::Began => return 1,
            Delta::Text(text) => (0, text),
            Delta::Thinking(text) => (1, text),
        };
        self.publish(stream, text.len(), |held| self.runtime.catalog.secrets.redact_delta(held, text));
        text.len()
    }

    /// The reply is whole, so what was held back is no key.
    pub(super) fn flush(&self) {
        [1, 0].into_iter().for_each(|stream| self.publish(stream, 0, std::mem::take));
    }

    /// With nobody listening the text is not built, and its `bytes` count as they came.
    fn publish(&self, which: usize, mut bytes: usize, text: impl FnOnce(&mut String) -> String) {
        if self.is_shown {
            let mut stream = self.streams[which].lock();
            self.tree.publish_passing(&self.runtime, self.session, || {
                let text = text(&mut stream.held);
                bytes = text.len();
                (bytes > 0).then(|| EVENTS[which](text, stream.offset))
            });
            stream.offset += bytes;
        }
    }
}
