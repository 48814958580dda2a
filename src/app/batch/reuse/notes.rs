//! What a batch keeps in the store beside its trees: a note for the batch, and a [`Record`] for each item.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::{Error, Note, Supervisor, Timestamp};

const BATCH_PREFIX: &str = "broodline.map.batch ";
const ITEM_PREFIX: &str = "broodline.map.item ";

/// What a batch remembers between runs. Its JSON is stored.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct BatchNote {
    /// When the run began that has yet to get through the list, if there is one.
    pub(super) unfinished_since: Option<Timestamp>,
    /// The digest of each agent's own prompt when the last such run began.
    pub(super) prompts: BTreeMap<String, String>,
    /// An item that ran a command before this moment may have seen another workspace.
    pub(super) workspace_changed_at: Timestamp,
    /// The digest of the workspace as the batch last saw it, once an item has run a command.
    pub(super) workspace_digest: Option<u64>,
    /// When the run began that took that digest.
    #[serde(default)]
    pub(super) last_run_at: Timestamp,
    /// The files that runs of this batch have printed to.
    pub(super) reports: Vec<PathBuf>,
}

pub(super) struct Notes {
    pub(super) supervisor: Supervisor,
    pub(super) batch: String,
}

impl Notes {
    pub(super) async fn batch(&self) -> Result<(Note<BatchNote>, Option<BatchNote>), Error> {
        self.read(format!("{BATCH_PREFIX}{}", self.batch)).await
    }

    pub(super) async fn record(&self, key: &str) -> Result<(Note<Record>, Option<Record>), Error> {
        self.read(format!("{ITEM_PREFIX}{key}")).await
    }

    /// A damaged note counts as missing, so nothing is reused on its word.
    async fn read<T: DeserializeOwned>(&self, name: String) -> Result<(Note<T>, Option<T>), Error> {
        let note = self.supervisor.read_note::<T>(name).await?;
        let value = note.value().ok().flatten();
        Ok((note, value))
    }

    /// An item's key ends in a hexadecimal digest, so the records can be read a 256th at a time.
    pub(super) async fn for_each_record(&self, mut visit: impl FnMut(Record)) -> Result<(), Error> {
        for page in 0..=u8::MAX {
            let prefix = format!("{ITEM_PREFIX}{}-{page:02x}", self.batch);
            let notes = self.supervisor.read_notes::<Record>(&prefix).await?;
            notes.iter().filter_map(|note| note.value().ok().flatten()).for_each(&mut visit);
        }
        Ok(())
    }
}

/// Removes the records of items whose trees are gone, and the notes of batches that have no item left.
pub(in crate::app) async fn remove_unused_notes(supervisor: &Supervisor) -> Result<(), Error> {
    let mut records = supervisor.read_notes::<Record>(ITEM_PREFIX).await?;
    let mut batch_notes = supervisor.read_notes::<BatchNote>(BATCH_PREFIX).await?;
    let roots = supervisor.roots().await?;
    let sessions: HashSet<_> = roots.iter().map(|root| root.spec.id).collect();
    let batches: HashSet<_> = roots.iter().filter_map(|root| root.spec.shared_budget.as_deref()).collect();
    records
        .retain(|note| !note.value().ok().flatten().is_some_and(|record| sessions.contains(&record.session)));
    batch_notes.retain(|note| !batches.contains(&note.name()[BATCH_PREFIX.len()..]));
    let unused: Vec<_> =
        records.iter().map(Note::removal).chain(batch_notes.iter().map(Note::removal)).collect();
    // Removals that run together share a commit.
    for group in unused.chunks(64) {
        let removals = group.iter().map(|removal| supervisor.swap_note(removal.clone()));
        futures_util::future::try_join_all(removals).await?;
    }
    Ok(())
}
