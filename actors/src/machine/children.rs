use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Announcement;
use crate::SessionId;

/// What a session knows of its children. It forgets one that has ended and been heard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Children {
    /// How many announcements each owes: more than one if it was woken again before it was heard.
    owing: BTreeMap<SessionId, u32>,
    owed: usize,
    pub(super) idle: BTreeSet<SessionId>,
    /// Those whose question the model has heard and not answered, with their labels.
    pub(super) asking: BTreeMap<SessionId, Option<String>>,
    /// To be deleted when the task is over.
    pub(super) disposable: Arc<Vec<SessionId>>,
}

impl Children {
    pub(super) fn expect(&mut self, child: SessionId) {
        *self.owing.entry(child).or_default() += 1;
        self.owed += 1;
        self.idle.remove(&child);
    }

    pub(super) fn hear(&mut self, announcement: &Announcement) {
        let child = announcement.child;
        self.owed = self.owed.saturating_sub(1);
        self.asking.remove(&child);
        match self.owing.remove(&child) {
            Some(count @ 2..) => drop(self.owing.insert(child, count - 1)),
            _ if announcement.is_idle => drop(self.idle.insert(child)),
            _ => drop(self.idle.remove(&child)),
        }
    }

    /// The announcements that it has yet to hear, sent or not.
    pub(super) fn owed(&self) -> usize {
        self.owed
    }

    pub(super) fn owing(&self) -> impl Iterator<Item = SessionId> {
        self.owing.keys().copied()
    }
}
