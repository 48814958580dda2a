//! What a session's failure sets off.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::types::time::{exponential_backoff, millis};

/// What happens when a session ends in an error. A kill is no failure, and a session that is out of
/// budget is never restarted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnFailure {
    /// Its parent is told.
    #[default]
    Report,
    /// Its children are killed and it starts over: an agent from its task, and a worker from its last
    /// checkpoint. Its parent is told only once the restarts are used up.
    Restart(Restarts),
    /// Likewise, and its siblings that have not ended start over with it.
    RestartAll(Restarts),
    /// Its parent fails too, and so kills the rest.
    FailFast,
}

/// How often a session may start over, and how long it waits first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restarts {
    pub(crate) most: u32,
    pub(crate) within_ms: Option<u64>,
    backoff_ms: (u64, u64),
}

impl Restarts {
    /// So many in all, after a backoff that doubles from one second to a minute.
    pub fn up_to(most: u32) -> Self {
        Self { most, within_ms: None, backoff_ms: (1_000, 60_000) }
    }

    /// Counts only those within this period, so that a session which fails seldom restarts for ever.
    pub fn within(self, period: Duration) -> Self {
        Self { within_ms: Some(millis(period)), ..self }
    }

    /// Sets the first wait, which doubles with each restart that counts, and the longest.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { backoff_ms: (millis(first), millis(longest)), ..self }
    }

    pub(crate) fn delay(self, earlier: u32) -> Duration {
        exponential_backoff(
            Duration::from_millis(self.backoff_ms.0),
            earlier,
            Duration::from_millis(self.backoff_ms.1),
        )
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
