//! A small key-value store for the embedder, kept beside the sessions. Each entry is called a note.

use serde::Serialize;

use super::note::Note;
use super::supervisor::Supervisor;
use crate::limits::check_text;
use crate::{Error, NoteSwap};

/// This keeps the embedder's names apart from those of the kernel's own notes.
const PREFIX: &str = "own ";
/// A database cannot index longer names.
const MAX_NAME_BYTES: usize = 2_000;

impl Supervisor {
    /// The body of the note with this name.
    pub async fn note(&self, name: &str) -> Result<Option<String>, Error> {
        Ok(self.runtime.store.note(&format!("{PREFIX}{name}")).await?)
    }

    /// The notes whose names begin with `prefix`, as `(name, body)` in the order of their names.
    pub async fn notes(&self, prefix: &str) -> Result<Vec<(String, String)>, Error> {
        let notes = self.runtime.store.notes(&format!("{PREFIX}{prefix}")).await?;
        Ok(notes.into_iter().map(|(mut name, body)| (name.split_off(PREFIX.len()), body)).collect())
    }

    /// Changes a note, or returns `false` if another writer, in any process, was first. Notes are not redacted, so
    /// keep secrets out of them. Names that begin with `broodline.` are reserved.
    pub async fn swap_note(&self, swap: NoteSwap) -> Result<bool, Error> {
        self.runtime.journal.swap_note(validate_and_prefix(swap)?).await
    }

    /// Reads the note with this name, which need not exist, as JSON of type `T`.
    pub async fn read_note<T>(&self, name: impl Into<String>) -> Result<Note<T>, Error> {
        let name = name.into();
        let body = self.note(&name).await?;
        Ok(Note::new(name, body))
    }

    /// Reads the notes whose names begin with `prefix`, in the order of their names.
    pub async fn read_notes<T>(&self, prefix: &str) -> Result<Vec<Note<T>>, Error> {
        let notes = self.notes(prefix).await?;
        Ok(notes.into_iter().map(|(name, body)| Note::new(name, Some(body))).collect())
    }

    /// Stores `value`, or returns `false` if the note has changed since it was read. After a write that
    /// succeeds, `note` is up to date and can be written again.
    pub async fn write_note<T: Serialize>(&self, note: &mut Note<T>, value: &T) -> Result<bool, Error> {
        let swap = note.swap(value)?;
        let body = swap.new.clone();
        let is_written = self.swap_note(swap).await?;
        if is_written {
            note.body = body;
        }
        Ok(is_written)
    }

    /// Removes the note, or returns `false` if it has changed since it was read.
    pub async fn remove_note<T>(&self, note: &Note<T>) -> Result<bool, Error> {
        self.swap_note(note.removal()).await
    }

    /// Stores and returns the value that `update` computes from the note. If another writer was first, the note
    /// is read again and `update` is called again.
    pub async fn update_note<T: Serialize>(
        &self,
        name: &str,
        mut update: impl FnMut(&Note<T>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        loop {
            let note = self.read_note(name).await?;
            let value = update(&note)?;
            let swap = note.swap(&value)?;
            if self.swap_note(swap).await? {
                return Ok(value);
            }
        }
    }
}

/// Moves the swap into the namespace of the embedder's notes.
pub(super) fn validate_and_prefix(mut swap: NoteSwap) -> Result<NoteSwap, Error> {
    if let Some(body) = &swap.new {
        check_text("note", body)?;
    }
    if swap.name.len() > MAX_NAME_BYTES {
        return Err(Error::Invalid(format!("the name of a note may have at most {MAX_NAME_BYTES} bytes")));
    }
    swap.name.insert_str(0, PREFIX);
    Ok(swap)
}
