//! The part of the store that one batch can touch, locked and read.
//!
//! Every writer locks in one order, so none deadlocks: names (of keys, notes and shared accounts), and then trees.

use std::collections::{BTreeSet, HashMap, HashSet};

use deadpool_postgres::ClientWrapper;
use tokio_postgres::Row;
use uuid::Uuid;

use super::changes::Changes;
use super::fault::Fault;
use super::read::read_note;
use super::values::{number, session, signed, spend, status, text, uuid};
use super::write::{Step, pipeline};
use crate::store::{Head, Post, Write};
use crate::{SessionId, Spend};

/// What a batch names.
#[derive(Default)]
pub(super) struct Reach {
    pub(super) takes_trees: bool,
    /// Names share 256 locks, since the server has room for only some thousands in all.
    locks: Vec<i32>,
    sessions: Vec<Uuid>,
    claims: Vec<Uuid>,
    /// Those that get mail of a limited kind.
    inboxes: Vec<Uuid>,
    keys: Vec<String>,
    notes: Vec<Vec<u8>>,
    accounts: Vec<String>,
}

impl Reach {
    pub(super) fn of(writes: &[Write]) -> Self {
        let (mut reach, mut names) = (Self::default(), BTreeSet::new());
        writes.iter().for_each(|write| reach.add(write, &mut names));
        let locks: BTreeSet<_> = names
            .iter()
            .map(|name| Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes()).as_bytes()[0])
            .collect();
        Self { locks: locks.into_iter().map(i32::from).collect(), ..reach }
    }

    fn add<'a>(&mut self, write: &'a Write, names: &mut BTreeSet<&'a str>) {
        match write {
            Write::Create(root, _) | Write::Enqueue(root, _) => {
                self.takes_trees |= matches!(write, Write::Create(..));
                self.keys.push(text(&root.key));
                // Nobody else can think of a key that ends with a new id.
                names.extend(Some(&*root.key).filter(|key| !key.ends_with(&root.id.to_string())));
            }
            Write::Claim(tree) => {
                self.takes_trees = true;
                self.claims.push(uuid(*tree));
                self.accounts.push(tree.to_string());
            }
            Write::Post(post) => self.add_post(post),
            Write::Commit(commit) => {
                self.sessions.extend(commit.deletes.iter().chain([&commit.session]).copied().map(uuid));
                commit.posts.iter().for_each(|post| self.add_post(post));
                // A subtree's account is under its tree's lock.
                names.extend(
                    commit
                        .accounts
                        .iter()
                        .map(String::as_str)
                        .filter(|name| name.parse::<SessionId>().is_err()),
                );
            }
            Write::Hold(hold) => {
                self.sessions.push(uuid(hold.session));
                self.accounts.push(text(&hold.account));
                names.insert(&hold.account);
            }
            Write::Delete(session) => self.sessions.push(uuid(*session)),
            Write::Rekey(spec) => self.sessions.push(uuid(spec.id)),
            Write::Note { name, .. } => _ = names.insert(name),
            Write::Swap(swap, other) => {
                self.notes.push(swap.name.clone().into());
                names.insert(&swap.name);
                other.iter().for_each(|other| self.add(other, names));
            }
        }
    }

    fn add_post(&mut self, post: &Post) {
        self.sessions.push(uuid(post.to));
        self.inboxes.extend(post.kind.is_limited().then(|| uuid(post.to)));
    }

    /// The locks come first, so each read after them sees what their last holder wrote. Each row says what it is.
    pub(super) fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        let Self { locks, sessions, claims, inboxes, keys, notes, accounts, .. } = self;
        let has_sessions = !sessions.is_empty() || !claims.is_empty();
        [
            (!locks.is_empty(), Step("SELECT 'lock', pg_advisory_xact_lock(hashtext(current_schema()), name) FROM unnest($1::int[]) AS name", vec![locks])),
            (
                !sessions.is_empty(),
                Step(
                    "SELECT 'tree', * FROM trees WHERE root = ANY (ARRAY(SELECT tree FROM sessions WHERE id = ANY ($1))) ORDER BY root FOR UPDATE",
                    vec![sessions],
                ),
            ),
            // A tree that is locked is being claimed or written by another, so there is nothing to wait for.
            (!claims.is_empty(), Step("SELECT 'tree', * FROM trees WHERE root = ANY ($1) FOR UPDATE SKIP LOCKED", vec![claims])),
            (has_sessions || self.takes_trees, Step("SELECT 'node', name FROM live_nodes", Vec::new())),
            (
                has_sessions,
                Step(
                    "WITH RECURSIVE heads AS (
                         SELECT id, tree, parent, key, status, seq, last_mail, last_command, closed FROM sessions WHERE id = ANY ($1::uuid[] || $2::uuid[])
                         UNION SELECT up.id, up.tree, up.parent, up.key, up.status, up.seq, up.last_mail, up.last_command, up.closed
                         FROM heads JOIN sessions AS up ON up.id = heads.parent
                     ) SELECT 'session', * FROM heads",
                    vec![sessions, claims],
                ),
            ),
            (!inboxes.is_empty(), Step("SELECT 'unread', session, kind, count(*) FROM mail WHERE session = ANY ($1) GROUP BY session, kind", vec![inboxes])),
            (!keys.is_empty(), Step("SELECT 'key', key FROM sessions WHERE key = ANY ($1)", vec![keys])),
            (!notes.is_empty(), Step("SELECT 'note', * FROM notes WHERE name = ANY ($1)", vec![notes])),
            (
                !accounts.is_empty(),
                Step(
                    "SELECT 'account', name, NULL AS session, tokens, cost, agents FROM accounts WHERE name = ANY ($1)
                     UNION ALL SELECT 'hold', account, session, tokens, cost, 0 FROM live_holds WHERE account = ANY ($1)",
                    vec![accounts],
                ),
            ),
        ]
        .into_iter()
        .filter_map(|(is_needed, step)| is_needed.then_some(step))
    }
}

