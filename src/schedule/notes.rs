//! Entries in the store's notes. Every change is a swap, so of two processes that decide from the same state, one wins.

use serde::Serialize;

use super::{Entry, Schedule, unknown_job};
use crate::{Error, NoteSwap};

pub(super) const JOBS: &str = "schedule/job/";
pub(super) const HEARTBEATS: &str = "schedule/heartbeat/";

/// An entry, and the note from which it was read.
pub(super) struct Stored {
    pub(super) entry: Entry,
    pub(super) name: String,
    body: String,
}

impl Stored {
    pub(super) fn swap(&self, new: Option<&Entry>) -> Result<NoteSwap, Error> {
        Ok(NoteSwap::new(&self.name, Some(self.body.clone()), new.map(encode).transpose()?))
    }
}

pub(super) fn encode(value: &impl Serialize) -> Result<String, Error> {
    serde_json::to_string(value).map_err(|error| Error::Internal(error.to_string()))
}

impl Schedule {
    /// One that cannot be read is left out, so that it stops no other.
    pub(super) async fn read(&self, prefix: &str) -> Result<Vec<Stored>, Error> {
        let decode = |(name, body): (String, String)| {
            let entry = serde_json::from_str(&body)
                .inspect_err(|error| tracing::info!("cannot read {name}: {error}"));
            Some(Stored { entry: entry.ok()?, name, body })
        };
        Ok(self.supervisor.notes(prefix).await?.into_iter().filter_map(decode).collect())
    }

    pub(super) async fn named(&self, name: &str) -> Result<Option<Stored>, Error> {
        Ok(self.read(name).await?.into_iter().find(|stored| stored.name == name))
    }

    pub(super) async fn stored(&self, id: &str) -> Result<Stored, Error> {
        self.named(&format!("{JOBS}{id}")).await?.ok_or_else(|| unknown_job(id))
    }

    pub(super) async fn create(&self, prefix: &str, entry: &Entry) -> Result<bool, Error> {
        self.supervisor
            .swap_note(NoteSwap::new(format!("{prefix}{}", entry.id), None, Some(encode(entry)?)))
            .await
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
