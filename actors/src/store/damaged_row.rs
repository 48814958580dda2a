//! Salvaging a row whose JSON cannot be read.

use serde_json::json;

use super::error::StoreError;
use crate::{EndReason, Failure, FailureKind, Outcome, Progress, Row, SessionId, Spec, Status};

/// What a store knows of a session without reading its JSON.
///
/// A store that fails to read a row returns [`salvage`](Self::salvage) in its place. The other rows are then not held
/// up, and this one can still be listed, ended and deleted.
#[derive(Clone, Debug)]
pub struct DamagedRow<'a> {
    /// The session's id.
    pub id: SessionId,
    /// The id of its root.
    pub tree: SessionId,
    /// The session that spawned it.
    pub parent: Option<SessionId>,
    /// Its key, if the store keeps that apart.
    pub key: Option<String>,
    /// Its label.
    pub label: Option<String>,
    /// The stored JSON of its [`Spec`].
    pub spec: &'a str,
    /// The stored JSON of its [`Progress`].
    pub progress: &'a str,
}

impl DamagedRow<'_> {
    /// Returns the row, with a placeholder for each part that cannot be read. The arguments are those of [`Row::new`].
    pub fn salvage(self, status: Status, seq: u64, closed: bool) -> Result<Row, StoreError> {
        let progress = serde_json::from_str(self.progress).unwrap_or_else(|cause| {
            // An unsettled session recovers its progress from the log. A settled one must have an outcome.
            let message = StoreError::damaged("outcome", self.id, &cause).to_string();
            let outcome =
                Outcome::new(EndReason::Error, Some(Failure::new(FailureKind::Unreadable, message)), None);
            Progress { outcome: status.is_settled().then_some(outcome), ..Progress::default() }
        });
        let spec = match serde_json::from_str(self.spec) {
            Ok(spec) => spec,
            Err(cause) => self.placeholder_spec(StoreError::damaged("spec", self.id, &cause))?,
        };
        Ok(Row::new(spec, status, progress, seq, closed))
    }

    fn placeholder_spec(&self, damage: StoreError) -> Result<Spec, StoreError> {
        let key = self.key.clone().unwrap_or_else(|| Spec::key_of("", self.id));
        let required = json!({
            "id": self.id, "key": key, "tree": self.tree, "parent": self.parent, "depth": u32::from(self.parent.is_some()),
            "ordinal": 0, "created_at": 0, "task": "[unreadable]", "agent": key.split(':').nth(1).unwrap_or_default(),
            "model": "", "label": self.label,
        });
        let spec = serde_json::from_value(required).map_err(|_| damage.clone())?;
        Ok(Spec { damage: Some(damage.to_string()), ..spec })
    }
}
