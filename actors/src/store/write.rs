//! What the kernel asks a store to change, and what the store answers.

use serde::{Deserialize, Serialize};

use crate::types::display_as_stored;
use crate::{Budget, Progress, SessionId, Spec, Spend, Status, Timestamp};

/// The outcome of one [`Write`].
pub type WriteResult = Result<Ack, Refusal>;

/// The writes that are stored together, in one transaction (a group commit).
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The idempotency key, which is the same on each retry.
    pub id: u128,
    /// The writes, in order of arrival.
    pub writes: Vec<Write>,
}

impl Batch {
    /// Makes a batch with a new id.
    pub fn new(writes: Vec<Write>) -> Self {
        Self { id: uuid::Uuid::new_v4().as_u128(), writes }
    }
}

/// One change to the store.
#[derive(Clone, Debug)]
pub enum Write {
    /// Adds a root, with any mail that it starts with, and takes its tree. Returns [`Ack::Owned`]
    /// or [`Refusal::KeyTaken`].
    Create(Box<Spec>, Vec<Post>),
    /// Adds a root like `Create`, but leaves the tree for whoever claims it. Returns [`Ack::Done`] or
    /// [`Refusal::KeyTaken`]. A store that has [lapsed](super::Store::has_lapsed) treats `Create` in this way.
    Enqueue(Box<Spec>, Vec<Post>),
    /// Takes an unfinished tree that has no other live owner. Returns [`Ack::Owned`], with the
    /// same fence if this store has it already; or [`Refusal::OwnedElsewhere`] or
    /// [`Refusal::TooLate`].
    Claim(SessionId),
    /// Appends mail, whoever owns the tree. Returns [`Ack::Posted`], or what
    /// [`Head::accept`](super::Head::accept) refuses. Mail for a settled child is stored only together
    /// with its [`notice`](Post::notice), which is posted by this same rule.
    Post(Post),
    /// Records a step of a session. Returns [`Ack::Committed`]; or [`Refusal::Fenced`], or what
    /// [`Head::admit`](super::Head::admit) refuses.
    Commit(Box<Commit>),
    /// Reserves an amount, in place of any that the session holds. Returns [`Ack::Done`],
    /// [`Refusal::Fenced`] or [`Refusal::OverBudget`].
    Hold(Hold),
    /// Removes an ended session and its descendants, with their logs, mail and accounts. Returns
    /// [`Ack::Done`] or [`Refusal::Unfinished`].
    Delete(SessionId),
    /// Replaces an ended session's spec, and with it the key. Returns [`Ack::Done`],
    /// [`Refusal::Unfinished`] or [`Refusal::KeyTaken`].
    Rekey(Box<Spec>),
    /// Sets a small value that belongs to no session, such as a key's health. Returns [`Ack::Done`].
    Note {
        /// The note's name.
        name: String,
        /// Its value, as JSON.
        body: String,
    },
    /// Replaces a note if it is still as the writer read it, or else returns [`Refusal::Conflict`]. With another write,
    /// it returns that write's result, and either both are applied or neither. With none it returns [`Ack::Done`].
    Swap(NoteSwap, Option<Box<Write>>),
}

/// A compare-and-swap of a note: a change that applies only if nobody else has changed the note.
#[doc(alias = "CompareAndSwap")]
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NoteSwap {
    /// The note's name.
    pub name: String,
    /// The body that it must have, or `None` if it must not exist.
    pub old: Option<String>,
    /// Its new body, or `None` to remove it.
    pub new: Option<String>,
}

impl NoteSwap {
    /// Makes a swap from `old` to `new`, where `None` means no note.
    pub fn new(name: impl Into<String>, old: Option<String>, new: Option<String>) -> Self {
        Self { name: name.into(), old, new }
    }
}

/// A piece of mail on its way to an inbox.
#[derive(Clone, Debug)]
pub struct Post {
    /// The recipient.
    pub to: SessionId,
    /// Its kind, which decides whether it is accepted.
    pub kind: MailKind,
    /// The mail, as JSON.
    pub body: String,
}

