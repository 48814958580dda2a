//! What each write does to a working set.
//!
//! Every check comes before the first change, so a refused write leaves no trace.

use std::borrow::Cow;

use super::changes::{Changes, NewEntry, NewMail, SessionChange, TreeChange};
use super::head::Head;
use super::working_set::{HoldState, Owner, SessionState, TreeState, WorkingSet};
use crate::store::write::{
    Ack, Commit, Hold, NoteSwap, Ownership, Post, Posted, Refusal, Write, WriteResult,
};
use crate::{SessionId, Spec, Spend, Status};

/// Applies the writes of one [segment](super::segments) in order. Returns a result for each, and what to store.
pub fn apply(set: WorkingSet, writes: &[Write]) -> (Vec<WriteResult>, Changes<'_>) {
    let mut transaction = Transaction { set, changes: Changes::default() };
    let results = writes.iter().map(|write| transaction.apply(write)).collect();
    (results, transaction.changes)
}

/// Each write sees the effects of those before it, so both fields are kept up to date.
struct Transaction<'a> {
    set: WorkingSet,
    changes: Changes<'a>,
}

impl<'a> Transaction<'a> {
    fn apply(&mut self, write: &'a Write) -> WriteResult {
        match write {
            Write::Create(root, posts) if !self.set.has_lapsed => {
                self.enqueue(root, posts)?;
                self.claim(root.id)
            }
            Write::Create(root, posts) | Write::Enqueue(root, posts) => self.enqueue(root, posts),
            Write::Claim(root) => self.claim(*root),
            Write::Post(post) => self.post(Cow::Borrowed(post)).map(Ack::Posted),
            Write::Commit(commit) => self.commit(commit),
            Write::Hold(hold) => self.hold(hold),
            Write::Delete(session) => self.delete(*session),
            Write::Rekey(spec) => self.rekey(spec),
            Write::Note { name, body } => {
                self.changes.notes.insert(name, Some(body));
                Ok(Ack::Done)
            }
            Write::Swap(swap, inner) => self.swap(swap, inner.as_deref()),
        }
    }

    fn enqueue(&mut self, root: &'a Spec, posts: &'a [Post]) -> WriteResult {
        if self.set.keys.contains_key(&root.key) {
            return Err(Refusal::KeyTaken);
        }
        self.insert(root);
        let tree = TreeState { owner: Owner::Nobody, fence: 0, seq: 0, is_unfinished: true };
        self.set_tree(root.id, tree);
        for post in posts {
            // As in a commit, mail that is refused is dropped.
            let _ = self.post(Cow::Borrowed(post));
        }
        Ok(Ack::Done)
    }

    fn claim(&mut self, root: SessionId) -> WriteResult {
        let session = self.set.sessions.get(&root).filter(|session| session.parent.is_none());
        if session.ok_or(Refusal::Unknown)?.head.status.is_settled() {
            return Err(Refusal::TooLate);
        }
        // The store leaves out a tree that another writer has locked.
        let mut tree = *self.set.trees.get(&root).ok_or(Refusal::OwnedElsewhere)?;
        if self.set.has_lapsed || tree.owner == Owner::Other {
            return Err(Refusal::OwnedElsewhere);
        }
        if tree.owner == Owner::Nobody {
            tree.owner = Owner::This;
            tree.fence += 1;
            self.set_tree(root, tree);
        }
        Ok(Ack::Owned(Ownership { fence: tree.fence, seq: tree.seq, spent: self.spent(&root.to_string()) }))
    }

    fn post(&mut self, post: Cow<'a, Post>) -> Result<Posted, Refusal> {
        let (session, tree) = self.find(post.to)?;
        let inbox = self.set.unread.get(&post.to).into_iter().flatten();
        let unread = inbox.filter(|(_, kind)| *kind == post.kind).count();
        let mut head = session.head;
        let id = head.accept(post.kind, unread)?;

        let mut notified = Vec::new();
        match session.parent {
            Some(parent) if session.head.status.is_settled() => {
                notified = self.post(Cow::Owned(post.notice(parent)))?.notified;
                notified.push(parent);
            }
            None if !tree.is_unfinished => self.set_tree(post.to, TreeState { is_unfinished: true, ..tree }),
            _ => {}
        }
        self.set_head(post.to, session, head);
        if post.kind.is_limited() {
            self.set.unread.entry(post.to).or_default().push((id, post.kind));
        }
        let is_for_other_owner = tree.owner == Owner::Other;
        self.changes.mail.push(NewMail { id, post, tree: session.tree, is_for_other_owner });
        Ok(Posted { id, notified })
    }

    fn commit(&mut self, commit: &'a Commit) -> WriteResult {
        let id = commit.session;
        let (session, mut tree) = self.find_owned(id, commit.fence)?;
        let seq = tree.seq + commit.count;
        let mut head = session.head;
        head.admit(commit, seq)?;

        let change = self.set_head(id, session, head);
        change.progress = Some(&commit.progress);
        change.spec = commit.spec.as_ref().or(change.spec);
        tree.seq = seq;
        if session.parent.is_none() && commit.status.is_settled() {
            tree.owner = Owner::Nobody;
            tree.is_unfinished = false;
        }
        self.set_tree(session.tree, tree);
        self.changes.log.push(NewEntry { tree: session.tree, seq, commit });
        if let Some(last) = commit.trims_log {
            let trimmed = self.changes.trimmed.entry(id).or_default();
            *trimmed = last.max(*trimmed);
        }
        self.consume(commit);
        self.charge(commit, session.tree);
        if commit.status == Status::Ended {
            self.changes.snapshots.insert(id, None);
        } else if let Some(bytes) = &commit.snapshot {
            self.changes.snapshots.insert(id, Some((commit.after, bytes)));
        }

        for child in &commit.children {
            self.insert(child);
        }
        let posted = commit.posts.iter().map(|post| self.post(Cow::Borrowed(post)).ok()).collect();
        for session in &commit.deletes {
            // A session that is gone, or that has been woken since the writer decided, is left alone.
            let _ = self.delete(*session);
        }
        Ok(Ack::Committed { seq, posted })
    }

