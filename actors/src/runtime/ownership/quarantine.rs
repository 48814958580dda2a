//! Keeps crash suspects apart, so that the one which brings the process down does not take the others with it.
//!
//! When a process dies, every session that held a slot is blamed. Those that are blamed again and again take turns,
//! which shows who the culprit is. A session that is no suspect never waits here.

use std::sync::Arc;

use parking_lot::Mutex;

use super::router::Router;
use crate::SessionId;
use crate::machine::CrashSuspicion;
use crate::runtime::mailbox::Hint;
use crate::runtime::services::lanes::Ticket;

pub(crate) struct CrashQuarantine {
    /// The suspects that have had a slot, in order of arrival.
    suspects: Mutex<Vec<Suspect>>,
    router: Arc<Router>,
}

#[derive(Clone, Copy)]
struct Suspect {
    ticket: Ticket,
    suspicion: CrashSuspicion,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// It waits without a slot for another suspect's turn to end.
    Held,
    /// It is back in its lane's queue. That may be long, so only suspects of the same lane wait for it.
    Queued,
    Running,
}

impl Suspect {
    fn conflicts_with(&self, other: &Self) -> bool {
        use CrashSuspicion::{FailsEarly, FailsLate, LastAttempt};
        match (self.suspicion, other.suspicion) {
            _ if self.ticket.session == other.ticket.session => false,
            (FailsLate, FailsLate) => true,
            // Its turn has no time limit, so it must hold up only those that would fail with it.
            (FailsLate, _) | (_, FailsLate) => false,
            (FailsEarly, FailsEarly) => self.ticket.tree == other.ticket.tree,
            (LastAttempt, _) | (_, LastAttempt) => true,
        }
    }

    fn must_wait_for(&self, other: &Self) -> bool {
        let is_ahead = match other.stage {
            Stage::Held => false,
            Stage::Queued => other.ticket.lane == self.ticket.lane,
            Stage::Running => true,
        };
        is_ahead && self.conflicts_with(other)
    }
}

impl CrashQuarantine {
    pub(crate) fn new(router: Arc<Router>) -> Self {
        Self { suspects: Mutex::default(), router }
    }

    /// Begins the turn of a suspect that has a slot, or holds it if a conflicting turn is under way.
    pub(crate) fn add(&self, ticket: Ticket, suspicion: CrashSuspicion) {
        let mut suspects = self.suspects.lock();
        let mut suspect = Suspect { ticket, suspicion, stage: Stage::Running };
        if suspects.iter().any(|other| other.stage == Stage::Running && suspect.conflicts_with(other)) {
            suspect.stage = Stage::Held;
        }
        match suspects.iter_mut().find(|known| known.ticket.session == ticket.session) {
            Some(known) => *known = suspect,
            None => suspects.push(suspect),
        }
    }

    pub(crate) fn holds(&self, session: SessionId) -> bool {
        let is_held = |suspect: &Suspect| suspect.ticket.session == session && suspect.stage == Stage::Held;
        self.suspects.lock().iter().any(is_held)
    }

    /// Counts the held sessions of this lane.
    pub(crate) fn held_in(&self, lane: usize) -> usize {
        let is_held = |suspect: &&Suspect| suspect.ticket.lane == lane && suspect.stage == Stage::Held;
        self.suspects.lock().iter().filter(is_held).count()
    }

    /// Ends the session's turn or its wait, and wakes the suspects that waited for it.
    pub(crate) fn release(&self, session: SessionId) {
        self.remove(|ticket| ticket.session == session);
    }

    pub(super) fn release_tree(&self, tree: SessionId) {
        self.remove(|ticket| ticket.tree == tree);
    }

    /// Forgets these suspects, and wakes those that may queue again as a result.
    fn remove(&self, is_over: impl Fn(&Ticket) -> bool) {
        let mut suspects = self.suspects.lock();
        let before = suspects.len();
        suspects.retain(|suspect| !is_over(&suspect.ticket));
        if suspects.len() == before {
            return;
        }
        let mut released = Vec::new();
        for index in 0..suspects.len() {
            let suspect = suspects[index];
            if suspect.stage == Stage::Held && !suspects.iter().any(|other| suspect.must_wait_for(other)) {
                suspects[index].stage = Stage::Queued;
                released.push(suspect.ticket);
            }
        }
        drop(suspects);
        for ticket in released {
            self.router.deliver(ticket.tree, ticket.session, Hint::Wake);
        }
    }

    pub(crate) fn clear(&self) {
        self.suspects.lock().clear();
    }
}
