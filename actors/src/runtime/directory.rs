//! The sessions that are in memory. A session has at most one entry, and so at most one writer.

use dashmap::DashMap;
use hashlink::LinkedHashSet;
use parking_lot::Mutex;
use ractor::{ActorId, ActorRef};

use super::mailbox::{Hint, Message};
use crate::SessionId;

pub(crate) struct Directory {
    /// An entry is `None` between a session's failure and its restart.
    sessions: DashMap<SessionId, Option<ActorRef<Message>>>,
    /// The sessions that could be evicted, least recently used first.
    resting: Mutex<LinkedHashSet<SessionId>>,
    max_resting: usize,
}

impl Directory {
    pub(super) fn new(max_resting: usize) -> Self {
        Self { sessions: DashMap::new(), resting: Mutex::default(), max_resting }
    }

    /// Returns the hint if the session is not in memory. The entry stays locked during the cast, so
    /// once [`remove`](Self::remove) returns, no more hints enter that mailbox.
    pub(super) fn cast(&self, session: SessionId, hint: Hint) -> Result<(), Hint> {
        let Some(entry) = self.sessions.get(&session) else { return Err(hint) };
        if let Some(actor) = entry.value() {
            let _ = actor.cast(Message::Hint(hint));
        }
        Ok(())
    }

    pub(super) fn insert(&self, session: SessionId, actor: ActorRef<Message>) {
        self.sessions.insert(session, Some(actor));
    }

    pub(super) fn remove(&self, session: SessionId) {
        self.sessions.remove(&session);
        self.resting.lock().remove(&session);
    }

    /// Keeps the entry of a stopped actor, so that no hint activates the session before its restart. Returns `false`
    /// if the actor had unloaded normally.
    pub(super) fn begin_restart(&self, session: SessionId, actor: ActorId) -> bool {
        let entry = self.sessions.get_mut(&session);
        entry.is_some_and(|mut entry| entry.take_if(|current| current.get_id() == actor).is_some())
    }

    /// Frees a kept entry. Returns `false` if there is none, because everything has restarted since.
    pub(super) fn end_restart(&self, session: SessionId) -> bool {
        self.sessions.remove_if(&session, |_, actor| actor.is_none()).is_some()
    }

    /// Records whether the session could be evicted. If too many could, the least recently used one is.
    pub(super) fn set_resting(&self, session: SessionId, is_resting: bool) {
        let evicted = {
            let mut resting = self.resting.lock();
            if is_resting {
                resting.insert(session);
            } else {
                resting.remove(&session);
            }
            if resting.len() > self.max_resting { resting.pop_front() } else { None }
        };
        if let Some(actor) = evicted.and_then(|evicted| self.sessions.get(&evicted)?.clone()) {
            let _ = actor.cast(Message::Evict);
        }
    }

    pub(super) fn actors(&self) -> Vec<ActorRef<Message>> {
        self.sessions.iter().filter_map(|entry| entry.value().clone()).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.sessions.len()
    }

    pub(super) fn clear(&self) {
        self.sessions.clear();
        self.resting.lock().clear();
    }
}
