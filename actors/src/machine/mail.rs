use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::store::{Letter, MailKind, StoreError};
use crate::{Image, Outcome, SessionId, Settings, Spec, Thinking};

/// What one session can be told. Its JSON is part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mail {
    Message {
        text: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        setup: Option<Setup>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<Image>,
    },
    Steer {
        text: String,
    },
    Kill,
    Compact,
    Attachments(Vec<Image>),
    Announcement {
        child: SessionId,
        label: Option<String>,
        outcome: Outcome,
    },
}

/// The part of a spec that a new task may change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) model: String,
    pub(crate) thinking: Option<Thinking>,
    pub(crate) settings: Settings,
    pub(crate) timeout_ms: Option<u64>,
}

impl Setup {
    pub(crate) fn of(spec: &Spec) -> Self {
        Self {
            model: spec.model.clone(),
            thinking: spec.thinking,
            settings: spec.settings.clone(),
            timeout_ms: spec.timeout_ms,
        }
    }

    pub(crate) fn apply_to(&self, spec: &mut Spec) {
        Self {
            model: spec.model,
            thinking: spec.thinking,
            settings: spec.settings,
            timeout_ms: spec.timeout_ms,
        } = self.clone();
    }
}

impl Mail {
    pub(crate) fn kind(&self) -> MailKind {
        match self {
            Self::Message { .. } => MailKind::Message,
            Self::Steer { .. } => MailKind::Steer,
            Self::Kill => MailKind::Kill,
            Self::Compact => MailKind::Compact,
            Self::Attachments(_) => MailKind::Attachments,
            Self::Announcement { .. } => MailKind::Announcement,
        }
    }
}

/// The stored mail that a session has seen and not yet consumed. It is kept by kind, so that asking
/// what waits costs the same with ten thousand announcements as with one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Inbox {
    by_kind: [BTreeMap<u64, Arc<Mail>>; 6],
    /// The id of the last mail seen, consumed or not.
    pub(crate) seen: u64,
}

impl Inbox {
    pub(crate) fn push(&mut self, id: u64, mail: Arc<Mail>) {
        self.seen = self.seen.max(id);
        self.by_kind[mail.kind() as usize].insert(id, mail);
    }

    pub(crate) fn read(&mut self, session: SessionId, letters: &[Letter]) -> Result<(), StoreError> {
        for letter in letters {
            let mail = serde_json::from_str(&letter.body);
            self.push(letter.id, mail.map_err(|cause| StoreError::damaged("inbox", session, &cause))?);
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, id: u64) {
        self.by_kind.iter_mut().find_map(|letters| letters.remove(&id));
    }

    pub(crate) fn count(&self, kind: MailKind) -> usize {
        self.by_kind[kind as usize].len()
    }

    pub(crate) fn has(&self, kind: MailKind) -> bool {
        self.count(kind) > 0
    }

    /// The model and settings that the latest waiting task brings.
    pub(crate) fn latest_setup(&self) -> Option<Setup> {
        self.by_kind[MailKind::Message as usize].values().rev().find_map(|mail| match &**mail {
            Mail::Message { setup, .. } => setup.clone(),
            _ => None,
        })
    }

    pub(super) fn last_id(&self, kind: MailKind) -> Option<u64> {
        self.by_kind[kind as usize].keys().next_back().copied()
    }

    /// The mail of these kinds, in the order in which it was stored.
    pub(super) fn of(&self, kinds: &[MailKind]) -> Vec<(u64, Arc<Mail>)> {
        let letters = kinds.iter().flat_map(|kind| &self.by_kind[*kind as usize]);
        let mut letters: Vec<_> = letters.map(|(id, mail)| (*id, Arc::clone(mail))).collect();
        letters.sort_by_key(|(id, _)| *id);
        letters
    }
}
