//! What a store must write once the rules have been applied.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::head::Head;
use super::working_set::TreeState;
use crate::store::write::{Commit, Hold, Post};
use crate::{Progress, SessionId, Spec, Spend};

/// The net effect of one segment's accepted writes. Store the fields in the order in which they are declared.
///
/// The struct is exhaustive on purpose: a store that destructures it fails to compile when there is more to store.
#[derive(Debug, Default)]
pub struct Changes<'a> {
    /// New sessions in order of creation, each with a default [`Head`] and [`Progress`].
    pub created: Vec<&'a Spec>,
    /// Sessions to update, which may be new ones.
    pub sessions: BTreeMap<SessionId, SessionChange<'a>>,
    /// Trees to insert or update.
    pub trees: BTreeMap<SessionId, TreeChange>,
    /// Entries to append to the log, in order.
    pub log: Vec<NewEntry<'a>>,
    /// For each of these sessions, the number up to which its own log entries are to be removed.
    pub trimmed: BTreeMap<SessionId, u64>,
    /// Mail to add to inboxes.
    pub mail: Vec<NewMail<'a>>,
    /// Mail to remove, as `(session, id)`. Some of it may not exist.
    pub consumed: Vec<(SessionId, u64)>,
    /// What to add to each account.
    pub charges: BTreeMap<String, Spend>,
    /// Each session's new hold, or `None` to remove any that it has.
    pub holds: BTreeMap<SessionId, Option<&'a Hold>>,
    /// Each session's new snapshot with the number of the last record that it covers, or `None` to remove any that it
    /// has.
    pub snapshots: BTreeMap<SessionId, Option<(u64, &'a [u8])>>,
    /// Each note's new body, or `None` to remove it.
    pub notes: BTreeMap<&'a str, Option<&'a str>>,
    /// Sessions to remove with their descendants, and with the logs, mail, snapshots, holds, accounts and trees that
    /// those ids name. One may be a descendant of another.
    pub deleted: Vec<SessionId>,
}

/// The new state of a session. A field that is `None` keeps its stored value.
#[derive(Clone, Copy, Debug)]
pub struct SessionChange<'a> {
    /// Its status and counters.
    pub head: Head,
    /// Whether it was settled before, so that an index of unsettled sessions is touched only when that changes.
    pub was_settled: bool,
    /// Its progress.
    pub progress: Option<&'a Progress>,
    /// Its spec.
    pub spec: Option<&'a Spec>,
    /// Its key.
    pub key: Option<&'a str>,
}

/// The new state of a tree. A tree that has [another owner](super::Owner::Other) never changes.
#[derive(Clone, Copy, Debug)]
pub struct TreeChange {
    /// What the working set held, or `None` if the tree is new.
    pub old: Option<TreeState>,
    /// What to store.
    pub new: TreeState,
}

/// A log [entry](crate::store::Entry) to append.
#[derive(Clone, Copy, Debug)]
pub struct NewEntry<'a> {
    /// The tree of the session that wrote it.
    pub tree: SessionId,
    /// The number of its last record.
    pub seq: u64,
    /// The source of its session, time and records.
    pub commit: &'a Commit,
}

/// Mail to add to an inbox.
#[derive(Clone, Debug)]
pub struct NewMail<'a> {
    /// Its id in that inbox.
    pub id: u64,
    /// Its recipient, kind and body.
    pub post: Cow<'a, Post>,
    /// The recipient's tree.
    pub tree: SessionId,
    /// Whether another store owns that tree, and must learn of the mail from [`mailed`](crate::store::Store::mailed).
    pub is_for_other_owner: bool,
}
