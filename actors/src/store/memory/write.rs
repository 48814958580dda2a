//! Writes to the in-memory store: load a working set, apply the rules, and store the changes.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Weak};

use super::tables::{Client, Session, Tables};
use crate::SessionId;
use crate::store::rules::{
    self, BatchKeys, Changes, NewEntry, NewMail, Owner, SessionChange, SessionState, TreeChange, TreeState,
    WorkingSet,
};
use crate::store::{Entry, Write, WriteResult};

impl Tables {
    pub(super) fn write(&mut self, writes: &[Write], client: &Arc<Client>) -> Vec<WriteResult> {
        let mut all_results = Vec::new();
        for segment in rules::segments(writes) {
            let set = self.working_set(&BatchKeys::of(segment), client);
            let (results, changes) = rules::apply(set, segment);
            self.store(changes, client);
            all_results.extend(results);
        }
        all_results
    }

    fn working_set(&self, keys: &BatchKeys<'_>, client: &Arc<Client>) -> WorkingSet {
        let mut set = WorkingSet::default();
        let mut pending: Vec<_> = keys.sessions.union(&keys.claims).copied().collect();
        while let Some(id) = pending.pop() {
            let Some(Session { spec, head, .. }) = self.sessions.get(&id) else { continue };
            let Some(tree) = self.trees.get(&spec.tree) else { continue };
            let session = SessionState { tree: spec.tree, parent: spec.parent, head: *head };
            if keys.needs_parent(id, &session) {
                pending.extend(spec.parent);
            }
            set.sessions.insert(id, session);
            let owner = tree.owner_seen_by(client);
            let tree =
                TreeState { owner, fence: tree.fence, seq: tree.seq, is_unfinished: tree.is_unfinished };
            set.trees.insert(spec.tree, tree);
        }
        for (id, _) in &keys.inboxes {
            if let Some(session) = self.sessions.get(id) {
                set.unread.insert(*id, session.inbox.iter().map(|(id, (kind, _))| (*id, *kind)).collect());
            }
        }
        set.keys.extend(keys.keys.iter().filter_map(|&key| Some((key.into(), *self.keys.get(key)?))));
        set.notes
            .extend(keys.notes.iter().filter_map(|&name| Some((name.into(), self.notes.get(name)?.clone()))));
        set.spent
            .extend(keys.accounts.iter().filter_map(|name| Some((name.clone(), *self.accounts.get(name)?))));
        set.holds.extend(keys.held_accounts.iter().flat_map(|name| self.holds_in(name)));
        set
    }

    fn store(&mut self, changes: Changes<'_>, client: &Arc<Client>) {
        let Changes {
            created,
            sessions,
            trees,
            log,
            trimmed,
            mail,
            consumed,
            charges,
            holds,
            snapshots,
            notes,
            deleted,
        } = changes;
        for spec in created {
            self.keys.insert(spec.key.clone(), spec.id);
            self.trees.entry(spec.tree).or_default().members.push(spec.id);
            self.sessions.insert(spec.id, Session::new(spec.clone()));
        }
        for (id, change) in sessions {
            self.update_session(id, change);
        }
        for (root, TreeChange { new, .. }) in trees {
            let tree = self.trees.entry(root).or_default();
            tree.owner = if new.owner == Owner::This { Arc::downgrade(client) } else { Weak::new() };
            tree.fence = new.fence;
            tree.seq = new.seq;
            tree.is_unfinished = new.is_unfinished;
        }
        for entry in log {
            self.append(entry);
        }
        for (id, last) in trimmed {
            self.trim(id, last);
        }
        for mail in mail {
            self.deliver(mail);
        }
        for (id, mail) in consumed {
            if let Some(session) = self.sessions.get_mut(&id) {
                session.inbox.remove(&mail);
            }
        }
        for (name, charge) in charges {
            *self.accounts.entry(name).or_default() += charge;
        }
        for (id, hold) in holds {
            match hold {
                Some(hold) => self.holds.insert(id, hold.clone()),
                None => self.holds.remove(&id),
            };
        }
        for (id, snapshot) in snapshots {
            if let Some(session) = self.sessions.get_mut(&id) {
                session.snapshot = snapshot.map(|(seq, bytes)| (seq, bytes.to_vec()));
            }
        }
        for (name, body) in notes {
            match body {
                Some(body) => self.notes.insert(name.into(), body.into()),
                None => self.notes.remove(name),
            };
        }
        self.delete(deleted.into_iter().collect());
    }

    fn update_session(&mut self, id: SessionId, change: SessionChange<'_>) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.head = change.head;
        if let Some(key) = change.key {
            self.keys.remove(&session.spec.key);
            self.keys.insert(key.into(), id);
        }
        if let Some(spec) = change.spec {
            session.spec = spec.clone();
        }
        if let Some(progress) = change.progress {
            session.progress = progress.clone();
        }
    }

    fn append(&mut self, NewEntry { tree, seq, commit }: NewEntry<'_>) {
        let entry =
            Arc::new(Entry { session: commit.session, seq, at: commit.at, records: commit.records.clone() });
        if let Some(session) = self.sessions.get_mut(&commit.session) {
            session.log.push(Arc::clone(&entry));
        }
        self.trees.entry(tree).or_default().log.push(entry);
    }

    fn deliver(&mut self, mail: NewMail<'_>) {
        let post = mail.post.into_owned();
        if let Some(session) = self.sessions.get_mut(&post.to) {
            session.inbox.insert(mail.id, (post.kind, post.body));
        }
        if mail.is_for_other_owner
            && let Some(owner) = self.trees.get(&mail.tree).and_then(|tree| tree.owner.upgrade())
        {
            owner.mailed.lock().push((mail.tree, post.to));
        }
    }

    fn trim(&mut self, id: SessionId, last: u64) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.log.retain(|entry| entry.seq > last);
        if let Some(tree) = self.trees.get_mut(&session.spec.tree) {
            tree.log.retain(|entry| entry.session != id || entry.seq > last);
        }
    }

    /// Removes these sessions and their descendants, in one pass over each tree. Its members are listed parents first.
    fn delete(&mut self, mut ids: HashSet<SessionId>) {
        let roots: BTreeSet<_> = ids.iter().filter_map(|id| Some(self.sessions.get(id)?.spec.tree)).collect();
        for root in roots {
            let Some(tree) = self.trees.get_mut(&root) else { continue };
            for id in &tree.members {
                let parent = self.sessions.get(id).and_then(|session| session.spec.parent);
                if parent.is_some_and(|parent| ids.contains(&parent)) {
                    ids.insert(*id);
                }
            }
            tree.members.retain(|id| !ids.contains(id));
            tree.log.retain(|entry| !ids.contains(&entry.session));
        }
        for id in ids {
            if let Some(session) = self.sessions.remove(&id) {
                self.keys.remove(&session.spec.key);
            }
            self.accounts.remove(&id.to_string());
            self.holds.remove(&id);
            self.trees.remove(&id);
        }
    }
}