#[derive(Default)]
pub(super) struct View {
    /// This store's name, if its lease holds on the database's clock too.
    pub(super) owner: Option<Uuid>,
    pub(super) live_nodes: HashSet<Uuid>,
    /// Only those that are locked.
    pub(super) trees: HashMap<SessionId, Tree>,
    pub(super) sessions: HashMap<SessionId, Session>,
    pub(super) unread: HashMap<(SessionId, String), usize>,
    pub(super) keys: HashSet<String>,
    pub(super) notes: HashMap<String, String>,
    /// With this batch's charges.
    pub(super) spent: HashMap<String, Spend>,
    pub(super) holds: HashMap<SessionId, (String, Spend)>,
    pub(super) changes: Changes,
    /// The tops of subtrees, which only the database knows whole.
    pub(super) doomed: Vec<Uuid>,
}

#[derive(Default)]
pub(super) struct Tree {
    pub(super) owner: Option<Uuid>,
    pub(super) fence: u64,
    pub(super) seq: u64,
    pub(super) is_unfinished: bool,
    pub(super) queue: String,
    pub(super) has_changed: bool,
}

pub(super) struct Session {
    pub(super) tree: SessionId,
    pub(super) parent: Option<SessionId>,
    pub(super) key: String,
    pub(super) head: Head,
    /// Where they are new.
    pub(super) progress: Option<String>,
    pub(super) spec: Option<String>,
    pub(super) has_changed: bool,
}

impl View {
    pub(super) fn read(found: Vec<Vec<Row>>, name: Option<Uuid>) -> Result<Self, Fault> {
        let mut view = Self::default();
        found.iter().flatten().try_for_each(|row| view.take_in(row))?;
        Ok(Self { owner: name.filter(|name| view.live_nodes.contains(name)), ..view })
    }

