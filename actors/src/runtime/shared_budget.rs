//! A budget that trees share, in whichever processes they run. So its reservations are in the store.

use super::journal::Sequel;
use super::{Runtime, encode};
use crate::store::{Account, StoreError, Write};
use crate::{Budget, Error};

/// The name of its account, and of the note that has its limits.
pub(super) fn account_of(name: &str) -> String {
    format!("budget {name}")
}

impl Runtime {
    pub(crate) async fn share_budget(&self, name: &str, budget: Budget) -> Result<(), Error> {
        let note = Write::Note { name: account_of(name), body: encode(&budget)? };
        self.submit_from_outside(note, Sequel::None).await.map(drop)
    }

    pub(crate) async fn shared_budget(&self, name: &str) -> Result<Option<(Budget, Account)>, StoreError> {
        let name = account_of(name);
        let Some(note) = self.store.note(&name).await? else { return Ok(None) };
        let budget = StoreError::read_note(&name, &note)?;
        Ok(Some((budget, self.store.account(&name).await?)))
    }
}
