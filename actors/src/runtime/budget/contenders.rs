//! Counts the sessions of a tree that compete for each of its budgets.
//!
//! The counts only decide how a budget is divided. A wrong one can delay a call, but cannot let it overspend.

use std::collections::{HashMap, HashSet};
use std::iter::once;

use crate::{SessionId, Spec, Status, Wait, WaitReason};

/// The contenders by account, which goes by the id of its subtree's top session.
#[derive(Default)]
pub(super) struct Contenders(HashMap<SessionId, HashSet<SessionId>>);

impl Contenders {
    /// A session competes if it may call a model before anything else happens.
    pub(super) fn update(&mut self, spec: &Spec, status: Status, waiting: Option<Wait>) {
        let is_held_back = waiting.is_some_and(|wait| {
            matches!(wait.reason, WaitReason::Budget | WaitReason::Backoff | WaitReason::Cooldown)
        });
        let competes =
            !spec.is_worker && (is_held_back || matches!(status, Status::Queued | Status::Running));
        for top in once(spec.tree).chain(spec.subtree_accounts()) {
            let sessions = self.0.entry(top).or_default();
            if competes {
                sessions.insert(spec.id);
            } else {
                sessions.remove(&spec.id);
            }
            if sessions.is_empty() {
                self.0.remove(&top);
            }
        }
    }

    pub(super) fn count(&self, top: SessionId) -> u64 {
        self.0.get(&top).map_or(0, |sessions| sessions.len() as u64)
    }
}
