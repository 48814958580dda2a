use std::ops::Add;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A moment, in milliseconds since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct Timestamp(u64);

/// The monotonic clock stands still while the machine sleeps, so long waits look up now and then.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

impl Timestamp {
    /// The later of the wall clock and Tokio's clock. So time spent suspended counts, and a test
    /// on paused time moves stored deadlines too.
    pub fn now() -> Self {
        static ORIGIN: LazyLock<(Instant, Duration)> = LazyLock::new(|| (Instant::now(), wall_clock()));
        let (instant, wall) = *ORIGIN;
        let ticked = wall + tokio::time::Instant::now().into_std().saturating_duration_since(instant);
        Self(0) + ticked.max(wall_clock())
    }

    /// The moment so many milliseconds after the epoch.
    pub fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    /// Milliseconds since the epoch.
    pub fn as_millis(self) -> u64 {
        self.0
    }

    /// The time from `earlier` to this moment, or zero if it is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    pub(crate) async fn reached(self) {
        while let left = self.since(Self::now())
            && !left.is_zero()
        {
            tokio::time::sleep(left.min(LONGEST_SLEEP)).await;
        }
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(millis(span)))
    }
}

pub(crate) fn millis(span: Duration) -> u64 {
    u64::try_from(span.as_millis()).unwrap_or(u64::MAX)
}

/// `first`, doubled so many times, up to `most`.
pub(crate) fn doubled(first: Duration, times: u32, most: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(times)).min(most)
}

fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