impl Post {
    /// Makes the mail that tells `parent` that this mail has woken its settled child. It ensures that no session runs
    /// below one that is settled or unaware of it.
    pub fn notice(&self, parent: SessionId) -> Self {
        let kind = match self.kind {
            MailKind::Kill | MailKind::Closing => MailKind::Closing,
            _ => MailKind::Reopened,
        };
        Self { to: parent, kind, body: format!(r#"{{"reopened":"{}"}}"#, self.to) }
    }
}

/// A reservation, for one call, in an account that several processes share.
#[doc(alias = "Reservation")]
#[derive(Clone, Debug)]
pub struct Hold {
    /// The account's name.
    pub account: String,
    /// The session that makes the call. The hold lasts until a commit of that session [releases](Commit::releases_hold)
    /// it, and counts only while its tree has a live owner.
    pub session: SessionId,
    /// The tree's fence, as in a [commit](Commit::fence).
    pub fence: u64,
    /// What is reserved.
    pub amount: Spend,
    /// The budget, which must [cover](Budget::covers) this amount, the other holds and what has been spent.
    pub budget: Budget,
}

/// The kinds of mail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MailKind {
    /// Text for the model's next request.
    Message,
    /// Text that aborts the current work.
    Steer,
    /// A command to end.
    Kill,
    /// How a child ended.
    Announcement,
    /// A command to compact the history.
    Compact,
    /// A command to switch to another model.
    Switch,
    /// What goes with the task: images, files, or a parent's history.
    Attachments,
    /// A child's question.
    Question,
    /// The user's decision on a call that waits for approval.
    Consent,
    /// A value that waits until the session asks for its topic.
    Signal,
    /// A command to continue after the end.
    Retry,
    /// A command to start over.
    Restart,
    /// A child's failure that affects its parent or its siblings.
    Escalation,
    /// A settled child has been woken to work.
    Reopened,
    /// Like `Reopened`, but accepted even by a session that is bound to end, as when the child is woken to be killed.
    Closing,
}

display_as_stored!(MailKind);

impl MailKind {
    /// Whether an inbox holds at most [`MAX_UNREAD`](crate::limits::MAX_UNREAD) of this kind.
    pub fn is_limited(self) -> bool {
        matches!(self, Self::Message | Self::Steer | Self::Compact | Self::Switch | Self::Signal)
    }
}

/// One step of a session: everything in it is stored, or nothing.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    /// The session that takes the step.
    pub session: SessionId,
    /// Its tree's fencing token, as the writer knows it.
    pub fence: u64,
    /// The number of the session's last record, as the writer knows it.
    pub after: u64,
    /// The id of the last mail that the writer has seen.
    pub seen: u64,
    /// When it was decided.
    pub at: Timestamp,
    /// The records, as JSON. They take the next numbers of the tree.
    pub records: String,
    /// The number of records, which is at least one.
    pub count: u64,
    /// The ids of the mail that these records consume.
    pub consumed: Vec<u64>,
    /// Mail for others. What a [`Write::Post`] would have refused is dropped.
    pub posts: Vec<Post>,
    /// New sessions, which start as queued. They are added before the mail is posted.
    pub children: Vec<Spec>,
    /// The session's status after this step.
    pub status: Status,
    /// Its progress after this step.
    pub progress: Progress,
    /// What it adds to its tree's account.
    pub charge: Spend,
    /// The other accounts to which the charge is added.
    pub accounts: Vec<String>,
    /// Whether its [`Hold`] ends.
    pub releases_hold: bool,
    /// Sessions to remove as by [`Write::Delete`], after all else. It may name itself.
    pub deletes: Vec<SessionId>,
    /// If set, the session's own log entries numbered up to this one are removed. The later ones stand for them.
    pub trims_log: Option<u64>,
    /// Whether it accepts only mail about its children from now on.
    pub closes: bool,
    /// Its new spec, if that changed. The id, key and label never do.
    pub spec: Option<Spec>,
    /// Its new snapshot, which covers the log up to `after`. An ended session keeps none.
    pub snapshot: Option<Vec<u8>>,
}

/// The result of an accepted [`Write`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ack {
    /// The tree is this store's.
    Owned(Ownership),
    /// The mail is stored.
    Posted(Posted),
    /// The write is applied, and has no result.
    Done,
    /// The step is stored.
    Committed {
        /// The number of its last record.
        seq: u64,
        /// The result of each post, which is `None` if it was dropped.
        posted: Vec<Option<Posted>>,
    },
}

/// Mail that was stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Posted {
    /// Its id.
    pub id: u64,
    /// The ancestors that received a [`notice`](Post::notice) with it.
    pub notified: Vec<SessionId>,
}

/// What a new owner must know of a tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ownership {
    /// The fencing token, which each commit must carry.
    pub fence: u64,
    /// The number of the tree's last record.
    pub seq: u64,
    /// What its account has been charged.
    pub spent: Spend,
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
    /// The log has grown, or the note has changed, since the writer read it.
    Conflict,
    /// Mail has arrived that the writer must see first.
    Unread,
    /// The session takes no more mail, or the tree is not unfinished.
    TooLate,
    /// The inbox holds too many of this kind.
    InboxFull,
    /// The session has yet to end.
    Unfinished,
    /// The budget does not cover the hold.
    OverBudget,
}
