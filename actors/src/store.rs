//! The contract between the kernel and its storage.
//!
//! A store keeps the registry, each session's log and inbox, who owns each tree, and a few notes.
//! Records, mail and snapshots are opaque to it. The rules that decide whether a write is
//! accepted are in [`Head`], so that every store applies the same ones.

mod head;
mod memory;

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub use self::head::Head;
pub use self::memory::Memory;
use crate::outcome::display_as_stored;
use crate::{Progress, Row, SessionId, Spec, Status, Timestamp};

/// Storage for one supervisor. Several may be open on the same data, each a separate owner.
///
/// # Contract
///
/// - A batch is one transaction, and is durable when [`write`](Self::write) returns. Its writes
///   apply in order. A refused write changes nothing, and does not affect the others.
/// - Only one batch is in flight at a time. After [`StoreError::Unavailable`] the same batch is
///   sent again; if it was applied after all, return its results and do not apply it twice.
/// - A read sees every batch that has returned, and no part of any other.
/// - A tree has at most one live owner. Each change of owner raises its fence.
/// - A tree is unfinished while its root is not settled. The commit that settles it releases it.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Applies the batch, and gives one result for each of its writes.
    async fn write(&self, batch: Arc<Batch>) -> Result<Vec<Result<Receipt, Refusal>>, StoreError>;

    /// All that is needed to bring a session into memory.
    async fn load(&self, session: SessionId) -> Result<Option<Stored>, StoreError>;

    /// The session's unconsumed mail with an id above `after`, in order.
    async fn inbox(&self, session: SessionId, after: u64) -> Result<Vec<Letter>, StoreError>;

    /// Up to `limit` entries that hold a record numbered above `after`, in order.
    async fn log(&self, scope: Scope, after: u64, limit: usize) -> Result<Vec<Entry>, StoreError>;

    /// The rows that match, in the order in which they were created.
    async fn rows(&self, query: Query) -> Result<Vec<Row>, StoreError>;

    /// The sessions of this owner's trees for which others have posted mail since the last call,
    /// as `(tree, session)`. It may name more. It is called twenty times a second.
    async fn mailed(&self) -> Result<Vec<(SessionId, SessionId)>, StoreError>;

    /// What the last [`Write::Note`] of this name said.
    async fn note(&self, name: &str) -> Result<Option<String>, StoreError>;

    /// Gives up every tree that this store owns. It may own others later.
    async fn release(&self) -> Result<(), StoreError>;
}

/// A failure of the store itself.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// It may pass, and a write may or may not have been applied.
    #[error("{0}")]
    Unavailable(String),
    /// It will not pass by itself: the disk is full, or the data is damaged.
    #[error("{0}")]
    Failed(String),
}

impl StoreError {
    pub(crate) fn damaged(what: &str, session: SessionId, cause: &serde_json::Error) -> Self {
        Self::Failed(format!(
            "the store is damaged: the {what} of session {session} cannot be read ({cause}); \
             restore it from a backup, or move it aside to start afresh"
        ))
    }
}

/// The writes that arrived during the last write.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The same on each retry.
    pub id: u128,
    /// In order of arrival.
    pub writes: Vec<Write>,
}

impl Batch {
    /// A batch with a fresh id.
    pub fn new(writes: Vec<Write>) -> Self {
        Self { id: uuid::Uuid::new_v4().as_u128(), writes }
    }
}

/// One change to the store.
#[derive(Clone, Debug)]
pub enum Write {
    /// Adds a root, with any mail that it starts with, and takes its tree. Gives [`Receipt::Owned`]
    /// or [`Refusal::KeyTaken`].
    Create(Box<Spec>, Vec<Post>),
    /// Takes an unfinished tree that has no other live owner. Gives [`Receipt::Owned`], with the
    /// same fence if this store has it already; or [`Refusal::OwnedElsewhere`] or
    /// [`Refusal::TooLate`].
    Claim(SessionId),
    /// Appends mail, whoever owns the tree. Gives [`Receipt::Posted`], or what [`Head::accept`] refuses.
    Post(Post),
    /// Records a step of a session. Gives [`Receipt::Committed`]; or [`Refusal::Fenced`], or what
    /// [`Head::admit`] refuses.
    Commit(Box<Commit>),
    /// Sets a small value that belongs to no session, such as a key's health. Gives [`Receipt::Noted`].
    Note {
        /// What it is about.
        name: String,
        /// JSON.
        body: String,
    },
}

/// A piece of mail on its way to an inbox.
#[derive(Clone, Debug)]
pub struct Post {
    /// The recipient.
    pub to: SessionId,
    /// Decides whether it is accepted.
    pub kind: MailKind,
    /// JSON.
    pub body: String,
}

/// The kinds of mail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MailKind {
    /// Words for the model's next request.
    Message,
    /// Words that abort the current work.
    Steer,
    /// The order to end.
    Kill,
    /// How a child ended.
    Announcement,
    /// The order to compact the history.
    Compact,
    /// The images that go with the task.
    Attachments,
}

display_as_stored!(MailKind);

/// One step of a session: everything in it is stored, or nothing.
#[derive(Clone, Debug)]
pub struct Commit {
    /// The session.
    pub session: SessionId,
    /// Its tree's fence, as the writer knows it.
    pub fence: u64,
    /// The number of the session's last record, as the writer knows it.
    pub after: u64,
    /// The id of the last mail that the writer has seen.
    pub seen: u64,
    /// When it was decided.
    pub at: Timestamp,
    /// The records, as JSON. They take the next numbers of the tree.
    pub records: String,
    /// How many they are: at least one.
    pub count: u64,
    /// The ids of the mail that these records use up.
    pub consumed: Vec<u64>,
    /// Mail for others. What [`Head::accept`] refuses is dropped.
    pub posts: Vec<Post>,
    /// New sessions, which start as queued. They are added before the mail is posted.
    pub children: Vec<Spec>,
    /// The session's status after this step.
    pub status: Status,
    /// Its figures after this step.
    pub progress: Progress,
    /// Whether it takes only announcements from now on.
    pub closes: bool,
    /// Its new spec, if that changed. The id, key and label never do.
    pub spec: Option<Spec>,
    /// Replaces its snapshot, and covers the log up to `after`. An ended session keeps none.
    pub snapshot: Option<Vec<u8>>,
}

/// The result of an accepted [`Write`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Receipt {
    /// The tree is this store's.
    Owned(Ownership),
    /// The mail's id.
    Posted(u64),
    /// The note is stored.
    Noted,
    /// The step is stored.
    Committed {
        /// The number of its last record.
        seq: u64,
        /// For each post its id, or `None` where it was dropped.
        posted: Vec<Option<u64>>,
    },
}

/// What a new owner must know of a tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ownership {
    /// To be carried by each commit.
    pub fence: u64,
    /// The number of the tree's last record.
    pub seq: u64,
    /// The sum of [`Progress::charged_tokens`] over its sessions.
    pub tokens: u64,
    /// How many sessions it has, without the root.
    pub agents: u32,
}

/// Why a [`Write`] was not applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// There is no such session.
    Unknown,
    /// A session with that key exists.
    KeyTaken,
    /// Another live store owns the tree.
    OwnedElsewhere,
    /// The writer no longer owns the tree.
    Fenced,
    /// The log has grown since the writer read it.
    Conflict,
    /// Mail has arrived that the writer must see first.
    Unread,
    /// The session takes no more mail, or the tree is not unfinished.
    TooLate,
    /// The inbox holds too many of this kind.
    InboxFull,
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
}
