//! Keeps crash suspects apart, so that the one which brings the process down does not take the others with it.
//!
//! When a process dies, every session that held a slot is blamed. Those that are blamed again and again take turns,
//! which shows who the culprit is. A session that is no suspect never waits here.

use parking_lot::Mutex;

use super::Runtime;
use super::lane::Ticket;
use super::session::Hint;
use crate::SessionId;
use crate::machine::CrashSuspicion;

/// The suspects that have had a slot, in order of arrival.
#[derive(Default)]
pub(super) struct CrashQuarantine(Mutex<Vec<Suspect>>);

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
            // Its turn has no limit in time, so it must hold up only those that would fail with it.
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
    /// Begins the turn of a suspect that has a slot, or holds it if a conflicting turn is under way.
    pub(super) fn request_turn(&self, ticket: Ticket, suspicion: CrashSuspicion) {
        let mut suspects = self.0.lock();
        let mut suspect = Suspect { ticket, suspicion, stage: Stage::Running };
        if suspects.iter().any(|other| other.stage == Stage::Running && suspect.conflicts_with(other)) {
            suspect.stage = Stage::Held;
        }
        match suspects.iter_mut().find(|known| known.ticket.session == ticket.session) {
            Some(known) => *known = suspect,
            None => suspects.push(suspect),
        }
    }

    pub(super) fn holds(&self, session: SessionId) -> bool {
        self.0.lock().iter().any(|suspect| suspect.ticket.session == session && suspect.stage == Stage::Held)
    }

    /// How many sessions of this lane it holds.
    pub(super) fn held_in(&self, lane: usize) -> usize {
        let is_held = |suspect: &&Suspect| suspect.ticket.lane == lane && suspect.stage == Stage::Held;
        self.0.lock().iter().filter(is_held).count()
    }

    /// Forgets these suspects, and gives those that may queue again as a result.
    fn remove(&self, is_over: impl Fn(&Ticket) -> bool) -> Vec<Ticket> {
        let mut suspects = self.0.lock();
        let before = suspects.len();
        suspects.retain(|suspect| !is_over(&suspect.ticket));
        let mut released = Vec::new();
        if suspects.len() == before {
            return released;
        }
        for index in 0..suspects.len() {
            let suspect = suspects[index];
            if suspect.stage == Stage::Held && !suspects.iter().any(|other| suspect.must_wait_for(other)) {
                suspects[index].stage = Stage::Queued;
                released.push(suspect.ticket);
            }
        }
        released
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}

impl Runtime {
    /// Ends the turn or the wait of these sessions, and wakes the suspects that waited for them.
    pub(super) fn end_quarantine(&self, is_over: impl Fn(&Ticket) -> bool) {
        for ticket in self.quarantine.remove(is_over) {
            self.deliver(ticket.tree, ticket.session, Hint::Wake);
        }
    }
}
