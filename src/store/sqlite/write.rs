use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::accounts;
use super::fault::Fault;
use super::identity::OpenFiles;
use super::owners::Owners;
use super::read::{HAS_KEY, NOTE, parse_status, stored_number, text};
use super::schema::check_format;
use super::space;
use crate::store::{Account, Ack, Batch, Commit, Head, Hold, Ownership, Post, Posted, Refusal, Write};
use crate::{SessionId, Spec, Spend, Status};

type Verdict<T> = Result<Result<T, Refusal>, Fault>;

#[derive(Debug)]
pub(super) struct Writer {
    connection: Connection,
    owners: Arc<Owners>,
    files: Arc<OpenFiles>,
    last_batch: (u128, Vec<Result<Ack, Refusal>>),
}

impl Writer {
    pub(super) fn new(connection: Connection, owners: Arc<Owners>, files: Arc<OpenFiles>) -> Self {
        Self { connection, owners, files, last_batch: Default::default() }
    }

    pub(super) fn write(&mut self, batch: &Batch) -> Result<Vec<Result<Ack, Refusal>>, Fault> {
        if self.last_batch.0 != batch.id {
            // Before, so that nothing is written beside another's store; and after, so that nothing lost is acknowledged.
            self.files.check()?;
            let results = match self.commit(batch) {
                Err(fault) if fault.is_disk_full() && self.make_room_for(batch)? => self.commit(batch)?,
                committed => committed?,
            };
            self.files.check()?;
            self.last_batch = (batch.id, results);
        }
        Ok(self.last_batch.1.clone())
    }

    fn commit(&mut self, batch: &Batch) -> Result<Vec<Result<Ack, Refusal>>, Fault> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        check_format(&transaction)?;
        let tables = Tables { sql: &transaction, owners: &self.owners, grown: RefCell::default() };
        let results = batch.writes.iter().map(|write| tables.apply(write)).collect::<Result<_, _>>()?;
        tables.write_trees()?;
        transaction.commit()?;
        Ok(results)
    }

    /// Returns whether the batch deletes anything, and so is worth another try.
    fn make_room_for(&self, batch: &Batch) -> Result<bool, Fault> {
        let mut has_deletion = false;
        for write in &batch.writes {
            if let Write::Delete(session) = write {
                space::purge_logs(&self.connection, *session)?;
                has_deletion = true;
            }
        }
        Ok(has_deletion)
    }

    pub(super) fn shrink(&mut self) -> Result<(), Fault> {
        self.files.check()?;
        space::shrink(&self.connection)
    }

    pub(super) fn release(&mut self) -> Result<(), Fault> {
        self.owners.resign();
        // SQLite would leave the log behind. A store that was moved needs what is in it, and a file that took the store's
        // name would be damaged by it.
        if self.files.check().is_err() {
            space::empty_wal(&self.connection)?;
        }
        Ok(())
    }
}

