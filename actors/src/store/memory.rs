use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use hashlink::LinkedHashMap;
use parking_lot::Mutex;

use super::{
    Account, Ack, Batch, Commit, Entry, Head, Hold, Letter, Listing, MailKind, Ownership, Post, Posted,
    Query, Refusal, Scope, Store, StoreError, Stored, Write,
};
use crate::{Progress, Row, SessionId, Spec, Spend, Status};

/// A store that lasts as long as the process, for tests and for work that need not survive it.
#[derive(Debug, Default)]
pub struct Memory {
    data: Arc<Mutex<Data>>,
    owner: Arc<Owner>,
}

/// Trees point here weakly, so that a dropped store is a dead owner.
#[derive(Debug, Default)]
struct Owner {
    last_batch: Mutex<(u128, Vec<Result<Ack, Refusal>>)>,
    mailed: Mutex<Vec<(SessionId, SessionId)>>,
}

#[derive(Debug, Default)]
struct Data {
    sessions: LinkedHashMap<SessionId, Session>,
    keys: HashMap<String, SessionId>,
    trees: HashMap<SessionId, Tree>,
    accounts: HashMap<String, Spend>,
    holds: HashMap<SessionId, Hold>,
    notes: BTreeMap<String, String>,
}

#[derive(Debug)]
struct Session {
    spec: Spec,
    head: Head,
    progress: Progress,
    log: Vec<Arc<Entry>>,
    inbox: BTreeMap<u64, (MailKind, String)>,
    snapshot: Option<(u64, Vec<u8>)>,
}

#[derive(Debug, Default)]
struct Tree {
    owner: Weak<Owner>,
    fence: u64,
    seq: u64,
    members: Vec<SessionId>,
    log: Vec<Arc<Entry>>,
}

impl Memory {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens the same data as another owner, as a second process would.
    pub fn reopen(&self) -> Self {
        Self { data: Arc::clone(&self.data), owner: Arc::default() }
    }
}

#[async_trait]
impl Store for Memory {
    async fn write(&self, batch: Arc<Batch>) -> Result<Vec<Result<Ack, Refusal>>, StoreError> {
        let mut last = self.owner.last_batch.lock();
        if last.0 != batch.id {
            let mut data = self.data.lock();
            *last = (batch.id, batch.writes.iter().map(|write| data.apply(write, &self.owner)).collect());
        }
        Ok(last.1.clone())
    }

    async fn load(&self, session: SessionId) -> Result<Option<Stored>, StoreError> {
        Ok(self.data.lock().sessions.get(&session).map(|session| {
            let (covered, snapshot) = session.snapshot.clone().unzip();
            Stored {
                row: session.row(),
                snapshot,
                tail: entries(&session.log, covered.unwrap_or(0), usize::MAX),
                inbox: session.letters(0),
                last_mail: session.head.last_mail,
            }
        }))
    }

    async fn inbox(&self, session: SessionId, after: u64) -> Result<Vec<Letter>, StoreError> {
        Ok(self.data.lock().sessions.get(&session).map(|session| session.letters(after)).unwrap_or_default())
    }

    async fn log(&self, scope: Scope, after: u64, limit: usize) -> Result<Vec<Entry>, StoreError> {
        let data = self.data.lock();
        let log = match scope {
            Scope::Session(id) => data.sessions.get(&id).map(|session| &session.log),
            Scope::Tree(id) => data.trees.get(&id).map(|tree| &tree.log),
        };
        Ok(log.map(|log| entries(log, after, limit)).unwrap_or_default())
    }

    async fn last_seq(&self, tree: SessionId) -> Result<u64, StoreError> {
        Ok(self.data.lock().trees.get(&tree).map_or(0, |tree| tree.seq))
    }

    async fn rows(&self, query: Query) -> Result<Vec<Row>, StoreError> {
        Ok(self.data.lock().select(&query, &self.owner).into_iter().map(Session::row).collect())
    }

    async fn mailed(&self) -> Result<Vec<(SessionId, SessionId)>, StoreError> {
        Ok(std::mem::take(&mut self.owner.mailed.lock()))
    }

    async fn account(&self, name: &str) -> Result<Account, StoreError> {
        Ok(self.data.lock().account(name))
    }

