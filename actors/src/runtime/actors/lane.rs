//! A lane limits how many sessions run at once. It grants slots round-robin between trees. Within a tree it goes by
//! order of spawning, so a parent that has results to read goes before new children.

use std::collections::BTreeSet;
use std::sync::Arc;

use hashlink::LinkedHashMap;
use ractor::{Actor, ActorProcessingErr, ActorRef};

use crate::SessionId;
use crate::runtime::lifecycle::Lifecycle;
use crate::runtime::mailbox::Hint;
use crate::runtime::ownership::router::Router;
use crate::runtime::ownership::tracking::SweepSignal;
use crate::runtime::services::lanes::{Gauge, Message, Slot, Ticket};

pub(super) struct LaneActor {
    pub(super) gauge: Arc<Gauge>,
    pub(super) lifecycle: Arc<Lifecycle>,
    pub(super) router: Arc<Router>,
    pub(super) sweep_signal: Arc<SweepSignal>,
}

pub(super) struct Queue {
    free_slots: usize,
    len: usize,
    /// The waiting sessions of each tree, with their ordinals. The tree whose turn is next comes first.
    trees: LinkedHashMap<SessionId, BTreeSet<(u32, SessionId)>>,
}

#[cfg_attr(feature = "ractor-async-trait", ractor::async_trait)]
impl Actor for LaneActor {
    type Msg = Message;
    type State = Queue;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Message>, (): ()) -> Result<Queue, ActorProcessingErr> {
        self.gauge.reset();
        Ok(Queue { free_slots: self.gauge.width, len: 0, trees: LinkedHashMap::new() })
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        queue: &mut Queue,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Request(ticket) => {
                queue.push(ticket);
                self.grant_slots(&myself, queue);
                self.gauge.remove_incoming();
            }
            Message::Release => {
                queue.free_slots += 1;
                self.grant_slots(&myself, queue);
                if queue.free_slots > 0 {
                    self.sweep_signal.wake_if_backlog();
                }
            }
        }
        Ok(())
    }
}

impl LaneActor {
    fn grant_slots(&self, myself: &ActorRef<Message>, queue: &mut Queue) {
        while !self.lifecycle.is_draining()
            && let Some((tree, session)) = queue.grant()
        {
            self.router.deliver(tree, session, Hint::Slot(Slot(myself.clone())));
        }
        self.gauge.set(self.gauge.width.saturating_sub(queue.free_slots), queue.len);
    }
}

impl Queue {
    fn push(&mut self, ticket: Ticket) {
        let entry = (ticket.ordinal, ticket.session);
        let is_new = match self.trees.get_mut(&ticket.tree) {
            Some(waiting) => waiting.insert(entry),
            None => self.trees.insert(ticket.tree, BTreeSet::from([entry])).is_none(),
        };
        self.len += usize::from(is_new);
    }

    /// Takes a free slot for the next session, and returns that with its tree.
    fn grant(&mut self) -> Option<(SessionId, SessionId)> {
        if self.free_slots == 0 {
            return None;
        }
        let (tree, mut waiting) = self.trees.pop_front()?;
        let (_, session) = waiting.pop_first()?;
        if !waiting.is_empty() {
            self.trees.insert(tree, waiting);
        }
        self.free_slots -= 1;
        self.len -= 1;
        Some((tree, session))
    }
}
