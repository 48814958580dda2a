//! A job's state, and how it changes. Nothing here reads a clock or a store.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::job::Job;
use super::privileges::least;
use crate::{Error, SessionId, Timestamp};

/// The delay after the first consecutive failure, after the second, and so on.
const BACKOFF_SECONDS: [u64; 5] = [30, 60, 300, 900, 3600];

/// A job with its id and state. Its JSON is part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// Its id, which is eight hexadecimal digits.
    pub id: String,
    /// The job.
    pub job: Job,
    /// When it was added.
    pub created_at: Timestamp,
    /// The number of its consecutive failed runs.
    pub failures: u32,
    /// Its earliest due time that has not fired.
    due: Option<Timestamp>,
    /// Every due time up to here has fired, whatever the clock says later.
    #[serde(rename = "fired_to")]
    fired_until: Timestamp,
    /// The end of its backoff.
    not_before: Timestamp,
    /// The time of a requested extra run.
    requested: Option<Timestamp>,
    /// The number of its latest run.
    pub(super) runs: u64,
    #[serde(rename = "firing")]
    pub(super) active_run: Option<ActiveRun>,
}

/// A run whose task is stored, and whose end has not been recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ActiveRun {
    pub(super) due: Timestamp,
    pub(super) started_at: Timestamp,
    pub(super) trigger: String,
    /// The key of its session.
    pub(super) key: String,
    /// That session and its last event before the run, if it existed.
    pub(super) after: Option<(SessionId, u64)>,
}

impl Entry {
    pub(super) fn new(id: String, job: Job, now: Timestamp) -> Result<Self, Error> {
        job.validate()?;
        let mut entry = Self {
            id,
            job,
            created_at: now,
            failures: 0,
            due: None,
            fired_until: Timestamp::default(),
            not_before: Timestamp::default(),
            requested: None,
            runs: 0,
            active_run: None,
        };
        entry.plan(now);
        Ok(entry)
    }

    /// Returns its next start time, which is in the past if it is late.
    pub fn next(&self) -> Option<Timestamp> {
        least(self.planned(), self.requested)
    }

    /// Whether a run is under way.
    pub fn is_running(&self) -> bool {
        self.active_run.is_some()
    }

    fn planned(&self) -> Option<Timestamp> {
        self.due.map(|due| due.max(self.not_before))
    }

    /// Returns the time for which a run should start now, if any.
    pub(super) fn due(&self, now: Timestamp) -> Option<Timestamp> {
        let planned = self.due.filter(|_| self.planned().is_some_and(|at| at <= now));
        planned.or(self.requested.filter(|at| *at <= now))
    }

    fn plan(&mut self, now: Timestamp) {
        let due = match self.job.when.one_shot_time() {
            Some(at) => Some(at).filter(|at| *at > self.fired_until),
            None => self.job.when.after(now.max(self.fired_until)),
        };
        self.due = due.filter(|_| self.job.is_enabled);
    }

    pub(super) fn set_job(&mut self, job: Job, now: Timestamp) -> Result<(), Error> {
        job.validate()?;
        let earlier = std::mem::replace(&mut self.job, job);
        if earlier.when != self.job.when {
            self.fired_until = Timestamp::default();
        }
        if earlier.when != self.job.when || earlier.is_enabled != self.job.is_enabled {
            self.not_before = Timestamp::default();
            self.plan(now);
        }
        Ok(())
    }

    pub(super) fn delay_until(&mut self, until: Timestamp) {
        self.not_before = self.not_before.max(until);
    }

    pub(super) fn request_run(&mut self, at: Timestamp) {
        self.requested = least(self.requested, Some(at));
    }

    /// Consumes every time that is due, so that missed times are coalesced into one run.
    pub(super) fn consume_due(&mut self, now: Timestamp) {
        self.requested.take_if(|at| *at <= now);
        if self.planned().is_some_and(|at| at <= now) {
            self.fired_until = now;
            self.plan(now);
        }
    }

    pub(super) fn start_run(&mut self, run: ActiveRun) {
        self.consume_due(run.started_at);
        self.runs += 1;
        self.active_run = Some(run);
    }

    /// No task was stored, so the time has not fired, and is retried.
    pub(super) fn fail_to_start(&mut self, now: Timestamp) {
        self.runs += 1;
        self.end_run(true, now);
        self.requested = self.requested.map(|at| at.max(self.not_before));
    }

    pub(super) fn end_run(&mut self, has_failed: bool, now: Timestamp) {
        if has_failed {
            let seconds = BACKOFF_SECONDS[(self.failures as usize).min(BACKOFF_SECONDS.len() - 1)];
            self.delay_until(now + Duration::from_secs(seconds));
            self.failures = self.failures.saturating_add(1);
        } else {
            self.failures = 0;
        }
        self.active_run = None;
    }
}