    async fn note(&self, name: &str) -> Result<Option<String>, StoreError> {
        Ok(self.data.lock().notes.get(name).cloned())
    }

    async fn notes(&self, prefix: &str) -> Result<Vec<(String, String)>, StoreError> {
        let data = self.data.lock();
        let notes = data.notes.range(prefix.to_owned()..).take_while(|(name, _)| name.starts_with(prefix));
        Ok(notes.map(|(name, body)| (name.clone(), body.clone())).collect())
    }

    async fn release(&self) -> Result<(), StoreError> {
        let mut data = self.data.lock();
        data.trees
            .values_mut()
            .filter(|tree| tree.is_owned_by(&self.owner))
            .for_each(|tree| tree.owner = Weak::new());
        Ok(())
    }
}

impl Data {
    fn apply(&mut self, write: &Write, owner: &Arc<Owner>) -> Result<Ack, Refusal> {
        match write {
            Write::Create(spec, _) | Write::Enqueue(spec, _) if self.keys.contains_key(&spec.key) => {
                Err(Refusal::KeyTaken)
            }
            Write::Create(spec, posts) | Write::Enqueue(spec, posts) => {
                self.insert(spec);
                for post in posts {
                    let _ = self.post(post, owner);
                }
                if let Write::Create(..) = write { self.claim(spec.id, owner) } else { Ok(Ack::Done) }
            }
            Write::Claim(tree) => self.claim(*tree, owner),
            Write::Post(post) => self.post(post, owner).map(Ack::Posted),
            Write::Commit(commit) => self.commit(commit, owner),
            Write::Hold(hold) => self.hold(hold, owner),
            Write::Delete(session) => self.delete(*session),
            Write::Rekey(spec) => {
                let old = std::mem::replace(&mut self.ended(spec.id)?.spec, Spec::clone(spec));
                self.keys.remove(&old.key);
                self.keys.insert(spec.key.clone(), spec.id);
                Ok(Ack::Done)
            }
            Write::Swap(swap, _) if self.notes.get(&swap.name) != swap.old.as_ref() => Err(Refusal::Conflict),
            Write::Swap(swap, other) => {
                let ack = other.as_ref().map_or(Ok(Ack::Done), |other| self.apply(other, owner))?;
                match &swap.new {
                    Some(body) => self.notes.insert(swap.name.clone(), body.clone()),
                    None => self.notes.remove(&swap.name),
                };
                Ok(ack)
            }
            Write::Note { name, body } => {
                self.notes.insert(name.clone(), body.clone());
                Ok(Ack::Done)
            }
        }
    }

    fn ended(&mut self, id: SessionId) -> Result<&mut Session, Refusal> {
        let session = self.sessions.get_mut(&id).ok_or(Refusal::Unknown)?;
        if session.head.status == Status::Ended { Ok(session) } else { Err(Refusal::Unfinished) }
    }

    fn delete(&mut self, id: SessionId) -> Result<Ack, Refusal> {
        let tree = self.ended(id)?.spec.tree;
        let below =
            self.select(&Query::Descendants(id), &Arc::default()).into_iter().map(|session| session.spec.id);
        for id in below.chain([id]).collect::<Vec<_>>() {
            self.sessions.remove(&id).inspect(|session| _ = self.keys.remove(&session.spec.key));
            self.accounts.remove(&id.to_string());
            self.trees.remove(&id);
        }
        if let Some(tree) = self.trees.get_mut(&tree) {
            tree.members.retain(|id| self.sessions.contains_key(id));
            tree.log.retain(|entry| self.sessions.contains_key(&entry.session));
        }
        Ok(Ack::Done)
    }

    fn account(&self, name: &str) -> Account {
        let is_live = |hold: &&Hold| {
            let tree =
                self.sessions.get(&hold.session).and_then(|session| self.trees.get(&session.spec.tree));
            hold.account == name && tree.is_some_and(|tree| tree.owner.strong_count() > 0)
        };
        let held = self.holds.values().filter(is_live).fold(Spend::default(), |sum, hold| sum + hold.amount);
        Account { spent: self.accounts.get(name).copied().unwrap_or_default(), held }
    }

