//! Budgets that several trees share. Those trees may run in any process, so the reservations are in the store.

use std::sync::Arc;

use crate::runtime::retrying_store::RetryingStore;
use crate::runtime::services::journal::Journal;
use crate::runtime::writes::encode;
use crate::store::{Account, StoreError, Write};
use crate::{Budget, Error};

/// The name of a shared budget's account, and of the note that holds its limits.
pub(crate) fn account_name(budget: &str) -> String {
    format!("budget {budget}")
}

pub(crate) struct SharedBudgets {
    pub(super) store: Arc<RetryingStore>,
    pub(super) journal: Arc<Journal>,
}

impl SharedBudgets {
    pub(crate) fn new(store: Arc<RetryingStore>, journal: Arc<Journal>) -> Self {
        Self { store, journal }
    }

    pub(crate) async fn set(&self, name: &str, budget: Budget) -> Result<(), Error> {
        let note = Write::Note { name: account_name(name), body: encode(&budget)? };
        self.journal.submit_external(note).await.map(drop)
    }

    pub(crate) async fn get(&self, name: &str) -> Result<Option<(Budget, Account)>, StoreError> {
        let name = account_name(name);
        let Some(note) = self.store.note(&name).await? else { return Ok(None) };
        let budget = StoreError::read_note(&name, &note)?;
        Ok(Some((budget, self.store.account(&name).await?)))
    }
}
