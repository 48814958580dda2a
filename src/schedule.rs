//! Jobs that start tasks at set times, and the heartbeat.
//!
//! Jobs live in the supervisor's store, so any process may change them, and any that has a [`Runner`] runs them.
//! A task is stored in one transaction with the mark that its time has fired.
//!
//! ```
//! use broodline::schedule::{Job, Report, Schedule, When};
//! use broodline::{Agent, Reply, Supervisor, store::Memory, testing::ScriptedModel};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), broodline::Error> {
//! let model = ScriptedModel::new(|_| async { Ok(Reply::text("All builds pass.")) });
//! let supervisor = Supervisor::builder(Memory::new()).agent("main", Agent::new(model)).start().await?;
//! let schedule = Schedule::new(&supervisor);
//! let hourly = When::cron("0 * * * *", "Europe/Berlin".parse()?)?;
//! schedule.add(Job::new("main", "Check the builds.", hourly)).await?;
//!
//! let (sender, mut reports) = tokio::sync::mpsc::unbounded_channel();
//! tokio::spawn(schedule.runner().run(move |report| drop(sender.send(report))));
//! while let Some(report) = reports.recv().await {
//!     if let Report::Ended { run, .. } = report {
//!         assert_eq!(run.text, "All builds pass.");
//!         supervisor.shutdown().await?;
//!     }
//! }
//! # Ok(())
//! # }
//! ```

mod entry;
mod firing;
mod heartbeat;
mod history;
mod job;
mod moment;
mod notes;
mod runner;
mod tool;
mod watching;
mod when;
mod zone;

pub use self::entry::Entry;
pub use self::heartbeat::{ActiveHours, Heartbeat};
pub use self::history::{Run, RunStatus};
pub use self::job::{Job, Target};
use self::notes::{HEARTBEATS, JOBS};
pub use self::runner::{Report, Runner};
pub use self::tool::Cron;
pub use self::when::When;
pub use self::zone::Zone;
use crate::{Error, NoteSwap, Supervisor, Timestamp};

const MAX_JOBS: usize = 1_000;

/// The jobs in a supervisor's store. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Schedule {
    supervisor: Supervisor,
}

impl Schedule {
    /// The supervisor needs the jobs' agents only if it is to [run](Self::runner) them.
    pub fn new(supervisor: &Supervisor) -> Self {
        Self { supervisor: supervisor.clone() }
    }

    /// Stores a job, under a fresh id.
    pub async fn add(&self, job: Job) -> Result<Entry, Error> {
        self.add_held(job, Timestamp::default()).await
    }

    async fn add_held(&self, job: Job, not_before: Timestamp) -> Result<Entry, Error> {
        if self.list().await?.len() >= MAX_JOBS {
            return Err(Error::Forbidden(format!("a store holds at most {MAX_JOBS} jobs; remove some")));
        }
        loop {
            let id = format!("{:08x}", uuid::Uuid::new_v4().as_fields().0);
            let mut entry = Entry::new(id, job.clone(), Timestamp::now())?;
            entry.hold(not_before);
            if self.create(JOBS, &entry).await? {
                return Ok(entry);
            }
        }
    }

    /// Every job, oldest first.
    pub async fn list(&self) -> Result<Vec<Entry>, Error> {
        let mut entries: Vec<_> = self.read(JOBS).await?.into_iter().map(|stored| stored.entry).collect();
        entries.sort_by_key(|entry| entry.created_at);
        Ok(entries)
    }

    /// The job with this id, or else this name.
    pub async fn find(&self, target: &str) -> Result<Entry, Error> {
        choose(self.list().await?, target)
    }

    /// Changes the job with this id. `change` is called again if another process came between. A run that
    /// has begun goes on as it was.
    pub async fn update(&self, id: &str, mut change: impl FnMut(&mut Job)) -> Result<Entry, Error> {
        self.change(id, |entry| {
            let mut job = entry.job.clone();
            change(&mut job);
            entry.amend(job, Timestamp::now())
        })
        .await
    }

    /// Has the job with this id run once more, enabled or not, as soon as a runner sees that it is not running.
    pub async fn run_now(&self, id: &str) -> Result<Entry, Error> {
        self.change(id, |entry| {
            entry.request(Timestamp::now());
            Ok(())
        })
        .await
    }

    /// Removes the job with this id, and its history. A run that has begun goes on, and is not reported.
    pub async fn remove(&self, id: &str) -> Result<(), Error> {
        let name = format!("{JOBS}{id}");
        loop {
            let body = self.supervisor.note(&name).await?.ok_or_else(|| unknown_job(id))?;
            if self.supervisor.swap_note(NoteSwap::new(&name, Some(body), None)).await? {
                return self.forget_runs(id).await;
            }
        }
    }

    /// The ids of the jobs that are damaged in the store. They never run, and can only be [removed](Self::remove).
    pub async fn unreadable(&self) -> Result<Vec<String>, Error> {
        let mut notes = self.supervisor.notes(JOBS).await?;
        notes.retain(|(_, body)| serde_json::from_str::<Entry>(body).is_err());
        Ok(notes.into_iter().map(|(name, _)| name[JOBS.len()..].to_owned()).collect())
    }

    /// The keys of the sessions in which a run of a job or of a heartbeat is under way.
    pub async fn running(&self) -> Result<Vec<String>, Error> {
        let all = self.read(JOBS).await?.into_iter().chain(self.read(HEARTBEATS).await?);
        Ok(all.filter_map(|stored| Some(stored.entry.firing?.key)).collect())
    }

    /// Begins to set up what runs the jobs in this process.
    pub fn runner(&self) -> Runner {
        Runner::new(self.clone())
    }
}

fn choose(mut entries: Vec<Entry>, target: &str) -> Result<Entry, Error> {
    let target = target.trim().to_lowercase();
    let is_id = entries.iter().any(|entry| entry.id == target);
    entries.retain(|entry| if is_id { entry.id == target } else { entry.job.name.to_lowercase() == target });
    if entries.len() > 1 {
        let ids: Vec<_> = entries.iter().map(|entry| entry.id.as_str()).collect();
        return Err(Error::Invalid(format!(
            "several jobs are named `{target}`; use an id: {}",
            ids.join(", ")
        )));
    }
    entries.pop().ok_or_else(|| unknown_job(&target))
}

fn unknown_job(target: &str) -> Error {
    Error::Invalid(format!("there is no job `{target}`"))
}