    fn hold(&mut self, hold: &Hold, owner: &Arc<Owner>) -> Result<Ack, Refusal> {
        let session = self.sessions.get(&hold.session).ok_or(Refusal::Unknown)?;
        let tree = self.trees.get(&session.spec.tree).ok_or(Refusal::Unknown)?;
        if !tree.is_owned_by(owner) || tree.fence != hold.fence {
            return Err(Refusal::Fenced);
        }
        let Account { spent, held } = self.account(&hold.account);
        let own = self.holds.get(&hold.session).map(|own| own.amount).unwrap_or_default();
        if !hold.budget.covers(spent + (held - own) + hold.amount) {
            return Err(Refusal::OverBudget);
        }
        self.holds.insert(hold.session, hold.clone());
        Ok(Ack::Done)
    }

    fn insert(&mut self, spec: &Spec) {
        self.keys.insert(spec.key.clone(), spec.id);
        self.trees.entry(spec.tree).or_default().members.push(spec.id);
        let session = Session {
            spec: spec.clone(),
            head: Head::default(),
            progress: Progress::default(),
            log: Vec::new(),
            inbox: BTreeMap::new(),
            snapshot: None,
        };
        self.sessions.insert(spec.id, session);
    }

    fn claim(&mut self, root: SessionId, owner: &Arc<Owner>) -> Result<Ack, Refusal> {
        let (tree, root) = self.trees.get_mut(&root).zip(self.sessions.get(&root)).ok_or(Refusal::Unknown)?;
        if root.head.status.is_settled() {
            return Err(Refusal::TooLate);
        }
        if !tree.is_owned_by(owner) {
            if tree.owner.strong_count() > 0 {
                return Err(Refusal::OwnedElsewhere);
            }
            tree.owner = Arc::downgrade(owner);
            tree.fence += 1;
        }
        let spent = self.accounts.get(&root.spec.id.to_string()).copied().unwrap_or_default();
        Ok(Ack::Owned(Ownership { fence: tree.fence, seq: tree.seq, spent }))
    }

    fn post(&mut self, post: &Post, sender: &Arc<Owner>) -> Result<Posted, Refusal> {
        let session = self.sessions.get(&post.to).ok_or(Refusal::Unknown)?;
        let unread = session.inbox.values().take_while(|_| post.kind.is_limited());
        let (mut head, tree, mut notified) = (session.head, session.spec.tree, Vec::new());
        let id = head.accept(post.kind, unread.filter(|(kind, _)| *kind == post.kind).count())?;
        if let Some(parent) = session.spec.parent.filter(|_| session.head.status.is_settled()) {
            notified = self.post(&post.notice(parent), sender)?.notified;
            notified.push(parent);
        }
        let session = self.sessions.get_mut(&post.to).ok_or(Refusal::Unknown)?;
        session.head = head;
        session.inbox.insert(id, (post.kind, post.body.clone()));
        let owner = self.trees.get(&tree).and_then(|tree| tree.owner.upgrade());
        if let Some(owner) = owner.filter(|owner| !Arc::ptr_eq(owner, sender)) {
            owner.mailed.lock().push((tree, post.to));
        }
        Ok(Posted { id, notified })
    }

    fn commit(&mut self, commit: &Commit, owner: &Arc<Owner>) -> Result<Ack, Refusal> {
        let session = self.sessions.get_mut(&commit.session).ok_or(Refusal::Unknown)?;
        let tree = self.trees.get_mut(&session.spec.tree).ok_or(Refusal::Unknown)?;
        if !tree.is_owned_by(owner) || tree.fence != commit.fence {
            return Err(Refusal::Fenced);
        }
        let seq = tree.seq + commit.count;
        session.head.admit(commit, seq)?;
        tree.seq = seq;

        let entry =
            Arc::new(Entry { session: commit.session, seq, at: commit.at, records: commit.records.clone() });
        session.log.push(Arc::clone(&entry));
        tree.log.push(entry);
        session.progress = commit.progress.clone();
        for id in &commit.consumed {
            session.inbox.remove(id);
        }
        if let Some(spec) = &commit.spec {
            session.spec = spec.clone();
        }
        if commit.status == Status::Ended {
            session.snapshot = None;
        } else if let Some(snapshot) = &commit.snapshot {
            session.snapshot = Some((commit.after, snapshot.clone()));
        }
        if session.spec.parent.is_none() && commit.status.is_settled() {
            tree.owner = Weak::new();
        }
        for account in commit.accounts.iter().cloned().chain([session.spec.tree.to_string()]) {
            *self.accounts.entry(account).or_default() += commit.charge;
        }
        if commit.releases_hold {
            self.holds.remove(&commit.session);
        }
        commit.children.iter().for_each(|child| self.insert(child));
        let posted = commit.posts.iter().map(|post| self.post(post, owner).ok()).collect();
        commit.deletes.iter().for_each(|id| _ = self.delete(*id));
        Ok(Ack::Committed { seq, posted })
    }

