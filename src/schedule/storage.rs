//! Jobs, heartbeats and their run histories, as notes in the store.
//!
//! Every change is a compare-and-swap, so when two processes decide from the same state, only one wins.

use super::entry::Entry;
use super::run::{Run, truncate};
use crate::{Error, Note, Supervisor};

const JOB_PREFIX: &str = "broodline.job/";
const HEARTBEAT_PREFIX: &str = "broodline.heartbeat/";
/// A history has a note of its own, so that runners do not read it on every poll.
const HISTORY_PREFIX: &str = "broodline.job_runs/";
const RUNS_KEPT: usize = 20;
const MAX_HISTORY_CHARS: usize = 2_000;

#[derive(Clone, Debug)]
pub(super) struct Storage {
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

impl Storage {
    pub(super) async fn jobs(&self) -> Result<Vec<StoredEntry>, Error> {
        self.read_all(JOB_PREFIX).await
    }

    pub(super) async fn heartbeats(&self) -> Result<Vec<StoredEntry>, Error> {
        self.read_all(HEARTBEAT_PREFIX).await
    }

    pub(super) async fn damaged_job_ids(&self) -> Result<Vec<String>, Error> {
        let notes = self.supervisor.read_notes::<Entry>(JOB_PREFIX).await?;
        let damaged = notes.iter().filter(|note| note.value().is_err());
        Ok(damaged.map(|note| note.name()[JOB_PREFIX.len()..].to_owned()).collect())
    }

    pub(super) async fn job(&self, id: &str) -> Result<StoredEntry, Error> {
        self.read(&format!("{JOB_PREFIX}{id}")).await?.ok_or_else(|| unknown_job(id))
    }

    pub(super) async fn read(&self, note_name: &str) -> Result<Option<StoredEntry>, Error> {
        Ok(StoredEntry::decode(self.supervisor.read_note(note_name).await?))
    }

    /// Returns `false` if the id is taken.
    pub(super) async fn create_job(&self, entry: &Entry) -> Result<bool, Error> {
        self.supervisor.write_note(&mut Note::absent(format!("{JOB_PREFIX}{}", entry.id)), entry).await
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
    pub(super) async fn update_job(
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

    /// Removes a job, damaged or not, and its history.
    pub(super) async fn remove_job(&self, id: &str) -> Result<(), Error> {
        if !self.remove(&format!("{JOB_PREFIX}{id}")).await? {
            return Err(unknown_job(id));
        }
        self.remove_history(id).await
    }

    pub(super) async fn history(&self, id: &str) -> Result<Vec<Run>, Error> {
        Ok(runs_in(&self.supervisor.read_note(format!("{HISTORY_PREFIX}{id}")).await?))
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
        self.remove(&format!("{HISTORY_PREFIX}{id}")).await.map(drop)
    }

    async fn read_all(&self, prefix: &str) -> Result<Vec<StoredEntry>, Error> {
        Ok(self.supervisor.read_notes(prefix).await?.into_iter().filter_map(StoredEntry::decode).collect())
    }

    /// Removes a note whatever it holds. Returns `false` if there is none.
    async fn remove(&self, name: &str) -> Result<bool, Error> {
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

pub(super) fn unknown_job(target: &str) -> Error {
    Error::Invalid(format!("there is no job `{target}`"))
}
