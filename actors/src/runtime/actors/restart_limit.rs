//! Limits how often something is restarted, so that a permanent fault ends in an error.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

const MAX_RESTARTS: usize = 5;
const PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct RestartLimit {
    recent: VecDeque<Instant>,
}

impl RestartLimit {
    /// Counts a failure, and returns whether another restart is allowed.
    pub(super) fn try_restart(&mut self) -> bool {
        self.recent.retain(|at| at.elapsed() < PERIOD);
        self.recent.push_back(Instant::now());
        self.recent.len() <= MAX_RESTARTS
    }
}
