//! What the kernel asks a store to read, and what the store returns.

use crate::{Row, SessionId, Spend, Timestamp};

/// A session as [`Store::load`](super::Store::load) returns it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    /// Its row in the registry.
    pub row: Row,
    /// Its latest snapshot.
    pub snapshot: Option<Vec<u8>>,
    /// The log entries that the snapshot does not cover.
    pub tail: Vec<Entry>,
    /// Its unconsumed mail, in order.
    pub inbox: Vec<Letter>,
    /// The id of the last mail ever posted to it.
    pub last_mail: u64,
}

/// The records of one [`Commit`](super::Commit), in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The session that wrote the records.
    pub session: SessionId,
    /// The number of the last record.
    pub seq: u64,
    /// When the records were decided.
    pub at: Timestamp,
    /// The records, as JSON.
    pub records: String,
}

/// A piece of mail in an inbox.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "InboxMessage")]
pub struct Letter {
    /// Its id, which counts up from 1 in each inbox.
    pub id: u64,
    /// The mail, as JSON.
    pub body: String,
}

/// What has been charged to one name. The account of a tree or a subtree is named by its top session's id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// The sum of the commits' charges.
    pub spent: Spend,
    /// The sum of its live [`Hold`](super::Hold)s.
    pub held: Spend,
}

/// Selects a part of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// What one session wrote.
    Session(SessionId),
    /// What all the sessions of a tree wrote.
    Tree(SessionId),
}

/// Selects rows of the registry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Query {
    /// Every session.
    All,
    /// Every root.
    Roots,
    /// The session with this id.
    Id(SessionId),
    /// The session with this key.
    Key(String),
    /// The sessions with this label.
    Label(String),
    /// The sessions whose ids start with this prefix.
    IdPrefix(String),
    /// The children of this session.
    Children(SessionId),
    /// This session's children, their children and so on.
    Descendants(SessionId),
    /// The sessions that are not settled, in the tree with this root.
    Unsettled(SessionId),
    /// The roots of the unfinished trees that have no live owner.
    Orphans,
    /// One page of a listing, newest first.
    Page {
        /// The listing.
        of: Listing,
        /// The cursor: only sessions older than this one match, and none if it has been deleted.
        before: Option<SessionId>,
        /// The maximum number of rows.
        limit: usize,
    },
}

/// Sessions that can be read a [page](crate::Supervisor::page) at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    /// Every root.
    Roots,
    /// The roots of the unfinished trees.
    Unfinished,
    /// The roots of the unfinished trees that have had an owner, and that this store does not own.
    Elsewhere,
    /// The children of this session.
    Children(SessionId),
}

/// Selects the orphans that a node may claim, oldest first.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Claimable {
    /// The maximum number from each lane of those that were [enqueued](super::Write::Enqueue) and never owned or
    /// killed, and the maximum number of the rest.
    pub limit: usize,
    /// If set, only these roots match.
    pub only: Option<Vec<SessionId>>,
    /// These roots do not match.
    pub except: Vec<SessionId>,
}
