//! What a store must lock and read before it can apply some writes.

use std::collections::BTreeSet;

use super::working_set::SessionState;
use crate::store::write::{Commit, MailKind, Post, Write};
use crate::{SessionId, Spec};

/// The keys of everything that some writes depend on. Each field says where its rows go in the
/// [`WorkingSet`](super::WorkingSet).
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct BatchKeys<'a> {
    /// Sessions for `sessions`, with their trees for `trees`, and the ancestors that
    /// [`needs_parent`](Self::needs_parent) asks for.
    pub sessions: BTreeSet<SessionId>,
    /// Roots that are claimed, which are read like `sessions`. A store need not wait for a tree that another writer has
    /// locked: if it leaves the tree out, the claim is refused.
    pub claims: BTreeSet<SessionId>,
    /// Inboxes whose unconsumed mail of one kind goes in `unread`.
    pub inboxes: BTreeSet<(SessionId, MailKind)>,
    /// Session keys to look up, for `keys`.
    pub keys: BTreeSet<&'a str>,
    /// Names of notes, for `notes`.
    pub notes: BTreeSet<&'a str>,
    /// Names of accounts, for `spent`.
    pub accounts: BTreeSet<String>,
    /// Names of accounts whose holds go in `holds`.
    pub held_accounts: BTreeSet<&'a str>,
    /// The keys, notes and accounts that the writes use and that belong to no tree. A store with concurrent writers
    /// locks these names first, and then the trees.
    pub shared_names: BTreeSet<&'a str>,
    /// Whether a write may make this store the owner of a tree.
    pub takes_trees: bool,
    has_mail: bool,
    /// The sessions that a commit settles.
    settling: BTreeSet<SessionId>,
}

impl<'a> BatchKeys<'a> {
    /// Collects the keys of these writes.
    pub fn of(writes: &'a [Write]) -> Self {
        let mut keys = Self::default();
        for write in writes {
            keys.add(write);
        }
        keys
    }

    /// Whether the working set must also hold this session's parent, because mail may wake the session and so notify
    /// the parent. A store that always reads every ancestor need not ask.
    pub fn needs_parent(&self, id: SessionId, session: &SessionState) -> bool {
        self.has_mail && (session.head.status.is_settled() || self.settling.contains(&id))
    }

    fn add(&mut self, write: &'a Write) {
        match write {
            Write::Create(root, _) => {
                self.takes_trees = true;
                self.add_key(root);
            }
            Write::Enqueue(root, _) => self.add_key(root),
            Write::Claim(root) => {
                self.takes_trees = true;
                self.claims.insert(*root);
                self.accounts.insert(root.to_string());
            }
            Write::Post(post) => self.add_post(post),
            Write::Commit(commit) => self.add_commit(commit),
            Write::Hold(hold) => {
                self.sessions.insert(hold.session);
                self.accounts.insert(hold.account.clone());
                self.held_accounts.insert(&hold.account);
                self.shared_names.insert(&hold.account);
            }
            Write::Delete(session) => {
                self.sessions.insert(*session);
            }
            Write::Rekey(spec) => {
                self.sessions.insert(spec.id);
                self.add_key(spec);
            }
            Write::Note { name, .. } => {
                self.shared_names.insert(name);
            }
            Write::Swap(swap, inner) => {
                self.notes.insert(&swap.name);
                self.shared_names.insert(&swap.name);
                if let Some(inner) = inner {
                    self.add(inner);
                }
            }
        }
    }

    fn add_key(&mut self, spec: &'a Spec) {
        self.keys.insert(&spec.key);
        // No other writer competes for a key that ends with the session's own random id.
        if !spec.key.ends_with(&spec.id.to_string()) {
            self.shared_names.insert(&spec.key);
        }
    }

    fn add_post(&mut self, post: &Post) {
        self.sessions.insert(post.to);
        self.has_mail = true;
        if post.kind.is_limited() {
            self.inboxes.insert((post.to, post.kind));
        }
    }

    fn add_commit(&mut self, commit: &'a Commit) {
        self.sessions.insert(commit.session);
        self.sessions.extend(&commit.deletes);
        if commit.status.is_settled() {
            self.settling.insert(commit.session);
        }
        for post in &commit.posts {
            self.add_post(post);
        }
        // A subtree's account is named by a session id, and is covered by its tree's lock.
        let shared = commit.accounts.iter().filter(|name| name.parse::<SessionId>().is_err());
        self.shared_names.extend(shared.map(String::as_str));
    }
}
