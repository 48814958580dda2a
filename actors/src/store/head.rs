use super::{Commit, MailKind, Refusal};
use crate::Status;
use crate::limits::MAX_UNREAD;

/// The few values of a session that settle its races. A store reads them, calls one of these
/// methods and writes them back, all in one transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// The session's status.
    pub status: Status,
    /// The number of its last record.
    pub seq: u64,
    /// The id of the last mail posted to it.
    pub last_mail: u64,
    /// The id of the last steer or kill posted to it.
    pub last_command: u64,
    /// Whether it is bound to end, so that a message would never be heard.
    pub closed: bool,
}

impl Head {
    /// Takes a step whose last record is numbered `seq`.
    ///
    /// No step passes a steer or kill that it has not seen, so no new work starts once one is
    /// stored. A step that settles or closes the session passes no mail at all, so none is stranded.
    pub fn admit(&mut self, commit: &Commit, seq: u64) -> Result<(), Refusal> {
        if self.seq != commit.after {
            return Err(Refusal::Conflict);
        }
        let is_last_chance = commit.closes || commit.status.is_settled();
        if commit.seen < if is_last_chance { self.last_mail } else { self.last_command } {
            return Err(Refusal::Unread);
        }
        self.status = commit.status;
        self.seq = seq;
        self.closed |= commit.closes;
        Ok(())
    }

    /// Takes a piece of mail, and gives its id. `unread` is how many of its kind the inbox holds;
    /// it does not count for kills and announcements.
    pub fn accept(&mut self, kind: MailKind, unread: usize) -> Result<u64, Refusal> {
        if self.status == Status::Ended || (self.closed && kind != MailKind::Announcement) {
            return Err(Refusal::TooLate);
        }
        if matches!(kind, MailKind::Message | MailKind::Steer | MailKind::Compact) && unread >= MAX_UNREAD {
            return Err(Refusal::InboxFull);
        }
        self.last_mail += 1;
        if matches!(kind, MailKind::Steer | MailKind::Kill) {
            self.last_command = self.last_mail;
        }
        self.closed |= kind == MailKind::Kill;
        if self.status == Status::Idle {
            self.status = Status::Queued;
        }
        Ok(self.last_mail)
    }
}
