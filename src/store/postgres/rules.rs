//! What each write does to a batch's view. Every check comes before the first change, so a refused write leaves no trace.

use super::fault::Fault;
use super::values::{signed, text, uuid};
use super::view::{Session, Tree, View};
use crate::store::{Ack, Commit, Head, Hold, MailKind, Ownership, Post, Posted, Refusal, Write};
use crate::{SessionId, Spec, Spend, Status};

type Verdict = Result<Result<Ack, Refusal>, Fault>;

impl View {
    pub(super) fn apply(&mut self, write: &Write) -> Verdict {
        Ok(match write {
            Write::Create(root, _) | Write::Enqueue(root, _) if self.keys.contains(&text(&root.key)) => {
                Err(Refusal::KeyTaken)
            }
            Write::Create(root, posts) | Write::Enqueue(root, posts) => {
                self.insert(root)?;
                posts.iter().for_each(|post| drop(self.post(post)));
                if matches!(write, Write::Create(..)) && self.owner.is_some() {
                    self.claim(root.id)
                } else {
                    Ok(Ack::Done)
                }
            }
            Write::Claim(tree) => self.claim(*tree),
            Write::Post(post) => self.post(post).map(Ack::Posted),
            Write::Commit(commit) => self.commit(commit)?,
            Write::Hold(hold) => self.hold(hold),
            Write::Delete(session) => self.delete(*session),
            Write::Rekey(spec) => self.rekey(spec, serde_json::to_string(spec)?),
            Write::Note { name, body } => Ok(self.set_note(name, Some(body))),
            Write::Swap(swap, _) if self.notes.get(&swap.name) != swap.old.as_ref() => Err(Refusal::Conflict),
            Write::Swap(swap, other) => {
                let result = other.as_ref().map_or(Ok(Ok(Ack::Done)), |other| self.apply(other))?;
                result.inspect(|_| _ = self.set_note(&swap.name, swap.new.as_ref()))
            }
        })
    }

    /// A session whose tree is not locked was created after the locks were taken, and so after this batch.
    fn find(&mut self, id: SessionId) -> Result<(&mut Session, &mut Tree), Refusal> {
        let session = self.sessions.get_mut(&id).ok_or(Refusal::Unknown)?;
        let tree = self.trees.get_mut(&session.tree).ok_or(Refusal::Unknown)?;
        Ok((session, tree))
    }

    fn find_owned(&mut self, id: SessionId, fence: u64) -> Result<(&mut Session, &mut Tree), Refusal> {
        let owner = self.owner;
        let is_ours = |tree: &Tree| owner.is_some() && tree.owner == owner && tree.fence == fence;
        Some(self.find(id)?).filter(|(_, tree)| is_ours(tree)).ok_or(Refusal::Fenced)
    }

    fn ended(&mut self, id: SessionId) -> Result<&mut Session, Refusal> {
        Some(self.find(id)?.0)
            .filter(|session| session.head.status == Status::Ended)
            .ok_or(Refusal::Unfinished)
    }

    fn insert(&mut self, spec: &Spec) -> Result<(), Fault> {
        let (Spec { id, tree, parent, .. }, key) = (spec, text(&spec.key));
        let label = spec.label.as_deref().map(text);
        self.changes.sessions.extend([(
            uuid(*id),
            uuid(*tree),
            parent.map(uuid),
            key.clone(),
            label,
            serde_json::to_string(spec)?,
        )]);
        self.keys.insert(key.clone());
        let session = Session {
            tree: *tree,
            parent: *parent,
            key,
            head: Head::default(),
            progress: None,
            spec: None,
            has_changed: false,
        };
        self.sessions.insert(*id, session);
        if parent.is_none() {
            self.trees.insert(
                *id,
                Tree { is_unfinished: true, queue: text(spec.lane()), has_changed: true, ..Tree::default() },
            );
        }
        Ok(())
    }

    fn claim(&mut self, root: SessionId) -> Result<Ack, Refusal> {
        let session =
            self.sessions.get(&root).filter(|session| session.parent.is_none()).ok_or(Refusal::Unknown)?;
        if session.head.status.is_settled() {
            return Err(Refusal::TooLate);
        }
        let tree =
            self.trees.get_mut(&root).filter(|_| self.owner.is_some()).ok_or(Refusal::OwnedElsewhere)?;
        if tree.owner != self.owner {
            if tree.owner.is_some_and(|owner| self.live_nodes.contains(&owner)) {
                return Err(Refusal::OwnedElsewhere);
            }
            (tree.owner, tree.fence, tree.has_changed) = (self.owner, tree.fence + 1, true);
        }
        let spent = self.spent.get(&root.to_string()).copied().unwrap_or_default();
        Ok(Ack::Owned(Ownership { fence: tree.fence, seq: tree.seq, spent }))
    }

