//! [`Schedule`], which keeps jobs, heartbeats and their run histories as notes in the store.
//!
//! Every change is a compare-and-swap, so when two processes decide from the same state, only one wins.

use super::entry::Entry;
use super::job::Job;
use super::run::{Run, truncate};
use crate::{Error, Note, Supervisor, Timestamp};

const JOB_PREFIX: &str = "broodline.job/";
const HEARTBEAT_PREFIX: &str = "broodline.heartbeat/";
/// A history has a note of its own, so that runners do not read it on every poll.
const HISTORY_PREFIX: &str = "broodline.job_runs/";
const RUNS_KEPT: usize = 20;
const MAX_HISTORY_CHARS: usize = 2_000;
const MAX_JOBS: usize = 1_000;

/// The jobs in a supervisor's store. Clones are cheap.
#[derive(Clone, Debug)]
#[doc(alias = "Scheduler")]
pub struct Schedule {
    pub(super) supervisor: Supervisor,
}

/// An entry, and the note from which it was read.
pub(super) struct StoredEntry {
    pub(super) entry: Entry,
    pub(super) note: Note<Entry>,
}

impl StoredEntry {
    /// Returns `None` for a note that is missing or damaged, so that one damaged job stops no other.
    fn decode(note: Note<Entry>) -> Option<Self> {
        let entry = note.value().inspect_err(|error| tracing::info!("{error}")).ok()??;
        Some(Self { entry, note })
    }
}

impl Schedule {
    /// Opens the supervisor's schedule. The supervisor needs the jobs' agents only if it is to [run](Self::runner)
    /// them.
    pub fn new(supervisor: &Supervisor) -> Self {
        Self { supervisor: supervisor.clone() }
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
            let mut note = Note::absent(format!("{JOB_PREFIX}{}", entry.id));
            if self.supervisor.write_note(&mut note, &entry).await? {
                return Ok(entry);
            }
        }
    }

    /// Lists every job, oldest first.
    pub async fn list(&self) -> Result<Vec<Entry>, Error> {
        let mut entries: Vec<_> = self.jobs().await?.into_iter().map(|stored| stored.entry).collect();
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
        self.update_entry(id, update).await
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
        self.update_entry(id, request).await
    }

    /// Removes the job with this id, and its history. A run that has begun continues, and is not reported.
    pub async fn remove(&self, id: &str) -> Result<(), Error> {
        if !self.remove_note(&format!("{JOB_PREFIX}{id}")).await? {
            return Err(unknown_job(id));
        }
        self.remove_history(id).await
    }

    /// Lists the last 20 runs of the job with this id, oldest first.
    pub async fn runs(&self, id: &str) -> Result<Vec<Run>, Error> {
        self.read(&format!("{JOB_PREFIX}{id}")).await?.ok_or_else(|| unknown_job(id))?;
        Ok(runs_in(&self.supervisor.read_note(format!("{HISTORY_PREFIX}{id}")).await?))
    }

    /// Lists the ids of the jobs that are damaged in the store. They never run, and can only be
    /// [removed](Self::remove).
    pub async fn unreadable(&self) -> Result<Vec<String>, Error> {
        let notes = self.supervisor.read_notes::<Entry>(JOB_PREFIX).await?;
        let damaged = notes.iter().filter(|note| note.value().is_err());
        Ok(damaged.map(|note| note.name()[JOB_PREFIX.len()..].to_owned()).collect())
    }

    /// Lists the keys of the sessions in which a job or a heartbeat is running.
    pub async fn running(&self) -> Result<Vec<String>, Error> {
        let all = self.jobs().await?.into_iter().chain(self.read_all(HEARTBEAT_PREFIX).await?);
        Ok(all.filter_map(|stored| Some(stored.entry.active_run?.key)).collect())
    }

    pub(super) async fn jobs(&self) -> Result<Vec<StoredEntry>, Error> {
        self.read_all(JOB_PREFIX).await
    }

    pub(super) async fn read(&self, note_name: &str) -> Result<Option<StoredEntry>, Error> {
        Ok(StoredEntry::decode(self.supervisor.read_note(note_name).await?))
    }

    /// Reads a heartbeat's entry, and first stores `initial` if that is missing or damaged.
    pub(super) async fn heartbeat_or(&self, initial: &Entry) -> Result<Option<StoredEntry>, Error> {
        let mut note = self.supervisor.read_note(format!("{HEARTBEAT_PREFIX}{}", initial.id)).await?;
        if let Some(stored) = StoredEntry::decode(note.clone()) {
            return Ok(Some(stored));
        }
        self.supervisor.write_note(&mut note, initial).await?;
        self.read(note.name()).await
    }

    /// Returns `false` if the entry has changed since it was read.
    pub(super) async fn replace(&self, stored: &StoredEntry, new: &Entry) -> Result<bool, Error> {
        self.supervisor.swap_note(stored.note.swap(new)?).await
    }

    /// Changes a job's entry. `change` is called again if another process wrote first.
    pub(super) async fn update_entry(
        &self,
        id: &str,
        mut change: impl FnMut(&mut Entry) -> Result<(), Error>,
    ) -> Result<Entry, Error> {
        let update = |note: &Note<Entry>| {
            let mut entry = note.value().ok().flatten().ok_or_else(|| unknown_job(id))?;
            change(&mut entry)?;
            Ok(entry)
        };
        self.supervisor.update_note(&format!("{JOB_PREFIX}{id}"), update).await
    }

    /// Adds a run to the history. This is idempotent, so it may be done before the swap that ends the run.
    pub(super) async fn record_run(&self, id: &str, run: &Run) -> Result<(), Error> {
        let run = Run { text: truncate(&run.text, MAX_HISTORY_CHARS), ..run.clone() };
        loop {
            let mut note = self.supervisor.read_note(format!("{HISTORY_PREFIX}{id}")).await?;
            let mut runs = runs_in(&note);
            let Err(index) = runs.binary_search_by_key(&run.number, |run| run.number) else { return Ok(()) };
            runs.insert(index, run.clone());
            runs.drain(..runs.len().saturating_sub(RUNS_KEPT));
            if self.supervisor.write_note(&mut note, &runs).await? {
                return Ok(());
            }
        }
    }

    pub(super) async fn remove_history(&self, id: &str) -> Result<(), Error> {
        self.remove_note(&format!("{HISTORY_PREFIX}{id}")).await.map(drop)
    }

    async fn read_all(&self, prefix: &str) -> Result<Vec<StoredEntry>, Error> {
        Ok(self.supervisor.read_notes(prefix).await?.into_iter().filter_map(StoredEntry::decode).collect())
    }

    /// Removes a note whatever it holds. Returns `false` if there is none.
    async fn remove_note(&self, name: &str) -> Result<bool, Error> {
        loop {
            let note = self.supervisor.read_note::<()>(name).await?;
            if !note.exists() {
                return Ok(false);
            }
            if self.supervisor.remove_note(&note).await? {
                return Ok(true);
            }
        }
    }
}

/// A damaged history counts as empty.
fn runs_in(note: &Note<Vec<Run>>) -> Vec<Run> {
    note.value().ok().flatten().unwrap_or_default()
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

fn unknown_job(target: &str) -> Error {
    Error::Invalid(format!("there is no job `{target}`"))
}
