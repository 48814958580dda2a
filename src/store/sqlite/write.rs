use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::fault::Fault;
use super::owners::Owners;
use super::read::{parse_status, stored_number};
use crate::store::{Batch, Commit, Head, MailKind, Ownership, Post, Receipt, Refusal, Write};
use crate::{SessionId, Spec, Status};

type Verdict<T> = Result<Result<T, Refusal>, Fault>;

#[derive(Debug)]
pub(super) struct Writer {
    connection: Connection,
    owners: Arc<Owners>,
    last_batch: (u128, Vec<Result<Receipt, Refusal>>),
}

impl Writer {
    pub(super) fn new(connection: Connection, owners: Arc<Owners>) -> Self {
        Self { connection, owners, last_batch: Default::default() }
    }

    pub(super) fn write(&mut self, batch: &Batch) -> Result<Vec<Result<Receipt, Refusal>>, Fault> {
        if self.last_batch.0 != batch.id {
            let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let tables = Tables { sql: &transaction, owners: &self.owners };
            let results = batch.writes.iter().map(|write| tables.apply(write)).collect::<Result<_, _>>()?;
            transaction.commit()?;
            self.last_batch = (batch.id, results);
        }
        Ok(self.last_batch.1.clone())
    }

    pub(super) fn release(&mut self) -> Result<(), Fault> {
        self.owners.resign();
        Ok(())
    }
}

/// Every check comes before the first change, so a refused write needs no savepoint.
struct Tables<'a> {
    sql: &'a Connection,
    owners: &'a Owners,
}

/// A session's head, and its tree's.
struct Found {
    no: i64,
    head: Head,
    tree: i64,
    owner: Option<String>,
    fence: u64,
    tree_seq: u64,
}