    fn is_listed(&self, Session { spec, head, .. }: &Session, listing: Listing, owner: &Arc<Owner>) -> bool {
        let unfinished = self.trees.get(&spec.id).filter(|_| !head.status.is_settled());
        match listing {
            Listing::Roots => spec.parent.is_none(),
            Listing::Unfinished => unfinished.is_some(),
            Listing::Elsewhere => unfinished.is_some_and(|tree| tree.fence > 0 && !tree.is_owned_by(owner)),
            Listing::Children(parent) => spec.parent == Some(parent),
        }
    }

    fn select(&self, query: &Query, owner: &Arc<Owner>) -> Vec<&Session> {
        let among_all =
            |keep: &dyn Fn(&Session) -> bool| self.sessions.values().filter(|s| keep(s)).collect();
        let in_tree_of = |id: &SessionId, keep: &dyn Fn(&Session) -> bool| {
            let tree = self.sessions.get(id).and_then(|session| self.trees.get(&session.spec.tree));
            let members = tree.iter().flat_map(|tree| &tree.members).filter_map(|id| self.sessions.get(id));
            members.filter(|session| keep(session)).collect()
        };
        match query {
            Query::All => among_all(&|_| true),
            Query::Roots => among_all(&|s| s.spec.parent.is_none()),
            Query::Id(id) => self.sessions.get(id).into_iter().collect(),
            Query::Key(key) => self.keys.get(key).and_then(|id| self.sessions.get(id)).into_iter().collect(),
            Query::Label(label) => among_all(&|s| s.spec.label.as_ref() == Some(label)),
            Query::IdPrefix(prefix) => among_all(&|s| s.spec.id.to_string().starts_with(prefix)),
            Query::Children(id) => in_tree_of(id, &|s| s.spec.parent == Some(*id)),
            Query::Descendants(id) => in_tree_of(id, &|s| {
                let parent_of =
                    |id: &SessionId| self.sessions.get(id).and_then(|session| session.spec.parent);
                std::iter::successors(s.spec.parent, parent_of).any(|ancestor| ancestor == *id)
            }),
            Query::Unsettled(tree) => in_tree_of(tree, &|s| !s.head.status.is_settled()),
            Query::Orphans => among_all(&|s| {
                let is_unowned_root =
                    self.trees.get(&s.spec.id).is_some_and(|tree| tree.owner.strong_count() == 0);
                is_unowned_root && !s.head.status.is_settled()
            }),
            Query::Page { of, before, limit } => {
                let mut older = self.sessions.values().rev();
                if let Some(before) = before {
                    older.find(|session| session.spec.id == *before);
                }
                older.filter(|session| self.is_listed(session, *of, owner)).take(*limit).collect()
            }
        }
    }
}

impl Session {
    fn row(&self) -> Row {
        Row::new(self.spec.clone(), self.head.status, self.progress.clone(), self.head.seq, self.head.closed)
    }

    fn letters(&self, after: u64) -> Vec<Letter> {
        self.inbox.range(after + 1..).map(|(&id, (_, body))| Letter { id, body: body.clone() }).collect()
    }
}

impl Tree {
    fn is_owned_by(&self, owner: &Arc<Owner>) -> bool {
        std::ptr::eq(self.owner.as_ptr(), Arc::as_ptr(owner))
    }
}

fn entries(log: &[Arc<Entry>], after: u64, limit: usize) -> Vec<Entry> {
    let first = log.partition_point(|entry| entry.seq <= after);
    log[first..].iter().take(limit).map(|entry| Entry::clone(entry)).collect()
}
