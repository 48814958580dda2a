//! What the user has allowed always. It is in the store, out of the agents' reach.

use uuid::Uuid;

use super::journal::Sequel;
use super::{Runtime, encode};
use crate::store::{NoteSwap, StoreError, Write};
use crate::{Error, Permission};

const PREFIX: &str = "approval ";

/// The name and the body of its note.
fn note(permission: &Permission) -> Result<(String, String), Error> {
    let body = encode(permission)?;
    Ok((format!("{PREFIX}{}", Uuid::new_v5(&Uuid::nil(), body.as_bytes())), body))
}

impl Runtime {
    pub(crate) async fn allow_always(&self, permission: &Permission) -> Result<(), Error> {
        let (name, body) = note(permission)?;
        self.submit_from_outside(Write::Note { name, body }, Sequel::None).await.map(drop)
    }

    pub(crate) async fn is_always_allowed(&self, permission: &Permission) -> Result<bool, Error> {
        let (name, body) = note(permission)?;
        Ok(self.store.note(&name).await? == Some(body))
    }

    pub(crate) async fn revoke_approval(&self, permission: &Permission) -> Result<(), Error> {
        let (name, body) = note(permission)?;
        self.swap_note(NoteSwap::new(name, Some(body), None)).await.map(drop)
    }

    pub(crate) async fn standing_approvals(&self) -> Result<Vec<Permission>, Error> {
        let notes = self.store.notes(PREFIX).await?;
        Ok(notes.iter().map(|(name, body)| StoreError::read_note(name, body)).collect::<Result<_, _>>()?)
    }
}
