//! Entries in the store's notes. Every change is a swap, so of two processes that decide from the same state, one wins.

use serde::Serialize;

use super::{Entry, Schedule, unknown_job};
use crate::{Error, NoteSwap};

pub(super) const JOBS: &str = "broodline.job/";
pub(super) const HEARTBEATS: &str = "broodline.heartbeat/";

/// An entry, and the note from which it was read.
pub(super) struct Stored {
    pub(super) entry: Entry,
    pub(super) name: String,
    body: String,
}

impl Stored {
    /// One that cannot be read is left out, so that it stops no other.
    fn decode(name: String, body: String) -> Option<Self> {
        let entry =
            serde_json::from_str(&body).inspect_err(|error| tracing::info!("cannot read {name}: {error}"));
        Some(Self { entry: entry.ok()?, name, body })
    }

    pub(super) fn swap(&self, new: Option<&Entry>) -> Result<NoteSwap, Error> {
        Ok(NoteSwap::new(&self.name, Some(self.body.clone()), new.map(encode).transpose()?))
    }
}

pub(super) fn encode(value: &impl Serialize) -> Result<String, Error> {
    serde_json::to_string(value).map_err(|error| Error::Internal(error.to_string()))
}

impl Schedule {
    pub(super) async fn read(&self, prefix: &str) -> Result<Vec<Stored>, Error> {
        let notes = self.supervisor.notes(prefix).await?;
        Ok(notes.into_iter().filter_map(|(name, body)| Stored::decode(name, body)).collect())
    }

    pub(super) async fn named(&self, name: &str) -> Result<Option<Stored>, Error> {
        Ok(self.supervisor.note(name).await?.and_then(|body| Stored::decode(name.into(), body)))
    }

    pub(super) async fn stored(&self, id: &str) -> Result<Stored, Error> {
        self.named(&format!("{JOBS}{id}")).await?.ok_or_else(|| unknown_job(id))
    }

    pub(super) async fn create(&self, prefix: &str, entry: &Entry) -> Result<bool, Error> {
        self.supervisor
            .swap_note(NoteSwap::new(format!("{prefix}{}", entry.id), None, Some(encode(entry)?)))
            .await
    }

    /// Stores the entry if its note is missing or cannot be read.
    pub(super) async fn create_or_repair(&self, name: &str, entry: &Entry) -> Result<(), Error> {
        let old = self.supervisor.note(name).await?;
        if old.as_ref().is_none_or(|body| serde_json::from_str::<Entry>(body).is_err()) {
            self.supervisor.swap_note(NoteSwap::new(name, old, Some(encode(entry)?))).await?;
        }
        Ok(())
    }

    pub(super) async fn replace(&self, stored: &Stored, new: Option<&Entry>) -> Result<bool, Error> {
        self.supervisor.swap_note(stored.swap(new)?).await
    }

    pub(super) async fn change(
        &self,
        id: &str,
        mut change: impl FnMut(&mut Entry) -> Result<(), Error>,
    ) -> Result<Entry, Error> {
        loop {
            let stored = self.stored(id).await?;
            let mut entry = stored.entry.clone();
            change(&mut entry)?;
            if self.replace(&stored, Some(&entry)).await? {
                return Ok(entry);
            }
        }
    }
}
