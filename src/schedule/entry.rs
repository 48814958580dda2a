//! A job's state, and how it changes. Nothing here reads a clock or a store.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Job;
use crate::{Error, SessionId, Timestamp};

/// The seconds of rest after the first failure in a row, the second, and so on.
const BACKOFF: [u64; 5] = [30, 60, 300, 900, 3600];

/// A job as it is stored, with its state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// Eight hexadecimal digits.
    pub id: String,
    /// The job.
    pub job: Job,
    /// When it was added.
    pub created_at: Timestamp,
    /// How many of its runs in a row have failed.
    pub failures: u32,
    /// Its earliest due time that has not fired.
    due: Option<Timestamp>,
    /// Every due time up to here has fired, whatever the clock says later.
    fired_to: Timestamp,
    /// The end of its backoff.
    not_before: Timestamp,
    /// When it is to run out of turn.
    requested: Option<Timestamp>,
    /// The number of its latest run.
    pub(super) runs: u64,
    pub(super) firing: Option<Firing>,
}

/// A run whose task is stored, and whose end has not been noted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Firing {
    pub(super) due: Timestamp,
    pub(super) started_at: Timestamp,
    pub(super) trigger: String,
    /// Of its session.
    pub(super) key: String,
    /// That session and its last event before the run, if it existed.
    pub(super) after: Option<(SessionId, u64)>,
}

impl Entry {
    pub(super) fn new(id: String, job: Job, now: Timestamp) -> Result<Self, Error> {
        job.check()?;
        let mut entry = Self {
            id,
            job,
            created_at: now,
            failures: 0,
            due: None,
            fired_to: Timestamp::default(),
            not_before: Timestamp::default(),
            requested: None,
            runs: 0,
            firing: None,
        };
        entry.plan(now);
        Ok(entry)
    }

    /// When it is next to start, which is in the past if it is late.
    pub fn next(&self) -> Option<Timestamp> {
        self.planned().into_iter().chain(self.requested).min()
    }

    /// Whether a run is under way.
    pub fn is_running(&self) -> bool {
        self.firing.is_some()
    }

    fn planned(&self) -> Option<Timestamp> {
        self.due.map(|due| due.max(self.not_before))
    }

    /// The time for which it is to fire now, if it is.
    pub(super) fn due(&self, now: Timestamp) -> Option<Timestamp> {
        let planned = self.due.filter(|_| self.planned().is_some_and(|at| at <= now));
        planned.or(self.requested.filter(|at| *at <= now))
    }

    fn plan(&mut self, now: Timestamp) {
        let due = match self.job.when.only() {
            Some(at) => Some(at).filter(|at| *at > self.fired_to),
            None => self.job.when.after(now.max(self.fired_to)),
        };
        self.due = due.filter(|_| self.job.is_enabled);
    }

    pub(super) fn amend(&mut self, job: Job, now: Timestamp) -> Result<(), Error> {
        job.check()?;
        let earlier = std::mem::replace(&mut self.job, job);
        if earlier.when != self.job.when {
            self.fired_to = Timestamp::default();
        }
        if (earlier.when, earlier.is_enabled) != (self.job.when.clone(), self.job.is_enabled) {
            self.not_before = Timestamp::default();
            self.plan(now);
        }
        Ok(())
    }

    pub(super) fn hold(&mut self, until: Timestamp) {
        self.not_before = self.not_before.max(until);
    }

    pub(super) fn request(&mut self, at: Timestamp) {
        self.requested = self.requested.into_iter().chain([at]).min();
    }

    /// Uses up all that is due, so that missed times come to one run.
    pub(super) fn pass(&mut self, now: Timestamp) {
        self.requested.take_if(|at| *at <= now);
        if self.planned().is_some_and(|at| at <= now) {
            self.fired_to = now;
            self.plan(now);
        }
    }

    pub(super) fn fire(&mut self, firing: Firing) {
        self.pass(firing.started_at);
        self.runs += 1;
        self.firing = Some(firing);
    }

    /// No task was stored, so the time has not fired, and is tried again.
    pub(super) fn fail_to_start(&mut self, now: Timestamp) {
        self.runs += 1;
        self.end(true, now);
        self.requested = self.requested.map(|at| at.max(self.not_before));
    }

    pub(super) fn end(&mut self, has_failed: bool, now: Timestamp) {
        let rest = BACKOFF[(self.failures as usize).min(BACKOFF.len() - 1)];
        if has_failed {
            self.hold(now + Duration::from_secs(rest));
        }
        self.failures = if has_failed { self.failures.saturating_add(1) } else { 0 };
        self.firing = None;
    }
}