    fn consume(&mut self, commit: &Commit) {
        if let Some(unread) = self.set.unread.get_mut(&commit.session) {
            unread.retain(|(id, _)| !commit.consumed.contains(id));
        }
        self.changes.consumed.extend(commit.consumed.iter().map(|id| (commit.session, *id)));
    }

    fn charge(&mut self, commit: &Commit, tree: SessionId) {
        if commit.charge != Spend::default() {
            for account in commit.accounts.iter().cloned().chain([tree.to_string()]) {
                *self.changes.charges.entry(account).or_default() += commit.charge;
            }
        }
        if commit.releases_hold {
            self.set.holds.remove(&commit.session);
            self.changes.holds.insert(commit.session, None);
        }
    }

    fn hold(&mut self, hold: &'a Hold) -> WriteResult {
        let (session, _) = self.find_owned(hold.session, hold.fence)?;
        let mut total = self.spent(&hold.account) + hold.amount;
        for (holder, other) in &self.set.holds {
            if *holder != hold.session && other.account == hold.account && self.is_live(other) {
                total += other.amount;
            }
        }
        if !hold.budget.covers(total) {
            return Err(Refusal::OverBudget);
        }
        let state = HoldState {
            account: hold.account.clone(),
            amount: hold.amount,
            tree: session.tree,
            is_live: true,
        };
        self.set.holds.insert(hold.session, state);
        self.changes.holds.insert(hold.session, Some(hold));
        Ok(Ack::Done)
    }

    fn delete(&mut self, id: SessionId) -> WriteResult {
        self.find_ended(id)?;
        self.changes.deleted.push(id);
        Ok(Ack::Done)
    }

    fn rekey(&mut self, spec: &'a Spec) -> WriteResult {
        let session = self.find_ended(spec.id)?;
        if self.set.keys.get(&spec.key).is_some_and(|holder| *holder != spec.id) {
            return Err(Refusal::KeyTaken);
        }
        let change = self.set_head(spec.id, session, session.head);
        change.spec = Some(spec);
        change.key = Some(&spec.key);
        Ok(Ack::Done)
    }

    fn swap(&mut self, swap: &'a NoteSwap, inner: Option<&'a Write>) -> WriteResult {
        if self.note(&swap.name) != swap.old.as_deref() {
            return Err(Refusal::Conflict);
        }
        let ack = match inner {
            Some(inner) => self.apply(inner)?,
            None => Ack::Done,
        };
        self.changes.notes.insert(&swap.name, swap.new.as_deref());
        Ok(ack)
    }

    fn find(&self, id: SessionId) -> Result<(SessionState, TreeState), Refusal> {
        let session = self.set.sessions.get(&id).ok_or(Refusal::Unknown)?;
        // A session whose tree is not locked was created after the locks were taken, and so after this batch.
        let tree = self.set.trees.get(&session.tree).ok_or(Refusal::Unknown)?;
        Ok((*session, *tree))
    }

    fn find_owned(&self, id: SessionId, fence: u64) -> Result<(SessionState, TreeState), Refusal> {
        let (session, tree) = self.find(id)?;
        if self.set.has_lapsed || tree.owner != Owner::This || tree.fence != fence {
            return Err(Refusal::Fenced);
        }
        Ok((session, tree))
    }

    fn find_ended(&self, id: SessionId) -> Result<SessionState, Refusal> {
        let (session, _) = self.find(id)?;
        if session.head.status == Status::Ended { Ok(session) } else { Err(Refusal::Unfinished) }
    }

    fn note(&self, name: &str) -> Option<&str> {
        match self.changes.notes.get(name) {
            Some(body) => *body,
            None => self.set.notes.get(name).map(String::as_str),
        }
    }

    fn spent(&self, account: &str) -> Spend {
        let stored = self.set.spent.get(account).copied().unwrap_or_default();
        stored + self.changes.charges.get(account).copied().unwrap_or_default()
    }

    /// An earlier write may have claimed or released the hold's tree.
    fn is_live(&self, hold: &HoldState) -> bool {
        self.set.trees.get(&hold.tree).map_or(hold.is_live, |tree| tree.owner != Owner::Nobody)
    }

    fn insert(&mut self, spec: &'a Spec) {
        let session = SessionState { tree: spec.tree, parent: spec.parent, head: Head::default() };
        self.set.sessions.insert(spec.id, session);
        self.set.keys.insert(spec.key.clone(), spec.id);
        self.changes.created.push(spec);
    }

    fn set_head(&mut self, id: SessionId, old: SessionState, head: Head) -> &mut SessionChange<'a> {
        self.set.sessions.insert(id, SessionState { head, ..old });
        let was_settled = old.head.status.is_settled();
        let first = SessionChange { head, was_settled, progress: None, spec: None, key: None };
        self.changes.sessions.entry(id).and_modify(|change| change.head = head).or_insert(first)
    }

    fn set_tree(&mut self, root: SessionId, new: TreeState) {
        let old = self.set.trees.insert(root, new);
        let first = TreeChange { old, new };
        self.changes.trees.entry(root).and_modify(|change| change.new = new).or_insert(first);
    }
}
