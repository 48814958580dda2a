use std::collections::VecDeque;

use parking_lot::Mutex;

use super::lane::Ticket;

/// When a process dies, every session that held a slot is blamed for it. So that one which brings
/// the process down does not take its siblings to `crash_loop` with it, sessions that were cut short
/// twice go first and one at a time. Each is acquitted when it makes progress or stops working.
#[derive(Default)]
pub(super) struct Probation(Mutex<Docket>);

#[derive(Default)]
struct Docket {
    suspects: VecDeque<Ticket>,
    /// Requests for slots, held until it is their turn.
    held: Vec<Ticket>,
}

impl Probation {
    pub(super) fn accuse(&self, suspects: impl IntoIterator<Item = Ticket>) {
        self.0.lock().suspects.extend(suspects);
    }

    /// Gives the ticket back if it may go to its lane now.
    pub(super) fn admit(&self, ticket: Ticket) -> Option<Ticket> {
        let mut docket = self.0.lock();
        if docket.suspects.front().is_none_or(|first| first.session == ticket.session) {
            return Some(ticket);
        }
        docket.held.push(ticket);
        None
    }

    /// Gives the held tickets that may go to their lanes now.
    pub(super) fn acquit(&self, is_cleared: impl Fn(&Ticket) -> bool) -> Vec<Ticket> {
        let Docket { suspects, held } = &mut *self.0.lock();
        let before = suspects.len();
        suspects.retain(|suspect| !is_cleared(suspect));
        if suspects.len() == before {
            return Vec::new();
        }
        held.extract_if(.., |ticket| suspects.front().is_none_or(|first| first.session == ticket.session))
            .collect()
    }

    pub(super) fn clear(&self) {
        *self.0.lock() = Docket::default();
    }
}
