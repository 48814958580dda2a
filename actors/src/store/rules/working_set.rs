//! The stored state that the rules read.

use std::collections::HashMap;

use super::head::Head;
use crate::store::write::MailKind;
use crate::{SessionId, Spend};

/// The rows that [`BatchKeys`](super::BatchKeys) names. A row that does not exist is left out, and extra rows do no
/// harm.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct WorkingSet {
    /// Whether this store has [lapsed](crate::store::Store::has_lapsed), and so may take no tree.
    pub has_lapsed: bool,
    /// Sessions, by id.
    pub sessions: HashMap<SessionId, SessionState>,
    /// Trees, by the id of the root. A session whose tree is missing counts as unknown.
    pub trees: HashMap<SessionId, TreeState>,
    /// The id and kind of the unconsumed mail in each inbox.
    pub unread: HashMap<SessionId, Vec<(u64, MailKind)>>,
    /// The session that has each key.
    pub keys: HashMap<String, SessionId>,
    /// The body of each note.
    pub notes: HashMap<String, String>,
    /// What each account has been charged.
    pub spent: HashMap<String, Spend>,
    /// Holds, by the session that has each. They include those of trees with no live owner.
    pub holds: HashMap<SessionId, HoldState>,
}

/// What the rules need to know of a session. None of it requires parsing JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionState {
    /// The id of its root.
    pub tree: SessionId,
    /// The session that spawned it.
    pub parent: Option<SessionId>,
    /// Its status and counters.
    pub head: Head,
}

/// What the rules need to know of a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeState {
    /// Who runs it.
    pub owner: Owner,
    /// Its fencing token, which counts its changes of owner.
    pub fence: u64,
    /// The number of its last record.
    pub seq: u64,
    /// Whether its root is not settled.
    pub is_unfinished: bool,
}

/// The owner of a tree, as one store sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// It has no owner, or one that has died or released it.
    Nobody,
    /// The store that is writing.
    This,
    /// Another store, which is alive.
    Other,
}

/// A stored [`Hold`](crate::store::Hold).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HoldState {
    /// The account in which the amount is reserved.
    pub account: String,
    /// What is reserved.
    pub amount: Spend,
    /// The tree of the session that holds it.
    pub tree: SessionId,
    /// Whether that tree has a live owner.
    pub is_live: bool,
}
