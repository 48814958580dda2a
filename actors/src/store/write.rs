//! What the kernel asks a store to change, and what the store answers.

use serde::{Deserialize, Serialize};

use crate::types::display_as_stored;
use crate::{Budget, Progress, SessionId, Spec, Spend, Status, Timestamp};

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
    /// Adds a root, with any mail that it starts with, and takes its tree. Gives [`Ack::Owned`]
    /// or [`Refusal::KeyTaken`].
    Create(Box<Spec>, Vec<Post>),
    /// Likewise, but leaves the tree for whoever claims it. Gives [`Ack::Done`] or [`Refusal::KeyTaken`].
    /// A store that has [lapsed](super::Store::has_lapsed) does this in place of the above.
    Enqueue(Box<Spec>, Vec<Post>),
    /// Takes an unfinished tree that has no other live owner. Gives [`Ack::Owned`], with the
    /// same fence if this store has it already; or [`Refusal::OwnedElsewhere`] or
    /// [`Refusal::TooLate`].
    Claim(SessionId),
    /// Appends mail, whoever owns the tree. Gives [`Ack::Posted`], or what
    /// [`Head::accept`](super::Head::accept) refuses. Mail for a settled child is stored only together
    /// with its [`notice`](Post::notice), which is posted by this same rule.
    Post(Post),
    /// Records a step of a session. Gives [`Ack::Committed`]; or [`Refusal::Fenced`], or what
    /// [`Head::admit`](super::Head::admit) refuses.
    Commit(Box<Commit>),
    /// Sets an amount aside, in place of any that the session holds. Gives [`Ack::Done`],
    /// [`Refusal::Fenced`] or [`Refusal::OverBudget`].
    Hold(Hold),
    /// Removes an ended session and its descendants, with their logs, mail and accounts. Gives
    /// [`Ack::Done`] or [`Refusal::Unfinished`].
    Delete(SessionId),
    /// Gives an ended session this spec, and so another key. Gives [`Ack::Done`] or
    /// [`Refusal::Unfinished`].
    Rekey(Box<Spec>),
    /// Sets a small value that belongs to no session, such as a key's health. Gives [`Ack::Done`].
    Note {
        /// What it is about.
        name: String,
        /// JSON.
        body: String,
    },
    /// Replaces a note if it is still as the writer read it, or else gives [`Refusal::Conflict`]. With another write, it
    /// gives what that does, and either both are applied or neither. With none it gives [`Ack::Done`].
    Swap(NoteSwap, Option<Box<Write>>),
}

/// A change to a note that holds only if nobody else has changed it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NoteSwap {
    /// What the note is about.
    pub name: String,
    /// `None` if there must be none.
    pub old: Option<String>,
    /// `None` removes it.
    pub new: Option<String>,
}

impl NoteSwap {
    /// From `old` to `new`, where `None` is no note.
    pub fn new(name: impl Into<String>, old: Option<String>, new: Option<String>) -> Self {
        Self { name: name.into(), old, new }
    }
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

impl Post {
    /// The mail that tells `parent` that this one has woken its settled child. So no session is ever at
    /// work below one that is settled, or that does not know of it.
    pub fn notice(&self, parent: SessionId) -> Self {
        let kind = match self.kind {
            MailKind::Kill | MailKind::Closing => MailKind::Closing,
            _ => MailKind::Reopened,
        };
        Self { to: parent, kind, body: format!(r#"{{"reopened":"{}"}}"#, self.to) }
    }
}

/// Part of an account that several processes spend, set aside for one call.
#[derive(Clone, Debug)]
pub struct Hold {
    /// The account.
    pub account: String,
    /// Whose call it is. The hold lasts until a commit of that session [releases](Commit::releases_hold)
    /// it, and counts only while its tree has a live owner.
    pub session: SessionId,
    /// As for a [commit](Commit::fence).
    pub fence: u64,
    /// What is set aside.
    pub amount: Spend,
    /// It must [cover](Budget::covers) this, the other holds and what is spent.
    pub budget: Budget,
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
    /// The order to go on with another model.
    Switch,
    /// What goes with the task: images, files, or a parent's history.
    Attachments,
    /// What a child asks.
    Question,
    /// The user's word on a call that waits for approval.
    Consent,
    /// The order to go on after the end.
    Retry,
    /// The order to start over.
    Restart,
    /// A child's failure that bears on its parent or its siblings.
    Escalation,
    /// A settled child has been woken to work.
    Reopened,
    /// Likewise, and even a session that is bound to end must hear it, as when the child is woken to end.
    Closing,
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
    /// Mail for others. What a [`Write::Post`] would have refused is dropped.
    pub posts: Vec<Post>,
    /// New sessions, which start as queued. They are added before the mail is posted.
    pub children: Vec<Spec>,
    /// The session's status after this step.
    pub status: Status,
    /// Its figures after this step.
    pub progress: Progress,
    /// What it adds to its tree's account.
    pub charge: Spend,
    /// The other accounts to which that is added.
    pub accounts: Vec<String>,
    /// Whether its [`Hold`] ends.
    pub releases_hold: bool,
    /// Sessions to remove as by [`Write::Delete`], after all else. It may name itself.
    pub deletes: Vec<SessionId>,
    /// Whether it takes only news of its children from now on.
    pub closes: bool,
    /// Its new spec, if that changed. The id, key and label never do.
    pub spec: Option<Spec>,
    /// Replaces its snapshot, and covers the log up to `after`. An ended session keeps none.
    pub snapshot: Option<Vec<u8>>,
}

/// The result of an accepted [`Write`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ack {
    /// The tree is this store's.
    Owned(Ownership),
    /// The mail is stored.
    Posted(Posted),
    /// There is no more to say.
    Done,
    /// The step is stored.
    Committed {
        /// The number of its last record.
        seq: u64,
        /// For each post, `None` if it was dropped.
        posted: Vec<Option<Posted>>,
    },
}

/// Mail that was stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Posted {
    /// Its id.
    pub id: u64,
    /// The ancestors that got a [`notice`](Post::notice) with it.
    pub notified: Vec<SessionId>,
}

/// What a new owner must know of a tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ownership {
    /// To be carried by each commit.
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
