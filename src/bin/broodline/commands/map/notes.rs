//! What a batch keeps in the store beside its trees: a note for the batch, and a [`Record`] for each item.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use broodline::{Error, NoteSwap, Supervisor, Timestamp};
use serde::{Deserialize, Serialize};

use super::record::Record;

const BATCH_PREFIX: &str = "broodline.map.batch ";
const ITEM_PREFIX: &str = "broodline.map.item ";

/// Its JSON is stored.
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
    /// When that digest was taken.
    #[serde(default)]
    pub(super) digest_taken_at: Timestamp,
    /// The files that runs of this batch have printed to.
    pub(super) reports: Vec<PathBuf>,
}

pub(super) struct Notes {
    pub(super) supervisor: Supervisor,
    pub(super) batch: String,
}

impl Notes {
    /// The note as it is stored, and as it reads. One that cannot be read counts as none, so nothing is reused by it.
    pub(super) async fn batch(&self) -> Result<(Option<String>, Option<BatchNote>), Error> {
        let stored = self.supervisor.note(&format!("{BATCH_PREFIX}{}", self.batch)).await?;
        let note = stored.as_deref().and_then(|body| serde_json::from_str(body).ok());
        Ok((stored, note))
    }

    /// Gives `false` if another process changed the note first.
    pub(super) async fn swap_batch(&self, stored: Option<String>, note: &BatchNote) -> Result<bool, Error> {
        self.swap(format!("{BATCH_PREFIX}{}", self.batch), stored, note).await
    }

    pub(super) async fn update_batch(&self, change: impl Fn(&mut BatchNote)) -> Result<(), Error> {
        while let (stored, Some(mut note)) = self.batch().await? {
            change(&mut note);
            if self.swap_batch(stored, &note).await? {
                break;
            }
        }
        Ok(())
    }

    pub(super) async fn record(&self, key: &str) -> Result<(Option<String>, Option<Record>), Error> {
        let stored = self.supervisor.note(&format!("{ITEM_PREFIX}{key}")).await?;
        let record = stored.as_deref().and_then(|body| serde_json::from_str(body).ok());
        Ok((stored, record))
    }

    /// If another process was first, its record stands. One that is too large is not stored, and is taken anew each time.
    pub(super) async fn swap_record(
        &self,
        key: &str,
        stored: Option<String>,
        record: &Record,
    ) -> Result<(), Error> {
        match self.swap(format!("{ITEM_PREFIX}{key}"), stored, record).await {
            Ok(_) | Err(Error::TooLarge { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// An item's key ends in a hexadecimal digest, so the records can be read a 256th at a time.
    pub(super) async fn for_each_record(&self, mut visit: impl FnMut(Record)) -> Result<(), Error> {
        for page in 0..=u8::MAX {
            let notes = self.supervisor.notes(&format!("{ITEM_PREFIX}{}-{page:02x}", self.batch)).await?;
            notes.iter().filter_map(|(_, body)| serde_json::from_str(body).ok()).for_each(&mut visit);
        }
        Ok(())
    }

    async fn swap(
        &self,
        name: String,
        stored: Option<String>,
        value: &impl Serialize,
    ) -> Result<bool, Error> {
        let body = serde_json::to_string(value).map_err(|error| Error::Internal(error.to_string()))?;
        if stored.as_ref() == Some(&body) {
            return Ok(true);
        }
        self.supervisor.swap_note(NoteSwap::new(name, stored, Some(body))).await
    }
}

/// Removes the records of items whose trees are gone, and the notes of batches that have no item left.
pub(crate) async fn forget_removed_items(supervisor: &Supervisor) -> Result<(), Error> {
    let records = supervisor.notes(ITEM_PREFIX).await?;
    let batch_notes = supervisor.notes(BATCH_PREFIX).await?;
    let roots = supervisor.roots().await?;
    let sessions: HashSet<_> = roots.iter().map(|root| root.spec.id).collect();
    let batches: HashSet<_> = roots.iter().filter_map(|root| root.spec.shared_budget.as_deref()).collect();
    let unused_records = records.into_iter().filter(|(_, body)| {
        !serde_json::from_str::<Record>(body).is_ok_and(|record| sessions.contains(&record.session))
    });
    let unused_batches =
        batch_notes.into_iter().filter(|(name, _)| !batches.contains(&name[BATCH_PREFIX.len()..]));
    let unused: Vec<_> = unused_records.chain(unused_batches).collect();
    // Removals that go together share a commit.
    for group in unused.chunks(64) {
        let removals = group
            .iter()
            .map(|(name, body)| supervisor.swap_note(NoteSwap::new(name, Some(body.clone()), None)));
        futures_util::future::try_join_all(removals).await?;
    }
    Ok(())
}
