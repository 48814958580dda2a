//! A lane caps how many sessions work at once. It takes turns between trees, and within a tree goes
//! by order of spawning, so a parent that has results to hear goes before new children.

use std::collections::BTreeSet;
use std::sync::Arc;

use hashlink::LinkedHashMap;
use ractor::{Actor, ActorProcessingErr, ActorRef};

use super::Runtime;
use super::session::Hint;
use crate::{SessionId, Spec};

pub(super) enum Message {
    Request(Ticket),
    Release,
}

/// A place in the queue. It is only an id, so a queued session need not be in memory.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    /// Its place in the catalog.
    pub(super) lane: usize,
    pub(super) tree: SessionId,
    pub(super) session: SessionId,
    ordinal: u32,
}

impl Runtime {
    /// A session whose lane is no longer set up goes to the usual one.
    pub(super) fn ticket(&self, spec: &Spec) -> Ticket {
        let place = |name: &str| self.catalog.lanes.keys().position(|lane| lane == name);
        let lane = place(spec.lane()).or_else(|| place(spec.usual_lane())).unwrap_or_default();
        Ticket { lane, tree: spec.tree, session: spec.id, ordinal: spec.ordinal }
    }
}

/// The right to work. It goes back to its lane when dropped, wherever that happens.
pub(super) struct Slot(ActorRef<Message>);

impl Drop for Slot {
    fn drop(&mut self) {
        let _ = self.0.cast(Message::Release);
    }
}

pub(super) struct Lane(pub(super) Arc<Runtime>);

pub(super) struct Queue {
    free: usize,
    /// The tree whose turn is next comes first.
    trees: LinkedHashMap<SessionId, BTreeSet<(u32, SessionId)>>,
}

#[cfg_attr(feature = "ractor-async-trait", ractor::async_trait)]
impl Actor for Lane {
    type Msg = Message;
    type State = Queue;
    type Arguments = usize;

    async fn pre_start(&self, _: ActorRef<Message>, width: usize) -> Result<Queue, ActorProcessingErr> {
        Ok(Queue { free: width, trees: LinkedHashMap::new() })
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        queue: &mut Queue,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Request(ticket) => queue.join(ticket),
            Message::Release => queue.free += 1,
        }
        while let Some((tree, session)) = queue.grant() {
            self.0.deliver(tree, session, Hint::Slot(Slot(myself.clone())));
        }
        Ok(())
    }
}

impl Queue {
    fn join(&mut self, ticket: Ticket) {
        let place = (ticket.ordinal, ticket.session);
        match self.trees.get_mut(&ticket.tree) {
            Some(waiting) => drop(waiting.insert(place)),
            None => drop(self.trees.insert(ticket.tree, BTreeSet::from([place]))),
        }
    }

    fn grant(&mut self) -> Option<(SessionId, SessionId)> {
        let free = self.free.checked_sub(1)?;
        let (tree, mut waiting) = self.trees.pop_front()?;
        let (_, session) = waiting.pop_first()?;
        if !waiting.is_empty() {
            self.trees.insert(tree, waiting);
        }
        self.free = free;
        Some((tree, session))
    }
}
