//! The rules for one session: which commits and which mail it accepts.

use crate::Status;
use crate::limits::MAX_UNREAD;
use crate::store::write::{Commit, MailKind, Refusal};

/// The status and counters of a session, which decide the races between its commits and its mail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// The session's status.
    pub status: Status,
    /// The number of its last record.
    pub seq: u64,
    /// The id of the last mail posted to it.
    pub last_mail: u64,
    /// The id of the last mail that every commit must have seen, such as a steer or a kill.
    pub last_command: u64,
    /// Whether it is bound to end, so that it would never read another message.
    pub closed: bool,
}

impl Head {
    /// Accepts a commit whose last record is numbered `seq`.
    ///
    /// A commit must have seen every steer and kill, so no new work starts once one is stored. A commit that settles or
    /// closes the session must have seen all its mail, so none is stranded.
    pub fn admit(&mut self, commit: &Commit, seq: u64) -> Result<(), Refusal> {
        if self.seq != commit.after {
            return Err(Refusal::Conflict);
        }
        let is_last_chance = commit.closes || commit.status.is_settled();
        let must_have_seen = if is_last_chance { self.last_mail } else { self.last_command };
        if commit.seen < must_have_seen {
            return Err(Refusal::Unread);
        }
        self.status = commit.status;
        self.seq = seq;
        self.closed |= commit.closes;
        Ok(())
    }

    /// Accepts a piece of mail, and returns its id. `unread` is how many of its kind the inbox holds, which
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
            self.status = Status::Queued;
            self.closed = false;
        }
        self.closed |= kind == Kill;
        Ok(self.last_mail)
    }
}
