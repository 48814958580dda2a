//! A typed view of one note, for compare-and-swap updates.

use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;
use crate::store::{NoteSwap, StoreError};

/// A note that holds a `T` as JSON, as it was when it was [read](crate::Supervisor::read_note).
///
/// A write through it succeeds only if no other writer, in any process, has changed the note since.
///
/// ```
/// use broodline_actors::{Supervisor, store::Memory};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), broodline_actors::Error> {
/// let supervisor = Supervisor::builder(Memory::new()).start().await?;
/// let mut stale = supervisor.read_note::<u64>("visits").await?;
/// supervisor.update_note::<u64>("visits", |note| Ok(note.value()?.unwrap_or(0) + 1)).await?;
/// assert!(!supervisor.write_note(&mut stale, &7).await?);
/// assert_eq!(supervisor.read_note::<u64>("visits").await?.value()?, Some(1));
/// # Ok(())
/// # }
/// ```
#[doc(alias = "compare_and_swap")]
pub struct Note<T> {
    name: String,
    pub(super) body: Option<String>,
    value: PhantomData<fn() -> T>,
}

impl<T> Note<T> {
    pub(super) fn new(name: String, body: Option<String>) -> Self {
        Self { name, body, value: PhantomData }
    }

    /// A note that is assumed not to exist, so that a write creates it only if the name is free.
    pub fn absent(name: impl Into<String>) -> Self {
        Self::new(name.into(), None)
    }

    /// The note's full name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the note existed, even if it cannot be decoded.
    pub fn exists(&self) -> bool {
        self.body.is_some()
    }

    /// Decodes the value, which is `None` if the note did not exist. A damaged note gives
    /// [`StoreError::Unreadable`], and can still be overwritten or removed.
    pub fn value(&self) -> Result<Option<T>, Error>
    where
        T: DeserializeOwned,
    {
        let value = self.body.as_deref().map(serde_json::from_str).transpose();
        Ok(value.map_err(|cause| StoreError::unreadable(&format!("the note `{}`", self.name), &cause))?)
    }

    /// The swap that stores `value`, for use in a transaction such as [`Spawn::with_swap`](crate::Spawn::with_swap).
    pub fn swap(&self, value: &T) -> Result<NoteSwap, Error>
    where
        T: Serialize,
    {
        let body = crate::json::encode(value)
            .map_err(|cause| Error::Invalid(format!("the note `{}` cannot be stored: {cause}", self.name)))?;
        Ok(NoteSwap::new(&self.name, self.body.clone(), Some(body)))
    }

    /// The swap that removes the note.
    pub fn removal(&self) -> NoteSwap {
        NoteSwap::new(&self.name, self.body.clone(), None)
    }
}

impl<T> Clone for Note<T> {
    fn clone(&self) -> Self {
        Self::new(self.name.clone(), self.body.clone())
    }
}

impl<T> fmt::Debug for Note<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Note").field("name", &self.name).finish_non_exhaustive()
    }
}
