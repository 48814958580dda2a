//! Small values of the embedder's own, kept in the store beside the sessions.

use crate::limits::check_text;
use crate::machine::Mail;
use crate::{Error, Handle, NoteSwap, Receipt, Supervisor};

/// So that no name can reach one of the kernel's own notes.
const PREFIX: &str = "own ";
/// A database indexes no longer ones.
const MAX_NAME_BYTES: usize = 2_000;

impl Supervisor {
    /// The body of the note with this name.
    pub async fn note(&self, name: &str) -> Result<Option<String>, Error> {
        Ok(self.runtime().store.note(&format!("{PREFIX}{name}")).await?)
    }

    /// The notes whose names begin so, as `(name, body)` in the order of their names.
    pub async fn notes(&self, prefix: &str) -> Result<Vec<(String, String)>, Error> {
        let notes = self.runtime().store.notes(&format!("{PREFIX}{prefix}")).await?;
        Ok(notes.into_iter().map(|(mut name, body)| (name.split_off(PREFIX.len()), body)).collect())
    }

    /// Changes a note, unless another writer, in any process, was first. Notes are no place for keys,
    /// and names that begin with `broodline.` are reserved.
    pub async fn swap_note(&self, swap: NoteSwap) -> Result<bool, Error> {
        self.runtime().swap_note(as_stored(swap)?).await
    }
}

impl Handle {
    /// Stores a [steer](Self::steer) in one transaction with this change to a note. If the note has changed the
    /// error is [`Error::Conflict`].
    #[doc(hidden)]
    pub async fn steer_with_swap(
        &self,
        instruction: impl Into<String>,
        swap: NoteSwap,
    ) -> Result<Receipt, Error> {
        let mail = Mail::Steer { text: instruction.into() };
        Ok(self.receipt(self.runtime().post_with(&self.spec, mail, Some(as_stored(swap)?)).await?))
    }
}

pub(super) fn as_stored(mut swap: NoteSwap) -> Result<NoteSwap, Error> {
    swap.new.iter().try_for_each(|body| check_text("note", body))?;
    if swap.name.len() > MAX_NAME_BYTES {
        return Err(Error::Invalid(format!("the name of a note may have at most {MAX_NAME_BYTES} bytes")));
    }
    swap.name.insert_str(0, PREFIX);
    Ok(swap)
}
