//! The contract between the kernel and its storage.
//!
//! A store keeps the registry, each session's log and inbox, who owns each tree, what has been
//! spent, and a few notes.
//! Records, mail and snapshots are opaque to it. The rules that decide whether a write is
//! accepted are in [`Head`], so that every store applies the same ones.

mod damaged_row;
mod head;
mod memory;
mod write;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;

pub use self::damaged_row::DamagedRow;
pub use self::head::Head;
pub use self::memory::Memory;
pub use self::write::{
    Ack, Batch, Commit, Hold, MailKind, NoteSwap, Ownership, Post, Posted, Refusal, Write,
};
use crate::{Row, SessionId, Spend, Timestamp};

/// Storage for one supervisor. Several may be open on the same data, each a separate owner.
///
/// # Contract
///
/// - A batch is one transaction, and is durable when [`write`](Self::write) returns. Its writes
///   apply in order. A refused write changes nothing, and does not affect the others.
/// - Only one batch is in flight at a time. After an error that may pass, the same batch is
///   sent again; if it was applied after all, return its results and do not apply it twice.
/// - A read sees every batch that has returned, and no part of any other.
/// - A row that cannot be read fails no query. See [`DamagedRow`].
/// - A tree has at most one live owner. Each change of owner raises its fence.
/// - A tree is unfinished while its root is not settled. The commit that settles it releases it.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Applies the batch, and gives one result for each of its writes.
    async fn write(&self, batch: Arc<Batch>) -> Result<Vec<Result<Ack, Refusal>>, StoreError>;

    /// All that is needed to bring a session into memory.
    async fn load(&self, session: SessionId) -> Result<Option<Stored>, StoreError>;

    /// The session's unconsumed mail with an id above `after`, in order.
    async fn inbox(&self, session: SessionId, after: u64) -> Result<Vec<Letter>, StoreError>;

    /// Up to `limit` entries that hold a record numbered above `after`, in order.
    async fn log(&self, scope: Scope, after: u64, limit: usize) -> Result<Vec<Entry>, StoreError>;

    /// The number of the tree's last record, or 0.
    async fn last_seq(&self, tree: SessionId) -> Result<u64, StoreError>;

    /// The rows that match, in the order in which they were created unless the query says otherwise.
    async fn rows(&self, query: Query) -> Result<Vec<Row>, StoreError>;

    /// The sessions of this owner's trees for which others have posted mail since the last call,
    /// as `(tree, session)`. It may name more, or be a second late. It is called twenty times a second.
    async fn mailed(&self) -> Result<Vec<(SessionId, SessionId)>, StoreError>;

    /// The account of this name, which is empty until something is charged to it.
    async fn account(&self, name: &str) -> Result<Account, StoreError>;

    /// What the last [`Write::Note`] of this name said.
    async fn note(&self, name: &str) -> Result<Option<String>, StoreError>;

    /// The notes whose names begin so, as `(name, body)` in the order of their names' bytes.
    async fn notes(&self, prefix: &str) -> Result<Vec<(String, String)>, StoreError>;

    /// Gives up every tree that this store owns. It may own others later.
    async fn release(&self) -> Result<(), StoreError>;

    /// Whether its trees may be about to pass to others, as when a lease could not be renewed. It must say so
    /// before they can, and until it has been [released](Self::release). Until then it accepts no commit or claim.
    fn has_lapsed(&self) -> bool {
        false
    }

    /// [`last_seq`](Self::last_seq) for each of these trees, or `None` for one that is gone.
    async fn last_seqs(&self, trees: &[SessionId]) -> Result<Vec<Option<u64>>, StoreError> {
        let mut seqs = Vec::new();
        for tree in trees {
            let seq = self.last_seq(*tree).await?;
            seqs.push((seq > 0 || !self.rows(Query::Id(*tree)).await?.is_empty()).then_some(seq));
        }
        Ok(seqs)
    }

    /// [Orphans](Query::Orphans) for a [node](crate::Builder::node) to choose from. It may give more than is asked.
    async fn claimable(&self, wish: &Claimable) -> Result<Vec<Row>, StoreError> {
        let mut orphans = self.rows(Query::Orphans).await?;
        let only: Option<HashSet<_>> = wish.only.as_ref().map(|only| only.iter().collect());
        let except: HashSet<_> = wish.except.iter().collect();
        orphans.retain(|root| {
            !except.contains(&root.spec.id) && only.as_ref().is_none_or(|only| only.contains(&root.spec.id))
        });
        Ok(orphans)
    }
}

