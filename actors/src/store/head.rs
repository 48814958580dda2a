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
    /// The id of the last mail that no step may pass, such as a steer or a kill.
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

    /// Takes a piece of mail, and gives its id. `unread` is how many of its kind the inbox holds, which
    /// matters only for a [limited](MailKind::is_limited) kind. A settled session becomes queued.
    pub fn accept(&mut self, kind: MailKind, unread: usize) -> Result<u64, Refusal> {
        use MailKind::{Announcement, Closing, Kill, Reopened, Restart, Retry, Steer};
        match (self.status, kind) {
            (Status::Ended | Status::Idle, Retry | Reopened | Closing) => {}
            (Status::Ended, _) | (Status::Idle, Restart) => return Err(Refusal::TooLate),
            (_, Retry) => return Err(Refusal::Unfinished),
            (_, Announcement | Closing) => {}
            _ if self.closed => return Err(Refusal::TooLate),
            _ if kind.is_limited() && unread >= MAX_UNREAD => return Err(Refusal::InboxFull),
            _ => {}
        }
        self.last_mail += 1;
        if matches!(kind, Steer | Kill | Restart | Reopened | Closing) {
            self.last_command = self.last_mail;
        }
        if self.status.is_settled() {
            (self.status, self.closed) = (Status::Queued, false);
        }
        self.closed |= kind == Kill;
        Ok(self.last_mail)
    }
}

impl MailKind {
    /// Whether an inbox holds only so many of this kind.
    pub fn is_limited(self) -> bool {
        matches!(self, Self::Message | Self::Steer | Self::Compact | Self::Switch)
    }
}
