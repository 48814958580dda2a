use dashmap::DashMap;
use hashlink::LinkedHashSet;
use parking_lot::Mutex;
use ractor::{ActorId, ActorRef};

use super::session::{Hint, Message};
use crate::SessionId;

/// The sessions that are in memory. A session has at most one entry, and so at most one writer.
pub(super) struct Directory {
    /// `None` while a failed session's calls are ending, before it restarts.
    sessions: DashMap<SessionId, Option<ActorRef<Message>>>,
    /// Those with nothing in flight, least recently used first.
    resting: Mutex<LinkedHashSet<SessionId>>,
    max_resting: usize,
}

impl Directory {
    pub(super) fn new(max_resting: usize) -> Self {
        Self { sessions: DashMap::new(), resting: Mutex::default(), max_resting }
    }

    /// Gives the hint back if the session is not here. The entry stays locked during the cast, so
    /// once [`remove`](Self::remove) returns, nothing more enters that mailbox.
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

    /// Holds the session's place for a restart. `false` if this actor had left of its own accord.
    pub(super) fn hold_place(&self, session: SessionId, actor: ActorId) -> bool {
        let entry = self.sessions.get_mut(&session);
        entry.is_some_and(|mut entry| entry.take_if(|current| current.get_id() == actor).is_some())
    }

    /// Frees a held place. `false` if there is none, because everything has restarted since.
    pub(super) fn free_place(&self, session: SessionId) -> bool {
        self.sessions.remove_if(&session, |_, actor| actor.is_none()).is_some()
    }

    /// Notes whether the session could leave memory, and evicts the longest at rest if too many could.
    pub(super) fn set_resting(&self, session: SessionId, is_resting: bool) {
        let evicted = {
            let mut resting = self.resting.lock();
            if is_resting {
                resting.insert(session)
            } else {
                resting.remove(&session)
            };
            if resting.len() > self.max_resting { resting.pop_front() } else { None }
        };
        if let Some(actor) = evicted.and_then(|evicted| self.sessions.get(&evicted)?.clone()) {
            let _ = actor.cast(Message::Evict);
        }
    }

    pub(super) fn actors(&self) -> Vec<ActorRef<Message>> {
        self.sessions.iter().filter_map(|entry| entry.value().clone()).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.sessions.len()
    }

    pub(super) fn clear(&self) {
        self.sessions.clear();
        self.resting.lock().clear();
    }
}