/// Which orphans a node wants to see, oldest first.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Claimable {
    /// So many of each lane that were [enqueued](Write::Enqueue) and never owned or killed, and so many of the rest.
    pub limit: usize,
    /// None but these, if given.
    pub only: Option<Vec<SessionId>>,
    /// None of these.
    pub except: Vec<SessionId>,
}

/// A failure of the store itself.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// It may pass, and a write may or may not have been applied.
    #[error("{0}")]
    Unavailable(String),
    /// Likewise, and it is worth waiting for: a supervisor pauses, and asks again until it is answered or shut down.
    #[error("{0}")]
    Offline(String),
    /// It will not pass by itself: the disk is full, or the data is damaged.
    #[error("{0}")]
    Failed(String),
    /// One row, log, inbox or note cannot be read. The rest of the store is sound, and the supervisor goes on.
    #[error("{0}")]
    Unreadable(String),
}

impl StoreError {
    pub(crate) fn read_note<T: serde::de::DeserializeOwned>(name: &str, body: &str) -> Result<T, Self> {
        serde_json::from_str(body).map_err(|cause| Self::unreadable(&format!("the {name}"), &cause))
    }

    pub(crate) fn damaged(what: &str, session: SessionId, cause: &serde_json::Error) -> Self {
        Self::unreadable(&format!("the {what} of session {session}"), cause)
    }

    /// For JSON in a store that is not what this version writes.
    #[doc(hidden)]
    pub fn unreadable(what: &str, cause: &serde_json::Error) -> Self {
        Self::Unreadable(format!(
            "{what} is damaged and cannot be read ({cause}); delete it, or restore the store from a backup"
        ))
    }
}

/// What has been charged to one name. A tree's account, or a subtree's, is named by its top session's id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// The sum of the commits' charges.
    pub spent: Spend,
    /// The sum of its [`Hold`]s.
    pub held: Spend,
}

/// A session as [`Store::load`] gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    /// Its row.
    pub row: Row,
    /// Its snapshot.
    pub snapshot: Option<Vec<u8>>,
    /// The entries that the snapshot does not cover.
    pub tail: Vec<Entry>,
    /// Its unconsumed mail, in order.
    pub inbox: Vec<Letter>,
    /// The id of the last mail ever posted to it.
    pub last_mail: u64,
}

/// The records of one [`Commit`], in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The session that wrote them.
    pub session: SessionId,
    /// The number of the last of them.
    pub seq: u64,
    /// When they were decided.
    pub at: Timestamp,
    /// JSON.
    pub records: String,
}

/// A piece of mail in an inbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Letter {
    /// Counts up from 1 in each inbox.
    pub id: u64,
    /// JSON.
    pub body: String,
}

/// A part of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// What one session wrote.
    Session(SessionId),
    /// What all the sessions of a tree wrote.
    Tree(SessionId),
}

/// A part of the registry.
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
    /// The sessions whose ids begin so.
    IdPrefix(String),
    /// The children of this session.
    Children(SessionId),
    /// This session's children, their children and so on.
    Descendants(SessionId),
    /// The sessions of this tree that are not settled.
    Unsettled(SessionId),
    /// The roots of the unfinished trees that have no live owner.
    Orphans,
    /// The newest sessions of a listing, newest first.
    Page {
        /// Which sessions.
        of: Listing,
        /// Only those older than this one, and none if it is gone.
        before: Option<SessionId>,
        /// At most so many.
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
    /// Those of them that have had an owner, and that this one does not run.
    Elsewhere,
    /// The children of this session.
    Children(SessionId),
}
