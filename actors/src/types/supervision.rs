//! Supervision policies, which say what happens when a session fails.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::types::time::{exponential_backoff, millis};

/// What happens when a session ends in an error. A kill is not a failure, and a session that is out of budget
/// is never restarted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[doc(alias("supervision", "RestartStrategy"))]
pub enum OnFailure {
    /// The failure is reported to its parent.
    #[default]
    Report,
    /// Its children are killed and it restarts, an agent from its task and a worker from its last checkpoint.
    /// The failure is reported to its parent only when no restarts are left.
    Restart(Restarts),
    /// It restarts as with `Restart`, and so do its siblings that have not ended.
    RestartAll(Restarts),
    /// Its parent fails too, which kills its siblings.
    FailFast,
}

/// How many times a session may restart, and the backoff before each restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restarts {
    #[serde(rename = "most")]
    pub(crate) max: u32,
    pub(crate) within_ms: Option<u64>,
    backoff_ms: (u64, u64),
}

impl Restarts {
    /// Allows this many restarts in total, with a backoff that doubles from one second to one minute.
    pub fn up_to(max: u32) -> Self {
        Self { max, within_ms: None, backoff_ms: (1_000, 60_000) }
    }

    /// Counts only the restarts within this period, so that a session that rarely fails can restart
    /// indefinitely.
    pub fn within(self, period: Duration) -> Self {
        Self { within_ms: Some(millis(period)), ..self }
    }

    /// Sets the first delay, which doubles with each counted restart, and the maximum delay.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { backoff_ms: (millis(first), millis(longest)), ..self }
    }

    pub(crate) fn delay(self, earlier: u32) -> Duration {
        let (first, longest) = self.backoff_ms;
        exponential_backoff(Duration::from_millis(first), earlier, Duration::from_millis(longest))
    }
}

impl OnFailure {
    pub(crate) fn restarts(self) -> Option<Restarts> {
        match self {
            Self::Restart(restarts) | Self::RestartAll(restarts) => Some(restarts),
            Self::Report | Self::FailFast => None,
        }
    }
}
