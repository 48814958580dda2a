use std::sync::Arc;

use parking_lot::Mutex;

use super::Runtime;
use super::model_call::Caller;
use super::tree::Tree;
use crate::model::Delta;
use crate::{EventKind, SessionId};

const EVENTS: [fn(String) -> EventKind; 2] =
    [|text| EventKind::MessageDelta { text }, |text| EventKind::ThinkingDelta { text }];

/// Shows subscribers a reply as it arrives, without a key even where that comes in pieces.
pub(super) struct Deltas {
    runtime: Arc<Runtime>,
    tree: Arc<Tree>,
    session: SessionId,
    is_shown: bool,
    /// Of the text, and of the thinking.
    held: [Mutex<String>; 2],
}

impl Deltas {
    pub(super) fn new(caller: &Caller, is_shown: bool) -> Self {
        Self {
            runtime: Arc::clone(&caller.runtime),
            tree: Arc::clone(&caller.tree),
            session: caller.spec.id,
            is_shown,
            held: Default::default(),
        }
    }

    /// Gives the bytes that the delta stands for.
    pub(super) fn show(&self, delta: &Delta<'_>) -> usize {
        let (stream, text) = match *delta {
            Delta::Began => return 1,
            Delta::Text(text) => (0, text),
            Delta::Thinking(text) => (1, text),
        };
        self.publish(stream, |held| self.runtime.catalog.secrets.redact_delta(held, text));
        text.len()
    }

    /// The reply is whole, so what was held back is no key.
    pub(super) fn flush(&self) {
        [1, 0].into_iter().for_each(|stream| self.publish(stream, std::mem::take));
    }

    fn publish(&self, stream: usize, text: impl FnOnce(&mut String) -> String) {
        if self.is_shown {
            let event = || {
                Some(text(&mut self.held[stream].lock())).filter(|text| !text.is_empty()).map(EVENTS[stream])
            };
            self.tree.publish_passing(&self.runtime, self.session, event);
        }
    }
}
