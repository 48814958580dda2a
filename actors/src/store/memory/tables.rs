//! The data of the in-memory store.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::{Arc, Weak};

use hashlink::LinkedHashMap;
use parking_lot::Mutex;

use crate::store::rules::{HoldState, Owner};
use crate::store::{Entry, Head, Hold, Letter, MailKind};
use crate::{Progress, Row, SessionId, Spec, Spend};

#[derive(Debug, Default)]
pub(super) struct Tables {
    /// The sessions are kept in order of creation.
    pub(super) sessions: LinkedHashMap<SessionId, Session>,
    pub(super) keys: HashMap<String, SessionId>,
    pub(super) trees: HashMap<SessionId, Tree>,
    pub(super) accounts: HashMap<String, Spend>,
    pub(super) holds: HashMap<SessionId, Hold>,
    pub(super) notes: BTreeMap<String, String>,
}

/// One opening of the store. Trees point to their owner weakly, so a dropped store is a dead owner.
#[derive(Debug, Default)]
pub(super) struct Client {
    pub(super) mailed: Mutex<Vec<(SessionId, SessionId)>>,
}

#[derive(Debug)]
pub(super) struct Session {
    pub(super) spec: Spec,
    pub(super) head: Head,
    pub(super) progress: Progress,
    pub(super) log: Vec<Arc<Entry>>,
    pub(super) inbox: BTreeMap<u64, (MailKind, String)>,
    pub(super) snapshot: Option<(u64, Vec<u8>)>,
}

#[derive(Debug, Default)]
pub(super) struct Tree {
    pub(super) owner: Weak<Client>,
    pub(super) fence: u64,
    pub(super) seq: u64,
    pub(super) is_unfinished: bool,
    pub(super) members: Vec<SessionId>,
    pub(super) log: Vec<Arc<Entry>>,
}

impl Tables {
    pub(super) fn holds_in(&self, account: &str) -> impl Iterator<Item = (SessionId, HoldState)> {
        self.holds.values().filter(move |hold| hold.account == account).filter_map(|hold| {
            let tree = self.sessions.get(&hold.session)?.spec.tree;
            let is_live = self.trees.get(&tree)?.has_live_owner();
            Some((
                hold.session,
                HoldState { account: hold.account.clone(), amount: hold.amount, tree, is_live },
            ))
        })
    }
}

impl Session {
    pub(super) fn new(spec: Spec) -> Self {
        Self {
            spec,
            head: Head::default(),
            progress: Progress::default(),
            log: Vec::new(),
            inbox: BTreeMap::new(),
            snapshot: None,
        }
    }

    pub(super) fn row(&self) -> Row {
        Row::new(self.spec.clone(), self.head.status, self.progress.clone(), self.head.seq, self.head.closed)
    }

    pub(super) fn inbox_after(&self, after: u64) -> Vec<Letter> {
        let mail = self.inbox.range((Bound::Excluded(after), Bound::Unbounded));
        mail.map(|(&id, (_, body))| Letter { id, body: body.clone() }).collect()
    }
}

impl Tree {
    pub(super) fn has_live_owner(&self) -> bool {
        self.owner.strong_count() > 0
    }

    pub(super) fn is_owned_by(&self, client: &Arc<Client>) -> bool {
        std::ptr::eq(self.owner.as_ptr(), Arc::as_ptr(client))
    }

    pub(super) fn owner_seen_by(&self, client: &Arc<Client>) -> Owner {
        if self.is_owned_by(client) {
            Owner::This
        } else if self.has_live_owner() {
            Owner::Other
        } else {
            Owner::Nobody
        }
    }
}

pub(super) fn entries_after(log: &[Arc<Entry>], after: u64, limit: usize) -> Vec<Entry> {
    let first = log.partition_point(|entry| entry.seq <= after);
    log[first..].iter().take(limit).map(|entry| Entry::clone(entry)).collect()
}