/// Every check comes before the first change, so a refused write needs no savepoint.
struct Tables<'a> {
    sql: &'a Connection,
    owners: &'a Owners,
    /// Each tree's last number and new charges, which are written once for the batch.
    grown: RefCell<HashMap<i64, (u64, Spend)>>,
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
    fn apply(&self, write: &Write) -> Verdict<Ack> {
        match write {
            Write::Create(root, posts) => {
                self.create(root, posts)?.map_or_else(|taken| Ok(Err(taken)), |_| self.claim(root.id))
            }
            Write::Enqueue(root, posts) => self.create(root, posts),
            Write::Swap(swap, _) if self.note(&swap.name)? != swap.old => Ok(Err(Refusal::Conflict)),
            Write::Swap(swap, other) => {
                match other.as_ref().map_or(Ok(Ok(Ack::Done)), |other| self.apply(other))? {
                    Ok(ack) => self.set_note(&swap.name, swap.new.as_deref()).map(|()| Ok(ack)),
                    refused => Ok(refused),
                }
            }
            Write::Note { name, body } => self.set_note(name, Some(body)).map(|()| Ok(Ack::Done)),
            Write::Claim(tree) => self.claim(*tree),
            Write::Post(post) => Ok(self.post(post)?.map(Ack::Posted)),
            Write::Commit(commit) => self.commit(commit),
            Write::Hold(hold) => self.hold(hold),
            Write::Delete(session) => self.once_ended(*session, |no| self.delete(no)),
            Write::Rekey(spec) => self.once_ended(spec.id, |no| {
                let values = params![own_key(spec), serde_json::to_string(spec)?, no];
                self.run("UPDATE sessions SET key = ?, spec = ? WHERE no = ?", values)
            }),
        }
    }

    fn write_trees(&self) -> Result<(), Fault> {
        for (tree, (seq, charge)) in self.grown.take() {
            self.run("UPDATE trees SET seq = ? WHERE root = ?", params![seq, tree])?;
            if charge != Spend::default() {
                accounts::charge(
                    self.sql,
                    &self.id_of("SELECT id FROM sessions WHERE no = ?", tree)?,
                    charge,
                )?;
            }
        }
        Ok(())
    }

    fn once_ended(&self, session: SessionId, change: impl FnOnce(i64) -> Result<(), Fault>) -> Verdict<Ack> {
        Ok(match self.find(session)? {
            Some(found) if found.head.status == Status::Ended => Ok(change(found.no).map(|()| Ack::Done)?),
            Some(_) => Err(Refusal::Unfinished),
            None => Err(Refusal::Unknown),
        })
    }

    fn delete(&self, top: i64) -> Result<(), Fault> {
        self.write_trees()?;
        let mut doomed = vec![top];
        while let Some(no) = doomed.pop() {
            let mut children = self.sql.prepare_cached("SELECT no FROM sessions WHERE parent = ?")?;
            doomed.extend(children.query_map([no], |row| row.get(0))?.collect::<Result<Vec<i64>, _>>()?);
            self.run("DELETE FROM accounts WHERE name = (SELECT id FROM sessions WHERE no = ?)", [no])?;
            for table in ["log", "mail", "doorbells", "snapshots", "holds", "heads"] {
                self.run(&format!("DELETE FROM {table} WHERE session = ?"), [no])?;
            }
            self.run("DELETE FROM sessions WHERE no = ?", [no])?;
        }
        self.run("DELETE FROM trees WHERE root = ?", [top])
    }

    fn hold(&self, Hold { account, session, fence, amount, budget }: &Hold) -> Verdict<Ack> {
        let Some(found) = self.find(*session)? else { return Ok(Err(Refusal::Unknown)) };
        if !self.is_ours(&found) || found.fence != *fence {
            return Ok(Err(Refusal::Fenced));
        }
        let Account { spent, held } = accounts::read(self.sql, self.owners, account, found.no)?;
        if !budget.covers(spent + held + *amount) {
            return Ok(Err(Refusal::OverBudget));
        }
        let values = params![
            found.no,
            account,
            stored_number(amount.tokens),
            stored_number(amount.cost.as_billionths())
        ];
        self.run("REPLACE INTO holds VALUES (?, ?, ?, ?)", values).map(|()| Ok(Ack::Done))
    }

    fn id_of(&self, sql: &str, no: i64) -> Result<String, Fault> {
        Ok(self.sql.prepare_cached(sql)?.query_row([no], |row| row.get(0))?)
    }

    fn note(&self, name: &str) -> Result<Option<String>, Fault> {
        Ok(self.sql.prepare_cached(NOTE)?.query_row([name], |row| text(row, 0)).optional()?)
    }

    fn set_note(&self, name: &str, body: Option<&str>) -> Result<(), Fault> {
        match body {
            Some(body) => self.run("REPLACE INTO notes VALUES (?, ?)", [name, body]),
            None => self.run("DELETE FROM notes WHERE name = ?", [name]),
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
            status: parse_status(row, 1)?,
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
                own_key(spec),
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

    fn create(&self, root: &Spec, posts: &[Post]) -> Verdict<Ack> {
        let mut taken = self.sql.prepare_cached(&format!("SELECT 1 FROM sessions WHERE {HAS_KEY}"))?;
        if taken.query_row([&root.key], |_| Ok(())).optional()?.is_some() {
            return Ok(Err(Refusal::KeyTaken));
        }
        self.run("INSERT INTO trees (root) VALUES (?)", [self.insert(root, None)?])?;
        posts.iter().try_for_each(|post| self.post(post).map(drop))?;
        Ok(Ok(Ack::Done))
    }

    fn claim(&self, root: SessionId) -> Verdict<Ack> {
        self.write_trees()?;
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
        let spent = accounts::spent(self.sql, &root.to_string())?;
        Ok(Ok(Ack::Owned(Ownership { fence: found.fence, seq: found.tree_seq, spent })))
    }

    fn post(&self, post: &Post) -> Verdict<Posted> {
        let Some(mut found) = self.find(post.to)? else { return Ok(Err(Refusal::Unknown)) };
        let (kind, was_settled) = (post.kind.to_string(), found.head.status.is_settled());
        let unread = if post.kind.is_limited() {
            let mut count =
                self.sql.prepare_cached("SELECT count(*) FROM mail WHERE session = ? AND kind = ?")?;
            count.query_row(params![found.no, kind], |row| row.get(0))?
        } else {
            0
        };
        let mut posted = match found.head.accept(post.kind, unread) {
            Ok(id) => Posted { id, notified: Vec::new() },
            Err(refusal) => return Ok(Err(refusal)),
        };
        if was_settled && found.no == found.tree {
            self.run("UPDATE trees SET unfinished = 1 WHERE root = ?", [found.tree])?;
        } else if was_settled {
            let sql = "SELECT id FROM sessions WHERE no = (SELECT parent FROM sessions WHERE no = ?)";
            let parent = self.id_of(sql, found.no)?.parse()?;
            match self.post(&post.notice(parent))? {
                Ok(notice) => posted.notified = [notice.notified, vec![parent]].concat(),
                refused => return Ok(refused),
            }
        }
        if was_settled {
            self.run("UPDATE heads SET settled = 0 WHERE session = ?", [found.no])?;
        }
        let Head { status, last_mail, last_command, closed, .. } = found.head;
        self.run(
            "UPDATE heads SET status = ?, last_mail = ?, last_command = ?, closed = ? WHERE session = ?",
            params![status.to_string(), last_mail, last_command, closed, found.no],
        )?;
        self.run("INSERT INTO mail VALUES (?, ?, ?, ?)", params![found.no, posted.id, kind, post.body])?;
        if found.owner.is_some() && !self.is_ours(&found) {
            self.run("REPLACE INTO doorbells (session) VALUES (?)", [found.no])?;
        }
        Ok(Ok(posted))
    }

    fn commit(&self, commit: &Commit) -> Verdict<Ack> {
        let Some(mut found) = self.find(commit.session)? else { return Ok(Err(Refusal::Unknown)) };
        if !self.is_ours(&found) || found.fence != commit.fence {
            return Ok(Err(Refusal::Fenced));
        }
        let (no, tree, was_settled) = (found.no, found.tree, found.head.status.is_settled());
        let (last, charged) =
            self.grown.borrow().get(&tree).copied().unwrap_or((found.tree_seq, Spend::default()));
        let seq = last + commit.count;
        if let Err(refusal) = found.head.admit(commit, seq) {
            return Ok(Err(refusal));
        }
        let status = found.head.status;
        self.run(
            "UPDATE heads SET status = ?, seq = ?, closed = ?, progress = ? WHERE session = ?",
            params![status.to_string(), seq, found.head.closed, serde_json::to_string(&commit.progress)?, no],
        )?;
        self.run(
            "INSERT INTO log VALUES (?, ?, ?, ?, ?)",
            params![no, tree, seq, commit.at.as_millis(), commit.records],
        )?;
        self.grown.borrow_mut().insert(tree, (seq, charged + commit.charge));
        if status.is_settled() != was_settled {
            self.run("UPDATE heads SET settled = ? WHERE session = ?", params![!was_settled, no])?;
        }
        if no == tree && status.is_settled() {
            self.run("UPDATE trees SET owner = NULL, unfinished = 0 WHERE root = ?", [tree])?;
        }
        for account in &commit.accounts {
            accounts::charge(self.sql, account, commit.charge)?;
        }
        if commit.releases_hold {
            self.run("DELETE FROM holds WHERE session = ?", [no])?;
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
        for session in &commit.deletes {
            let _ = self.once_ended(*session, |no| self.delete(no))?;
        }
        Ok(Ok(Ack::Committed { seq, posted }))
    }
}

/// Most keys end with the id, and need no second index of random values.
fn own_key(spec: &Spec) -> Option<&str> {
    Some(spec.key.as_str()).filter(|key| !key.ends_with(&spec.id.to_string()))
}
