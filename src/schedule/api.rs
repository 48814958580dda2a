//! [`Schedule`], through which a program manages jobs.

use super::entry::Entry;
use super::job::Job;
use super::run::Run;
use super::runner::Runner;
use super::storage::{Storage, unknown_job};
use crate::{Error, Supervisor, Timestamp};

const MAX_JOBS: usize = 1_000;

/// The jobs in a supervisor's store. Clones are cheap.
#[derive(Clone, Debug)]
#[doc(alias = "Scheduler")]
pub struct Schedule {
    pub(super) storage: Storage,
}

impl Schedule {
    /// Opens the supervisor's schedule. The supervisor needs the jobs' agents only if it is to [run](Self::runner)
    /// them.
    pub fn new(supervisor: &Supervisor) -> Self {
        Self { storage: Storage { supervisor: supervisor.clone() } }
    }

    /// Stores a job under a new id.
    pub async fn add(&self, job: Job) -> Result<Entry, Error> {
        self.add_delayed(job, Timestamp::default()).await
    }

    pub(super) async fn add_delayed(&self, job: Job, not_before: Timestamp) -> Result<Entry, Error> {
        if self.list().await?.len() >= MAX_JOBS {
            return Err(Error::Forbidden(format!("a store holds at most {MAX_JOBS} jobs; remove some")));
        }
        loop {
            let id = format!("{:08x}", uuid::Uuid::new_v4().as_fields().0);
            let mut entry = Entry::new(id, job.clone(), Timestamp::now())?;
            entry.delay_until(not_before);
            if self.storage.create_job(&entry).await? {
                return Ok(entry);
            }
        }
    }

    /// Lists every job, oldest first.
    pub async fn list(&self) -> Result<Vec<Entry>, Error> {
        let mut entries: Vec<_> = self.storage.jobs().await?.into_iter().map(|stored| stored.entry).collect();
        entries.sort_by_key(|entry| entry.created_at);
        Ok(entries)
    }

    /// Finds the job with this id, or else with this name.
    pub async fn find(&self, target: &str) -> Result<Entry, Error> {
        find_among(&self.list().await?, target).cloned()
    }

    /// Changes the job with this id. `change` is called again if another process wrote first. A run that
    /// has begun is not affected.
    pub async fn update(&self, id: &str, mut change: impl FnMut(&mut Job)) -> Result<Entry, Error> {
        let update = |entry: &mut Entry| {
            let mut job = entry.job.clone();
            change(&mut job);
            entry.set_job(job, Timestamp::now())
        };
        self.storage.update_job(id, update).await
    }

    /// Requests one extra run of the job with this id, enabled or not. It starts once a runner sees the job idle.
    pub async fn run_now(&self, id: &str) -> Result<Entry, Error> {
        self.run_at(id, Timestamp::now()).await
    }

    pub(super) async fn run_at(&self, id: &str, at: Timestamp) -> Result<Entry, Error> {
        let request = |entry: &mut Entry| {
            entry.request_run(at);
            Ok(())
        };
        self.storage.update_job(id, request).await
    }

    /// Removes the job with this id, and its history. A run that has begun continues, and is not reported.
    pub async fn remove(&self, id: &str) -> Result<(), Error> {
        self.storage.remove_job(id).await
    }

    /// Lists the last 20 runs of the job with this id, oldest first.
    pub async fn runs(&self, id: &str) -> Result<Vec<Run>, Error> {
        self.storage.job(id).await?;
        self.storage.history(id).await
    }

    /// Lists the ids of the jobs that are damaged in the store. They never run, and can only be
    /// [removed](Self::remove).
    pub async fn unreadable(&self) -> Result<Vec<String>, Error> {
        self.storage.damaged_job_ids().await
    }

    /// Lists the keys of the sessions in which a job or a heartbeat is running.
    pub async fn running(&self) -> Result<Vec<String>, Error> {
        let all = self.storage.jobs().await?.into_iter().chain(self.storage.heartbeats().await?);
        Ok(all.filter_map(|stored| Some(stored.entry.active_run?.key)).collect())
    }

    /// Makes a runner, which runs the jobs in this process.
    pub fn runner(&self) -> Runner {
        Runner::new(self.storage.clone())
    }
}

pub(super) fn find_among<'a>(entries: &'a [Entry], target: &str) -> Result<&'a Entry, Error> {
    let target = target.trim().to_lowercase();
    if let Some(entry) = entries.iter().find(|entry| entry.id == target) {
        return Ok(entry);
    }
    let named: Vec<_> = entries.iter().filter(|entry| entry.job.name.to_lowercase() == target).collect();
    match named[..] {
        [] => Err(unknown_job(&target)),
        [entry] => Ok(entry),
        _ => {
            let ids: Vec<_> = named.iter().map(|entry| entry.id.as_str()).collect();
            Err(Error::Invalid(format!("several jobs are named `{target}`; use an id: {}", ids.join(", "))))
        }
    }
}
