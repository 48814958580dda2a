//! What a batch changes, as columns, so that each kind of change is one statement.

use std::collections::HashMap;

use uuid::Uuid;

use super::values::signed;
use super::write::Step;
use crate::Spend;

macro_rules! columns {
    ($($kind:ty),*) => { ($(Vec<$kind>,)*) };
}

/// A statement whose values are these columns, unless they are empty.
macro_rules! step {
    ($table:expr, [$($column:tt),*], $sql:literal) => {
        (!$table.0.is_empty()).then(|| Step($sql, vec![$(&$table.$column),*]))
    };
}

/// The columns are in the order of their statements below.
#[derive(Default)]
#[allow(clippy::type_complexity, reason = "each is a table")]
pub(super) struct Changes {
    pub(super) sessions: columns![Uuid, Uuid, Option<Uuid>, String, Option<String>, String],
    pub(super) heads:
        columns![Uuid, String, bool, i64, i64, i64, bool, Option<String>, Option<String>, String],
    pub(super) trees: columns![Uuid, Option<Uuid>, i64, i64, bool, String],
    pub(super) log: columns![Uuid, i64, Uuid, i64, String],
    pub(super) mail: columns![Uuid, i64, String, String, Option<Uuid>],
    pub(super) consumed: columns![Uuid, i64],
    pub(super) frees_key: bool,
    // Of these only the last change counts, and `None` removes the row.
    pub(super) charged: HashMap<String, Spend>,
    pub(super) held: HashMap<Uuid, Option<(String, Spend)>>,
    pub(super) snapshotted: HashMap<Uuid, Option<(i64, Vec<u8>)>>,
    pub(super) noted: HashMap<String, Option<String>>,
    charges: columns![String, i64, i64, i64],
    holds: columns![Uuid, Option<String>, i64, i64],
    snapshots: columns![Uuid, Option<i64>, Option<Vec<u8>>],
    notes: columns![Vec<u8>, Option<Vec<u8>>],
    notified: columns![Uuid],
}

impl Changes {
    /// Turns the maps into columns.
    pub(super) fn seal(mut self) -> Self {
        let amounts = |spend: Spend| (signed(spend.tokens), signed(spend.cost.as_billionths()));
        self.charges.extend(
            self.charged.drain().map(|(name, it)| (name, amounts(it).0, amounts(it).1, signed(it.agents))),
        );
        self.holds.extend(self.held.drain().map(|(session, hold)| {
            let (account, amount) = hold.unzip();
            let (tokens, cost) = amounts(amount.unwrap_or_default());
            (session, account, tokens, cost)
        }));
        self.snapshots.extend(
            self.snapshotted
                .drain()
                .map(|(session, it)| (session, it.as_ref().map(|it| it.0), it.map(|it| it.1))),
        );
        self.notes
            .extend(self.noted.drain().map(|(name, body)| (name.into_bytes(), body.map(String::into_bytes))));
        self.notified.0.extend(self.mail.4.iter().flatten());
        self
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = Step<'_>> {
        [
            step!(self.sessions, [0, 1, 2, 3, 4, 5], "INSERT INTO sessions (id, tree, parent, key, label, spec)
                SELECT * FROM unnest($1::uuid[], $2::uuid[], $3::uuid[], $4::text[], $5::text[], $6::text[])"),
            step!(self.heads, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9], "UPDATE sessions AS old
                SET status = new.status, settled = new.settled, seq = new.seq, last_mail = new.last_mail, last_command = new.last_command,
                    closed = new.closed, progress = coalesce(new.progress, old.progress), spec = coalesce(new.spec, old.spec), key = new.key
                FROM unnest($1::uuid[], $2::text[], $3::bool[], $4::int8[], $5::int8[], $6::int8[], $7::bool[], $8::text[], $9::text[], $10::text[])
                    AS new (id, status, settled, seq, last_mail, last_command, closed, progress, spec, key)
                WHERE old.id = new.id"),
            step!(self.trees, [0, 1, 2, 3, 4, 5], "INSERT INTO trees (root, owner, fence, seq, unfinished, queue, no)
                SELECT *, (SELECT no FROM sessions WHERE id = root)
                FROM unnest($1::uuid[], $2::uuid[], $3::int8[], $4::int8[], $5::bool[], $6::text[]) AS new (root, owner, fence, seq, unfinished, queue)
                ON CONFLICT (root) DO UPDATE SET owner = excluded.owner, fence = excluded.fence, seq = excluded.seq,
                    unfinished = excluded.unfinished, queue = excluded.queue"),
            step!(self.log, [0, 1, 2, 3, 4], "INSERT INTO log SELECT * FROM unnest($1::uuid[], $2::int8[], $3::uuid[], $4::int8[], $5::text[])"),
            step!(self.mail, [0, 1, 2, 3, 4], "INSERT INTO mail SELECT * FROM unnest($1::uuid[], $2::int8[], $3::text[], $4::text[], $5::uuid[])"),
            step!(self.consumed, [0, 1], "DELETE FROM mail USING unnest($1::uuid[], $2::int8[]) AS used (session, id)
                WHERE mail.session = used.session AND mail.id = used.id"),
            step!(self.charges, [0, 1, 2, 3], "INSERT INTO accounts AS old SELECT * FROM unnest($1::text[], $2::int8[], $3::int8[], $4::int8[])
                ON CONFLICT (name) DO UPDATE SET tokens = least(old.tokens::numeric + excluded.tokens, 9223372036854775807),
                    cost = least(old.cost::numeric + excluded.cost, 9223372036854775807), agents = old.agents + excluded.agents"),
            step!(self.holds, [0, 1, 2, 3], "WITH new (session, account, tokens, cost) AS (SELECT * FROM unnest($1::uuid[], $2::text[], $3::int8[], $4::int8[])),
                    removed AS (DELETE FROM holds USING new WHERE holds.session = new.session AND new.account IS NULL)
                INSERT INTO holds SELECT * FROM new WHERE account IS NOT NULL
                ON CONFLICT (session) DO UPDATE SET account = excluded.account, tokens = excluded.tokens, cost = excluded.cost"),
            step!(self.snapshots, [0, 1, 2], "WITH new (session, seq, bytes) AS (SELECT * FROM unnest($1::uuid[], $2::int8[], $3::bytea[])),
                    removed AS (DELETE FROM snapshots USING new WHERE snapshots.session = new.session AND new.seq IS NULL)
                INSERT INTO snapshots SELECT * FROM new WHERE seq IS NOT NULL
                ON CONFLICT (session) DO UPDATE SET seq = excluded.seq, bytes = excluded.bytes"),
            step!(self.notes, [0, 1], "WITH new (name, body) AS (SELECT * FROM unnest($1::bytea[], $2::bytea[])),
                    removed AS (DELETE FROM notes USING new WHERE notes.name = new.name AND new.body IS NULL)
                INSERT INTO notes SELECT * FROM new WHERE body IS NOT NULL ON CONFLICT (name) DO UPDATE SET body = excluded.body"),
            step!(self.notified, [0], "SELECT pg_notify(node::text, '') FROM unnest($1::uuid[]) AS node"),
        ]
        .into_iter()
        .flatten()
    }
}
