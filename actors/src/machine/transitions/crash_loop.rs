//! Distinguishes a session that crashes its process from one that was merely running when the process died.
//!
//! A session that causes a crash usually does so at once. An attempt that lasts for [`STABLE_AFTER`]
//! therefore excuses the earlier crashes and the one that ends it. Excused crashes count only towards
//! [`MAX_ATTEMPTS`].

use std::time::Duration;

use crate::machine::builder::{DecisionBuilder, Flow};
use crate::machine::state::State;
use crate::machine::{Machine, Record};
use crate::{FailureKind, Status, Timestamp};

const STABLE_AFTER: Duration = Duration::from_secs(5);
/// A session ends as `crash_loop` after this many panics or early crashes.
const MAX_EARLY_FAILURES: u32 = 5;
/// It also ends after this many interrupted attempts of any length.
const MAX_ATTEMPTS: u32 = 50;
/// A session is a suspect for this many attempts before either limit.
const SUSPECT_ATTEMPTS: u32 = 3;

/// Why a session is suspected of crashing the process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CrashSuspicion {
    /// It has crashed early several times. Progress, or running for [`STABLE_AFTER`], clears this.
    FailsEarly,
    /// It has crashed early so often that one more such crash ends it.
    LastAttempt,
    /// It is near [`MAX_ATTEMPTS`], and only progress clears it.
    FailsLate,
}

impl Machine {
    pub(crate) fn suspicion(&self) -> Option<CrashSuspicion> {
        let early_failures = self.state.early_failures();
        if self.state.progress.attempts + SUSPECT_ATTEMPTS >= MAX_ATTEMPTS {
            Some(CrashSuspicion::FailsLate)
        } else if early_failures + 1 >= MAX_EARLY_FAILURES {
            Some(CrashSuspicion::LastAttempt)
        } else if early_failures + SUSPECT_ATTEMPTS >= MAX_EARLY_FAILURES {
            Some(CrashSuspicion::FailsEarly)
        } else {
            None
        }
    }
}

impl State {
    fn early_failures(&self) -> u32 {
        self.progress.attempts.saturating_sub(self.excused_attempts)
    }

    /// When the current attempt will count as stable. A first attempt is not timed, which saves ordinary work
    /// a commit.
    pub(crate) fn stable_at(&self) -> Option<Timestamp> {
        let attempts = self.progress.attempts;
        let is_timed = self.status == Status::Running && attempts > 0 && self.excused_attempts <= attempts;
        is_timed.then(|| self.status_since + STABLE_AFTER)
    }
}

impl DecisionBuilder<'_> {
    pub(crate) fn record_if_stable(&mut self) {
        if self.state.stable_at().is_some_and(|at| at <= self.env.now) {
            self.record(Record::Stabilized);
        }
    }

    /// Fails the session if it has been interrupted too often. Returns `None` if it may try again.
    pub(crate) fn end_crash_loop(&mut self) -> Option<Flow> {
        let attempts = self.state.progress.attempts;
        // A panic is known to come from this session, so a long run does not excuse it.
        let failures = self.state.early_failures().max(self.state.panics);
        if failures < MAX_EARLY_FAILURES && attempts < MAX_ATTEMPTS {
            return None;
        }
        let last = self.state.task.last_panic.as_deref().unwrap_or("its process died");
        let message = format!("it was cut short {attempts} times in a row; the last time, {last}");
        Some(self.fail(FailureKind::CrashLoop, message))
    }
}
