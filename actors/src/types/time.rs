//! Wall-clock timestamps, and detection of a clock that has been set back.

use std::ops::Add;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A point in time, in milliseconds since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct Timestamp(u64);

/// The monotonic clock stops while the machine is suspended, so a long wait rechecks the wall clock this
/// often.
const MAX_SLEEP: Duration = Duration::from_secs(60);
/// A paused clock is never suspended, but Tokio's timers have a limited range.
const MAX_SIMULATED_SLEEP: Duration = Duration::from_secs(30 * 24 * 3_600);
/// A smaller clock correction, or a smaller skew between nodes, is ignored.
pub(crate) const CLOCK_TOLERANCE: Duration = Duration::from_secs(1);

impl Timestamp {
    /// Reads the wall clock. In a test whose paused Tokio clock has run ahead of real time, it follows that
    /// clock instead, so that stored deadlines pass too.
    pub fn now() -> Self {
        static ORIGIN: LazyLock<ClockReading> = LazyLock::new(ClockReading::now);
        let origin = *ORIGIN;
        // Tokio's clock is read first, so it is ahead only if a test has advanced it.
        let tokio_now = tokio::time::Instant::now().into_std();
        Self::from_clocks(origin, tokio_now, ClockReading::now())
    }

    fn from_clocks(origin: ClockReading, tokio_now: Instant, real: ClockReading) -> Self {
        if tokio_now <= real.monotonic {
            return Self(0) + real.wall;
        }
        Self(0) + real.wall.max(origin.wall + tokio_now.duration_since(origin.monotonic))
    }

    /// Builds a timestamp from milliseconds since the epoch.
    pub fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    /// Returns the milliseconds since the epoch.
    pub fn as_millis(self) -> u64 {
        self.0
    }

    /// The time from `earlier` to this timestamp, or zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    pub(crate) fn earlier_by(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(millis(span)))
    }

    /// Resolves at this time. It resolves early if the clock is set back, because the caller must then
    /// recompute the time.
    pub(crate) async fn reached(self) {
        let start = ClockReading::now();
        while let left = self.since(Self::now())
            && !left.is_zero()
            && start.set_back_since().is_none()
        {
            tokio::time::sleep(if is_simulated() {
                left.min(MAX_SIMULATED_SLEEP)
            } else {
                left.min(MAX_SLEEP)
            })
            .await;
        }
    }
}

/// A simultaneous reading of the wall clock and the monotonic clock.
#[derive(Clone, Copy)]
pub(crate) struct ClockReading {
    wall: Duration,
    monotonic: Instant,
}

impl ClockReading {
    pub(crate) fn now() -> Self {
        Self { wall: wall_clock(), monotonic: Instant::now() }
    }

    /// How far the wall clock has been set back since this reading, if it has.
    pub(crate) fn set_back_since(self) -> Option<Duration> {
        // With the clocks read in this order, preemption between the two reads cannot look like a correction.
        let expected = self.wall + self.monotonic.elapsed();
        expected.checked_sub(wall_clock()).filter(|span| *span >= CLOCK_TOLERANCE)
    }
}

impl Default for ClockReading {
    fn default() -> Self {
        Self::now()
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(millis(span)))
    }
}

/// Whether a test has paused Tokio's clock, and let it run ahead of real time.
pub(crate) fn is_simulated() -> bool {
    // Tokio's clock is read first, so it is ahead only if a test has advanced it.
    tokio::time::Instant::now().into_std() > Instant::now()
}

pub(crate) fn millis(span: Duration) -> u64 {
    u64::try_from(span.as_millis()).unwrap_or(u64::MAX)
}

/// Doubles `first` the given number of times, up to `max`.
pub(crate) fn exponential_backoff(first: Duration, times: u32, max: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(times)).min(max)
}

fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3_600);

    #[test]
    fn the_time_follows_a_correction_either_way() {
        let origin = ClockReading::now();
        let monotonic = origin.monotonic + HOUR;
        for wall in [origin.wall - 5 * HOUR, origin.wall + 5 * HOUR] {
            assert_eq!(
                Timestamp::from_clocks(origin, monotonic, ClockReading { wall, monotonic }),
                Timestamp(0) + wall
            );
        }
    }

    #[test]
    fn only_a_correction_backwards_counts_as_being_set_back() {
        let now = ClockReading::now();
        let set_back = |wall| ClockReading { wall, ..now }.set_back_since();
        assert_eq!([set_back(now.wall), set_back(now.wall - HOUR)], [None; 2]);
        assert_eq!(set_back(now.wall + HOUR).map(|span| (span.as_secs_f64() / 60.0).round()), Some(60.0));
    }
}
