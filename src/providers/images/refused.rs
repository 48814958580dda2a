//! Remembers which tool results' images a model has refused, so that later turns are not refused for them too.
//!
//! The refusal may be about one image and not about the model, so a new image is still tried.

use std::collections::HashSet;

use parking_lot::Mutex;

use crate::{CallId, Message, Request, SessionId};

/// Forgetting costs a session one refused request, so the set is emptied when it reaches this size.
const MAX_RESULTS: usize = 65_536;

#[derive(Debug, Default)]
pub(crate) struct RefusedImages(Mutex<HashSet<(SessionId, CallId)>>);

impl RefusedImages {
    pub(crate) fn contains(&self, session: SessionId, call: CallId) -> bool {
        self.0.lock().contains(&(session, call))
    }

    /// Adds every tool result of the request that has an image.
    pub(crate) fn add(&self, request: &Request<'_>) {
        let mut refused = self.0.lock();
        if refused.len() >= MAX_RESULTS {
            refused.clear();
        }
        refused.extend(request.messages.iter().filter_map(|message| match message {
            Message::Tool { call, images, .. } if !images.is_empty() => Some((request.session, *call)),
            _ => None,
        }));
    }
}
