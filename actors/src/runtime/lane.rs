//! A lane caps how many sessions work at once. It takes turns between trees, and within a tree goes
//! by order of spawning, so a parent that has results to hear goes before new children.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hashlink::LinkedHashMap;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use schemars::JsonSchema;
use serde::Serialize;

use super::Runtime;
use super::session::Hint;
use crate::{SessionId, Spec};

const DRAIN_CHECK: Duration = Duration::from_millis(10);

/// How full a lane is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct LaneLoad {
    /// Its name.
    pub name: String,
    /// Its slots.
    pub width: usize,
    /// Those that are taken.
    pub running: usize,
    /// The sessions that wait for one, in its queue or in [quarantine](crate::WaitReason::Quarantine).
    pub queued: usize,
}

/// A lane's counts, for reading without asking it.
#[derive(Default)]
pub(super) struct Gauge {
    running: AtomicUsize,
    queued: AtomicUsize,
    /// Requests that the lane has yet to read, and roots that are being stored or claimed.
    expected: AtomicUsize,
}

impl Gauge {
    pub(super) fn expect_one(&self) {
        self.expected.fetch_add(1, Ordering::Relaxed);
    }

    fn expect_one_less(&self) {
        let _ =
            self.expected.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| count.checked_sub(1));
    }

    fn load(&self) -> usize {
        [&self.running, &self.queued, &self.expected].iter().map(|count| count.load(Ordering::Relaxed)).sum()
    }
}

/// Room in a lane, for a root that is on its way there.
pub(super) struct Place<'a>(&'a Gauge);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.expect_one_less();
    }
}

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

    /// A root gives its slot back while its children work, so there is none while those fill their lane twice over.
    pub(super) fn room(&self, lane: usize) -> usize {
        let mut lanes = self.catalog.lanes.iter().zip(&self.gauges);
        let is_jammed = lanes
            .clone()
            .any(|((name, width), gauge)| name == "subagent" && gauge.load() >= width.saturating_mul(2));
        let room = lanes.nth(lane).map_or(0, |((_, width), gauge)| width.saturating_sub(gauge.load()));
        if is_jammed || self.is_draining() { 0 } else { room }
    }

    pub(super) fn hold_room(&self, root: &Spec) -> Option<Place<'_>> {
        let lane = self.ticket(root).lane;
        (self.room(lane) > 0).then(|| {
            self.gauges[lane].expect_one();
            Place(&self.gauges[lane])
        })
    }

    pub(crate) fn lane_loads(&self) -> Vec<LaneLoad> {
        let load = |(lane, (name, width)): (usize, (&String, &usize))| LaneLoad {
            name: name.clone(),
            width: *width,
            running: self.gauges[lane].running.load(Ordering::Relaxed),
            queued: self.gauges[lane].queued.load(Ordering::Relaxed) + self.quarantine.held_in(lane),
        };
        self.catalog.lanes.iter().enumerate().map(load).collect()
    }

    /// No slot is granted from now on, and each session gives its own back once its calls have landed.
    pub(crate) async fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
        while !self.is_stopping() && self.gauges.iter().any(|gauge| gauge.running.load(Ordering::Relaxed) > 0)
        {
            tokio::time::sleep(DRAIN_CHECK).await;
        }
    }

    pub(super) fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed)
    }
}

/// The right to work. It goes back to its lane when dropped, wherever that happens.
pub(super) struct Slot(ActorRef<Message>);

impl Drop for Slot {
    fn drop(&mut self) {
        let _ = self.0.cast(Message::Release);
    }
}

pub(super) struct Lane {
    pub(super) runtime: Arc<Runtime>,
    /// In the catalog.
    pub(super) place: usize,
}

pub(super) struct Queue {
    width: usize,
    free: usize,
    waiting: usize,
    /// The tree whose turn is next comes first.
    trees: LinkedHashMap<SessionId, BTreeSet<(u32, SessionId)>>,
}

#[cfg_attr(feature = "ractor-async-trait", ractor::async_trait)]
impl Actor for Lane {
    type Msg = Message;
    type State = Queue;
    type Arguments = usize;

    async fn pre_start(&self, _: ActorRef<Message>, width: usize) -> Result<Queue, ActorProcessingErr> {
        let queue = Queue { width, free: width, waiting: 0, trees: LinkedHashMap::new() };
        queue.show(&self.runtime.gauges[self.place]);
        self.runtime.gauges[self.place].expected.store(0, Ordering::Relaxed);
        Ok(queue)
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        queue: &mut Queue,
    ) -> Result<(), ActorProcessingErr> {
        let (gauge, is_request) = (&self.runtime.gauges[self.place], matches!(message, Message::Request(_)));
        match message {
            Message::Request(ticket) => queue.join(ticket),
            Message::Release => queue.free += 1,
        }
        while !self.runtime.is_draining()
            && let Some((tree, session)) = queue.grant()
        {
            self.runtime.deliver(tree, session, Hint::Slot(Slot(myself.clone())));
        }
        queue.show(gauge);
        if is_request {
            gauge.expect_one_less();
        } else if queue.free > 0 && self.runtime.has_backlog.load(Ordering::Relaxed) {
            self.runtime.sweep_now.notify_one();
        }
        Ok(())
    }
}

impl Queue {
    fn join(&mut self, ticket: Ticket) {
        let place = (ticket.ordinal, ticket.session);
        let is_new = match self.trees.get_mut(&ticket.tree) {
            Some(waiting) => waiting.insert(place),
            None => self.trees.insert(ticket.tree, BTreeSet::from([place])).is_none(),
        };
        self.waiting += usize::from(is_new);
    }

    fn show(&self, gauge: &Gauge) {
        gauge.running.store(self.width.saturating_sub(self.free), Ordering::Relaxed);
        gauge.queued.store(self.waiting, Ordering::Relaxed);
    }

    fn grant(&mut self) -> Option<(SessionId, SessionId)> {
        let free = self.free.checked_sub(1)?;
        let (tree, mut waiting) = self.trees.pop_front()?;
        let (_, session) = waiting.pop_first()?;
        if !waiting.is_empty() {
            self.trees.insert(tree, waiting);
        }
        (self.free, self.waiting) = (free, self.waiting - 1);
        Some((tree, session))
    }
}
