//! What the gateway keeps in the store, beside the sessions.

use std::collections::VecDeque;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::store::StoreError;
use crate::{Error, NoteSwap, SessionId, Supervisor};

/// A stored value, which is written back only if nobody else has changed it.
pub(super) struct Note<T> {
    name: String,
    stored: Option<String>,
    pub(super) value: T,
}

impl<T: Default + Serialize + DeserializeOwned> Note<T> {
    pub(super) async fn read(supervisor: &Supervisor, name: String) -> Result<Self, Error> {
        let stored = supervisor.note(&name).await?;
        let value = stored.as_deref().map(|body| decode(&name, body)).transpose()?.unwrap_or_default();
        Ok(Self { name, stored, value })
    }

    pub(super) fn swap(&self) -> Result<NoteSwap, Error> {
        Ok(NoteSwap::new(&self.name, self.stored.clone(), Some(encode(&self.value)?)))
    }

    /// Fails with [`Error::Conflict`] if another writer was first.
    pub(super) async fn write(self, supervisor: &Supervisor) -> Result<(), Error> {
        supervisor.swap_note(self.swap()?).await?.then_some(()).ok_or(Error::Conflict)
    }
}

pub(super) fn encode(value: &impl Serialize) -> Result<String, Error> {
    serde_json::to_string(value).map_err(|error| Error::Internal(error.to_string()))
}

pub(super) fn decode<T: DeserializeOwned>(name: &str, body: &str) -> Result<T, Error> {
    Ok(serde_json::from_str(body)
        .map_err(|cause| StoreError::unreadable(&format!("the note `{name}`"), &cause))?)
}

/// Leaves out a note that cannot be read, so that it holds up no other.
pub(super) fn decode_or_skip<T: DeserializeOwned>(name: &str, body: &str) -> Option<T> {
    decode(name, body).inspect_err(|error| tracing::warn!("{error}. `broodline gc` deletes it")).ok()
}

/// Removes the notes with this prefix that cannot be read or are no longer needed, unless they have changed meanwhile.
pub(super) async fn remove_unless<T: DeserializeOwned>(
    supervisor: &Supervisor,
    prefix: &str,
    is_needed: impl AsyncFn(&str, T) -> Result<bool, Error>,
) -> Result<(), Error> {
    for (name, body) in supervisor.notes(prefix).await? {
        let is_kept = match serde_json::from_str(&body) {
            Ok(value) => is_needed(&name[prefix.len()..], value).await?,
            Err(_) => false,
        };
        if !is_kept {
            supervisor.swap_note(NoteSwap::new(name, Some(body), None)).await?;
        }
    }
    Ok(())
}

pub(super) async fn session_exists(supervisor: &Supervisor, id: SessionId) -> Result<bool, Error> {
    match supervisor.row(id).await {
        Err(Error::UnknownTarget { .. }) => Ok(false),
        row => row.map(|_| true),
    }
}

/// A caller's id, in a size that can be kept.
pub(super) fn hash(id: &str) -> u64 {
    Sha256::digest(id).iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}

/// The last ids that one session was sent, by which a repeat is known.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Recent(VecDeque<u64>);

impl Recent {
    const KEPT: usize = 500;

    /// Whether it is new.
    pub(super) fn insert(&mut self, id: &str) -> bool {
        let hash = hash(id);
        let is_new = !self.0.contains(&hash);
        if is_new {
            self.0.truncate(Self::KEPT - 1);
            self.0.push_front(hash);
        }
        is_new
    }
}
