//! Tells a session that brings its process down from one that was merely at work when the process died.
//!
//! Both are cut short. But a culprit usually fails at once, so an attempt that lasts [`STABLE_AFTER`] excuses the deaths
//! before it and the one that ends it. Excused deaths count only against [`MAX_ATTEMPTS`].

use std::time::Duration;

use crate::machine::decide::{DecisionBuilder, Flow};
use crate::machine::state::State;
use crate::machine::{Machine, Record};
use crate::{FailureKind, Status, Timestamp};

const STABLE_AFTER: Duration = Duration::from_secs(5);
/// The panics, or the attempts that were cut short early, after which a session ends as `crash_loop`.
const MAX_EARLY_FAILURES: u32 = 5;
/// Likewise for attempts of any length.
const MAX_ATTEMPTS: u32 = 50;
/// A session is a suspect for this many attempts before either limit.
const SUSPECT_ATTEMPTS: u32 = 3;

/// Why a session may be what brings the process down.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CrashSuspicion {
    /// It lasts until the session makes progress, or has run for [`STABLE_AFTER`].
    FailsEarly,
    /// Likewise, and one more early failure ends the session.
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

    /// When this attempt will have lasted long enough. A first attempt is not timed, which spares ordinary work a commit.
    pub(crate) fn stable_at(&self) -> Option<Timestamp> {
        let attempts = self.progress.attempts;
        let is_timed = self.status == Status::Running && attempts > 0 && self.excused_attempts <= attempts;
        is_timed.then(|| self.status_since + STABLE_AFTER)
    }
}

impl DecisionBuilder<'_> {
    pub(crate) fn note_stability(&mut self) {
        if self.state.stable_at().is_some_and(|at| at <= self.env.now) {
            self.record(Record::Stabilized);
        }
    }

    /// `None` if it may try again.
    pub(crate) fn end_crash_loop(&mut self) -> Option<Flow> {
        let attempts = self.state.progress.attempts;
        // The cause of a panic is known, so no length of time excuses it.
        let failures = self.state.early_failures().max(self.state.panics);
        if failures < MAX_EARLY_FAILURES && attempts < MAX_ATTEMPTS {
            return None;
        }
        let last = self.state.task.last_panic.as_deref().unwrap_or("its process died");
        let message = format!("it was cut short {attempts} times in a row; the last time, {last}");
        Some(self.fail(FailureKind::CrashLoop, message))
    }
}