impl Tables<'_> {
    fn apply(&self, write: &Write) -> Verdict<Receipt> {
        match write {
            Write::Create(root, posts) => self.create(root, posts),
            Write::Note { name, body } => {
                self.run("REPLACE INTO notes VALUES (?, ?)", [name, body]).map(|()| Ok(Receipt::Noted))
            }
            Write::Claim(tree) => self.claim(*tree),
            Write::Post(post) => Ok(self.post(post)?.map(Receipt::Posted)),
            Write::Commit(commit) => self.commit(commit),
        }
    }

    fn run(&self, sql: &str, values: impl rusqlite::Params) -> Result<(), Fault> {
        self.sql.prepare_cached(sql)?.execute(values)?;
        Ok(())
    }

    fn find(&self, session: SessionId) -> Result<Option<Found>, Fault> {
        let mut statement = self.sql.prepare_cached(
            "SELECT no, status, heads.seq, last_mail, last_command, closed, tree, owner, fence, trees.seq
             FROM sessions JOIN heads ON session = no JOIN trees ON root = tree WHERE id = ?",
        )?;
        let mut rows = statement.query([session.to_string()])?;
        let Some(row) = rows.next()? else { return Ok(None) };
        let head = Head {
            status: parse_status(row.get(1)?)?,
            seq: row.get(2)?,
            last_mail: row.get(3)?,
            last_command: row.get(4)?,
            closed: row.get(5)?,
        };
        Ok(Some(Found {
            no: row.get(0)?,
            head,
            tree: row.get(6)?,
            owner: row.get(7)?,
            fence: row.get(8)?,
            tree_seq: row.get(9)?,
        }))
    }

    fn is_ours(&self, found: &Found) -> bool {
        found.owner.is_some() && found.owner == self.owners.own_name()
    }

    fn insert(&self, spec: &Spec, parent: Option<&Found>) -> Result<i64, Fault> {
        self.run(
            "INSERT INTO sessions (id, key, parent, label, spec) VALUES (?, ?, ?, ?, ?)",
            params![
                spec.id.to_string(),
                spec.key,
                parent.map(|parent| parent.no),
                spec.label,
                serde_json::to_string(spec)?
            ],
        )?;
        let no = self.sql.last_insert_rowid();
        self.run(
            "INSERT INTO heads (session, tree) VALUES (?, ?)",
            [no, parent.map_or(no, |parent| parent.tree)],
        )?;
        Ok(no)
    }

    fn create(&self, root: &Spec, posts: &[Post]) -> Verdict<Receipt> {
        let mut taken = self.sql.prepare_cached("SELECT 1 FROM sessions WHERE key = ?")?;
        if taken.query_row([&root.key], |_| Ok(())).optional()?.is_some() {
            return Ok(Err(Refusal::KeyTaken));
        }
        self.run("INSERT INTO trees (root) VALUES (?)", [self.insert(root, None)?])?;
        posts.iter().try_for_each(|post| self.post(post).map(drop))?;
        self.claim(root.id)
    }

    fn claim(&self, root: SessionId) -> Verdict<Receipt> {
        let Some(mut found) = self.find(root)?.filter(|found| found.no == found.tree) else {
            return Ok(Err(Refusal::Unknown));
        };
        if found.head.status.is_settled() {
            return Ok(Err(Refusal::TooLate));
        }
        if !self.is_ours(&found) {
            if found.owner.as_ref().map_or(Ok(false), |owner| self.owners.is_alive(owner))? {
                return Ok(Err(Refusal::OwnedElsewhere));
            }
            found.fence += 1;
            let values = params![self.owners.enlist()?, found.fence, found.tree];
            self.run("UPDATE trees SET owner = ?, fence = ? WHERE root = ?", values)?;
        }
        // `total`, because `sum` fails on overflow.
        let sql = "SELECT CAST(total(tokens) AS INTEGER), count(*) - 1 FROM heads WHERE tree = ?";
        let (tokens, agents) = self.sql.prepare_cached(sql)?.query_row([found.tree], |row| row.try_into())?;
        Ok(Ok(Receipt::Owned(Ownership { fence: found.fence, seq: found.tree_seq, tokens, agents })))
    }

    fn post(&self, post: &Post) -> Verdict<u64> {
        let Some(mut found) = self.find(post.to)? else { return Ok(Err(Refusal::Unknown)) };
        let (kind, was_idle) = (post.kind.to_string(), found.head.status == Status::Idle);
        let unread = match post.kind {
            MailKind::Announcement => 0,
            _ => {
                let mut count =
                    self.sql.prepare_cached("SELECT count(*) FROM mail WHERE session = ? AND kind = ?")?;
                count.query_row(params![found.no, kind], |row| row.get(0))?
            }
        };
        let id = match found.head.accept(post.kind, unread) {
            Ok(id) => id,
            refused => return Ok(refused),
        };
        let Head { status, last_mail, last_command, closed, .. } = found.head;
        self.run(
            "UPDATE heads SET status = ?, last_mail = ?, last_command = ?, closed = ? WHERE session = ?",
            params![status.to_string(), last_mail, last_command, closed, found.no],
        )?;
        self.run("INSERT INTO mail VALUES (?, ?, ?, ?)", params![found.no, id, kind, post.body])?;
        if was_idle {
            self.run("UPDATE trees SET unfinished = 1 WHERE root = ?", [found.tree])?;
        }
        if found.owner.is_some() && !self.is_ours(&found) {
            self.run("REPLACE INTO doorbells (session) VALUES (?)", [found.no])?;
        }
        Ok(Ok(id))
    }

    fn commit(&self, commit: &Commit) -> Verdict<Receipt> {
        let Some(mut found) = self.find(commit.session)? else { return Ok(Err(Refusal::Unknown)) };
        if !self.is_ours(&found) || found.fence != commit.fence {
            return Ok(Err(Refusal::Fenced));
        }
        let (no, tree, seq) = (found.no, found.tree, found.tree_seq + commit.count);
        if let Err(refusal) = found.head.admit(commit, seq) {
            return Ok(Err(refusal));
        }
        let (status, tokens) = (found.head.status, stored_number(commit.progress.charged_tokens()));
        self.run(
            "UPDATE heads SET status = ?, seq = ?, closed = ?, tokens = ?, progress = ? WHERE session = ?",
            params![
                status.to_string(),
                seq,
                found.head.closed,
                tokens,
                serde_json::to_string(&commit.progress)?,
                no
            ],
        )?;
        self.run(
            "INSERT INTO log VALUES (?, ?, ?, ?, ?)",
            params![no, tree, seq, commit.at.as_millis(), commit.records],
        )?;
        self.run("UPDATE trees SET seq = ? WHERE root = ?", params![seq, tree])?;
        if no == tree && status.is_settled() {
            self.run("UPDATE trees SET owner = NULL, unfinished = 0 WHERE root = ?", [tree])?;
        }
        for id in &commit.consumed {
            self.run("DELETE FROM mail WHERE session = ? AND id = ?", params![no, id])?;
        }
        if let Some(spec) = &commit.spec {
            self.run("UPDATE sessions SET spec = ? WHERE no = ?", params![serde_json::to_string(spec)?, no])?;
        }
        if status == Status::Ended {
            self.run("DELETE FROM snapshots WHERE session = ?", [no])?;
        } else if let Some(snapshot) = &commit.snapshot {
            self.run("REPLACE INTO snapshots VALUES (?, ?, ?)", params![no, commit.after, snapshot])?;
        }
        for child in &commit.children {
            self.insert(child, Some(&found))?;
        }
        let posted =
            commit.posts.iter().map(|post| self.post(post).map(Result::ok)).collect::<Result<_, _>>()?;
        Ok(Ok(Receipt::Committed { seq, posted }))
    }
}