    fn post(&mut self, post: &Post) -> Result<Posted, Refusal> {
        let (inbox, own) = ((post.to, post.kind.to_string()), self.owner);
        let unread = self.unread.get(&inbox).copied().unwrap_or(0);
        let (&mut Session { mut head, parent, .. }, _) = self.find(post.to)?;
        let was_settled = head.status.is_settled();
        let mut posted = Posted { id: head.accept(post.kind, unread)?, notified: Vec::new() };
        if let Some(parent) = parent.filter(|_| was_settled) {
            posted.notified = [self.post(&post.notice(parent))?.notified, vec![parent]].concat();
        }
        let (session, tree) = self.find(post.to)?;
        (session.head, session.has_changed) = (head, true);
        if parent.is_none() && (was_settled || post.kind == MailKind::Kill) {
            (tree.is_unfinished, tree.has_changed) = (true, true);
            if post.kind == MailKind::Kill {
                tree.queue.clear();
            }
        }
        let for_node = tree.owner.filter(|owner| Some(*owner) != own);
        self.changes.mail.extend([(
            uuid(post.to),
            signed(posted.id),
            inbox.1.clone(),
            post.body.clone(),
            for_node,
        )]);
        self.unread.insert(inbox, unread + 1);
        Ok(posted)
    }

    fn commit(&mut self, commit: &Commit) -> Verdict {
        let (progress, spec) = (
            serde_json::to_string(&commit.progress)?,
            commit.spec.as_ref().map(serde_json::to_string).transpose()?,
        );
        let (root, seq) = match self.advance(commit, progress, spec) {
            Ok(advanced) => advanced,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let id = uuid(commit.session);
        self.changes.log.extend([(
            uuid(root),
            signed(seq),
            id,
            signed(commit.at.as_millis()),
            commit.records.clone(),
        )]);
        self.changes.consumed.extend(commit.consumed.iter().map(|mail| (id, signed(*mail))));
        if commit.charge != Spend::default() {
            for name in commit.accounts.iter().map(|name| text(name)).chain([root.to_string()]) {
                *self.spent.entry(name.clone()).or_default() += commit.charge;
                *self.changes.charged.entry(name).or_default() += commit.charge;
            }
        }
        if commit.releases_hold {
            self.holds.remove(&commit.session);
            self.changes.held.insert(id, None);
        }
        if commit.status == Status::Ended {
            self.changes.snapshotted.insert(id, None);
        } else if let Some(bytes) = &commit.snapshot {
            self.changes.snapshotted.insert(id, Some((signed(commit.after), bytes.clone())));
        }
        commit.children.iter().try_for_each(|child| self.insert(child))?;
        let posted = commit.posts.iter().map(|post| self.post(post).ok()).collect();
        commit.deletes.iter().for_each(|session| drop(self.delete(*session)));
        Ok(Ok(Ack::Committed { seq, posted }))
    }

    /// Gives its tree, and the number of its last record.
    fn advance(
        &mut self,
        commit: &Commit,
        progress: String,
        spec: Option<String>,
    ) -> Result<(SessionId, u64), Refusal> {
        let (session, tree) = self.find_owned(commit.session, commit.fence)?;
        session.head.admit(commit, tree.seq + commit.count)?;
        (session.progress, session.spec, session.has_changed) =
            (Some(progress), spec.or(session.spec.take()), true);
        (tree.seq, tree.has_changed) = (session.head.seq, true);
        if session.parent.is_none() && commit.status.is_settled() {
            (tree.owner, tree.is_unfinished) = (None, false);
        }
        Ok((session.tree, tree.seq))
    }

    fn hold(&mut self, Hold { account, session, fence, amount, budget }: &Hold) -> Result<Ack, Refusal> {
        self.find_owned(*session, *fence)?;
        let account = text(account);
        let others = self.holds.iter().filter(|(holder, (name, _))| *holder != session && *name == account);
        let taken = others
            .fold(self.spent.get(&account).copied().unwrap_or_default(), |sum, (_, (_, held))| sum + *held);
        if !budget.covers(taken + *amount) {
            return Err(Refusal::OverBudget);
        }
        self.holds.insert(*session, (account.clone(), *amount));
        self.changes.held.insert(uuid(*session), Some((account, *amount)));
        Ok(Ack::Done)
    }

    fn delete(&mut self, id: SessionId) -> Result<Ack, Refusal> {
        self.ended(id)?;
        self.doomed.push(uuid(id));
        Ok(Ack::Done)
    }

    fn rekey(&mut self, spec: &Spec, json: String) -> Result<Ack, Refusal> {
        let session = self.ended(spec.id)?;
        (session.spec, session.has_changed) = (Some(json), true);
        let old = std::mem::replace(&mut session.key, text(&spec.key));
        self.keys.remove(&old);
        self.keys.insert(text(&spec.key));
        self.changes.frees_key = true;
        Ok(Ack::Done)
    }

    fn set_note(&mut self, name: &str, body: Option<&String>) -> Ack {
        self.notes.remove(name);
        self.notes.extend(body.map(|body| (name.into(), body.clone())));
        self.changes.noted.insert(name.into(), body.cloned());
        Ack::Done
    }
}