    fn take_in(&mut self, row: &Row) -> Result<(), Fault> {
        match row.try_get(0)? {
            "node" => _ = self.live_nodes.insert(row.try_get("name")?),
            "tree" => {
                let (owner, fence, seq) = (row.try_get("owner")?, number(row, "fence")?, number(row, "seq")?);
                let (is_unfinished, queue) = (row.try_get("unfinished")?, row.try_get("queue")?);
                self.trees.insert(
                    session(row, "root")?,
                    Tree { owner, fence, seq, is_unfinished, queue, has_changed: false },
                );
            }
            "session" => {
                let head = Head {
                    status: status(row)?,
                    seq: number(row, "seq")?,
                    last_mail: number(row, "last_mail")?,
                    last_command: number(row, "last_command")?,
                    closed: row.try_get("closed")?,
                };
                let parent =
                    row.try_get::<_, Option<Uuid>>("parent")?.map(|id| SessionId::from_u128(id.as_u128()));
                let (tree, key) = (session(row, "tree")?, row.try_get("key")?);
                self.sessions.insert(
                    session(row, "id")?,
                    Session { tree, parent, key, head, progress: None, spec: None, has_changed: false },
                );
            }
            "unread" => {
                let count = number(row, "count")?.try_into().unwrap_or(usize::MAX);
                self.unread.insert((session(row, "session")?, row.try_get("kind")?), count);
            }
            "key" => _ = self.keys.insert(row.try_get("key")?),
            "note" => self.notes.extend([read_note(row)?]),
            "account" => _ = self.spent.insert(row.try_get("name")?, spend(row)?),
            "hold" => _ = self.holds.insert(session(row, "session")?, (row.try_get("name")?, spend(row)?)),
            _ => {}
        }
        Ok(())
    }

    /// All that has changed since this was last called.
    pub(super) fn take_changes(&mut self) -> Changes {
        let mut changes = std::mem::take(&mut self.changes);
        for (id, it) in self.sessions.iter_mut().filter(|(_, it)| it.has_changed) {
            let Head { status, seq, last_mail, last_command, closed } = it.head;
            let numbers = [seq, last_mail, last_command].map(signed);
            let (progress, spec, key) = (it.progress.take(), it.spec.take(), it.key.clone());
            changes.heads.extend([(
                uuid(*id),
                status.to_string(),
                status.is_settled(),
                numbers[0],
                numbers[1],
                numbers[2],
                closed,
                progress,
                spec,
                key,
            )]);
            it.has_changed = false;
        }
        for (root, it) in self.trees.iter_mut().filter(|(_, it)| it.has_changed) {
            changes.trees.extend([(
                uuid(*root),
                it.owner,
                signed(it.fence),
                signed(it.seq),
                it.is_unfinished,
                it.queue.clone(),
            )]);
            it.has_changed = false;
        }
        changes.seal()
    }

    /// This takes a round trip of its own, as does a key that is freed, so that the writes after it find things as they then are.
    pub(super) async fn carry_out_deletions(&mut self, client: &ClientWrapper) -> Result<(), Fault> {
        if self.doomed.is_empty() && !self.changes.frees_key {
            return Ok(());
        }
        let sql = "WITH RECURSIVE below (member) AS (
                       SELECT unnest($1::uuid[]) UNION SELECT id FROM sessions JOIN below ON parent = member
                   ), gone (ids) AS (SELECT array_agg(member) FROM below),
                   a AS (DELETE FROM log USING gone WHERE session = ANY (ids)),
                   b AS (DELETE FROM mail USING gone WHERE session = ANY (ids)),
                   c AS (DELETE FROM snapshots USING gone WHERE session = ANY (ids)),
                   d AS (DELETE FROM holds USING gone WHERE session = ANY (ids)),
                   e AS (DELETE FROM accounts USING gone WHERE name = ANY (ids::text[])),
                   f AS (DELETE FROM trees WHERE root = ANY ($1))
                   DELETE FROM sessions USING gone WHERE id = ANY (ids) RETURNING id, key";
        let (changes, doomed) = (self.take_changes(), std::mem::take(&mut self.doomed));
        let answers = pipeline(client, changes.steps().chain([Step(sql, vec![&doomed])]).collect()).await?;
        for row in answers.last().into_iter().flatten() {
            let id = session(row, "id")?;
            self.sessions.remove(&id);
            self.trees.remove(&id);
            self.holds.remove(&id);
            self.keys.remove(row.try_get::<_, &str>("key")?);
        }
        Ok(())
    }
}
