//! Paces the loops that poll the store for what other processes have done.
//!
//! On a real clock a loop keeps its interval. On a test's paused clock that would be millions of polls for each
//! simulated day, though no other process runs on that clock. So the pauses there grow with the time for which nothing
//! has happened, and a write by another supervisor on the same clock ends them.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::types::time::is_simulated;

/// A pause is this fraction of the quiet time, so the number of polls grows with the logarithm of that.
const QUIET_TIME_DIVISOR: u32 = 16;

thread_local! {
    /// Only a single-threaded runtime can be paused, so the supervisors on one paused clock share a thread.
    static PACERS: RefCell<Vec<Weak<Pacer>>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Pacer {
    quiet_since: watch::Sender<Instant>,
}

impl Pacer {
    pub(super) fn new() -> Arc<Self> {
        let pacer = Arc::new(Self { quiet_since: watch::Sender::new(Instant::now()) });
        PACERS.with_borrow_mut(|pacers| {
            pacers.retain(|other| other.strong_count() > 0);
            pacers.push(Arc::downgrade(&pacer));
        });
        pacer
    }

    /// Waits between two polls of a loop that lasts as long as the supervisor.
    pub(crate) async fn pause(&self, interval: Duration) {
        self.pause_within(Duration::MAX, interval).await;
    }

    /// Waits between two polls of a wait that has lasted for `waited`, and that this supervisor's own work may end.
    pub(crate) async fn pause_within(&self, waited: Duration, interval: Duration) {
        tokio::time::sleep(interval).await;
        if is_simulated() {
            let mut quiet_since = self.quiet_since.subscribe();
            let quiet = quiet_since.borrow().elapsed().min(waited);
            if let Some(rest) = (quiet / QUIET_TIME_DIVISOR).checked_sub(interval) {
                let _ = tokio::time::timeout(rest, quiet_since.changed()).await;
            }
        }
    }

    /// Makes this supervisor's loops poll at their usual intervals again.
    pub(super) fn reset(&self) {
        self.quiet_since.send_replace(Instant::now());
    }

    /// Tells the other supervisors on a paused clock that this one has changed the store.
    pub(super) fn reset_others(&self) {
        if is_simulated() {
            PACERS.with_borrow(|pacers| {
                let others = pacers.iter().filter(|other| !std::ptr::eq(other.as_ptr(), self));
                others.filter_map(Weak::upgrade).for_each(|other| other.reset());
            });
        }
    }
}
