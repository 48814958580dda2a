//! From what the store holds of a session to its machine and its inbox.

use std::sync::Arc;

use super::Runtime;
use crate::machine::{Inbox, Machine, Mail};
use crate::store::{Query, Scope, StoreError, Stored};
use crate::{SessionId, Status};

pub(super) struct Restored {
    pub(super) machine: Machine,
    pub(super) inbox: Inbox,
    /// The number of its last record.
    pub(super) seq: u64,
    pub(super) records_since_snapshot: u64,
}

impl Runtime {
    /// Folds the log, from the snapshot on if that can be read.
    pub(super) async fn restore(&self, stored: Stored) -> Result<Restored, StoreError> {
        let spec = stored.row.spec;
        let id = spec.id;
        if let Some(damage) = spec.damage {
            return Err(StoreError::Unreadable(damage));
        }
        let (mut machine, log) = match stored.snapshot.map(|bytes| Machine::from_snapshot(&spec, &bytes)) {
            Some(Some(machine)) => (machine, stored.tail),
            Some(None) => (Machine::new(spec), self.store.log(Scope::Session(id), 0, usize::MAX).await?),
            None => (Machine::new(spec), stored.tail),
        };
        let records_since_snapshot = machine.replay(&log)?;
        let mut inbox = Inbox::default();
        inbox.read(id, &stored.inbox)?;
        inbox.seen = stored.last_mail;
        Ok(Restored { machine, inbox, seq: stored.row.seq, records_since_snapshot })
    }

    /// For a session whose spec, log or inbox cannot be read. It then ends like any that fails: after its children, and with
    /// an announcement to its parent. So the rest of its tree goes on, and it can be deleted.
    ///
    /// What it must know of its children comes from the registry. `None` if it is gone.
    pub(super) async fn salvage(&self, session: SessionId) -> Result<Option<Restored>, StoreError> {
        loop {
            let Some(Stored { row, inbox: letters, last_mail, .. }) = self.store.load(session).await? else {
                return Ok(None);
            };
            let children = self.store.rows(Query::Children(session)).await?;
            // A child settles and wakes only in a write that mails its parent. With no new mail, the two reads agree.
            if !self.store.inbox(session, last_mail).await?.is_empty() {
                continue;
            }
            let with_status = |is_wanted: fn(Status) -> bool| {
                children.iter().filter(move |child| is_wanted(child.status)).map(|child| child.spec.id)
            };
            let mut awaited: Vec<_> = with_status(|status| !status.is_settled()).collect();
            let mut inbox = Inbox::default();
            for letter in letters {
                let Ok(mail) = serde_json::from_str::<Mail>(&letter.body) else { continue };
                match &mail {
                    Mail::Announcement(announcement) => awaited.push(announcement.child),
                    Mail::Kill(_) => {}
                    _ => continue,
                }
                inbox.push(letter.id, Arc::new(mail));
            }
            inbox.seen = last_mail;
            let seq = row.seq;
            let machine = Machine::salvaged(row, awaited, with_status(|status| status == Status::Idle));
            return Ok(Some(Restored { machine, inbox, seq, records_since_snapshot: 0 }));
        }
    }
}
