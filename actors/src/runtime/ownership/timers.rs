//! Wakes sessions at the times that they have stored. One task waits for the earliest, so a timer costs nothing until
//! it is due.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::types::time::ClockReading;
use crate::{SessionId, Timestamp};

/// The number tells apart timers that are due together.
type TimerKey = (Timestamp, u64);

#[derive(Default)]
pub(crate) struct Timers {
    queue: Mutex<Queue>,
    has_new_earliest: Notify,
}

#[derive(Default)]
struct Queue {
    /// The tree and the session of each timer.
    timers: BTreeMap<TimerKey, (SessionId, SessionId)>,
    count: u64,
}

/// Dropping this cancels the timer.
pub(super) struct Timer {
    timers: Arc<Timers>,
    key: TimerKey,
}

impl Timers {
    pub(super) fn set(self: &Arc<Self>, at: Timestamp, tree: SessionId, session: SessionId) -> Timer {
        let mut queue = self.queue.lock();
        queue.count += 1;
        let key = (at, queue.count);
        queue.timers.insert(key, (tree, session));
        if queue.timers.first_key_value().is_some_and(|(earliest, _)| *earliest == key) {
            self.has_new_earliest.notify_one();
        }
        Timer { timers: Arc::clone(self), key }
    }

    /// Calls `wake` with the tree and the session of each timer that is due. If the clock is set back, all are, since
    /// each session must then work out its time again.
    pub(crate) async fn run(&self, wake: impl Fn(SessionId, SessionId)) {
        let mut clock = ClockReading::now();
        loop {
            let earliest = self.queue.lock().timers.first_key_value().map(|((at, _), _)| *at);
            match earliest {
                Some(at) => tokio::select! {
                    () = at.reached() => {}
                    () = self.has_new_earliest.notified() => {}
                },
                None => self.has_new_earliest.notified().await,
            }
            let was_set_back = clock.set_back_since().is_some();
            clock = ClockReading::now();
            let now = if was_set_back { Timestamp::from_millis(u64::MAX) } else { Timestamp::now() };
            for (tree, session) in self.take_due(now) {
                wake(tree, session);
            }
        }
    }

    fn take_due(&self, now: Timestamp) -> Vec<(SessionId, SessionId)> {
        let timers = &mut self.queue.lock().timers;
        let mut due = Vec::new();
        while let Some(earliest) = timers.first_entry().filter(|earliest| earliest.key().0 <= now) {
            due.push(earliest.remove());
        }
        due
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.timers.queue.lock().timers.remove(&self.key);
    }
}
