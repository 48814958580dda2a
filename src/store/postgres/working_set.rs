//! Locks and reads the working set of a write transaction.
//!
//! Every writer locks in one order, so none deadlocks: first names (of keys, notes and shared accounts), and then
//! trees.

use std::collections::{BTreeSet, HashMap};

use tokio_postgres::Row;
use uuid::Uuid;

use super::error::Error;
use super::statement::{Bulk, Statement};
use super::values::{mail_kind, note, number, parent, session, spend, status, text, uuid};
use crate::SessionId;
use crate::store::Head;
use crate::store::rules::{BatchKeys, HoldState, Owner, SessionState, TreeState, WorkingSet};

const LOCK_NAMES: &str =
    "SELECT 'lock', pg_advisory_xact_lock(hashtext(current_schema()), name) FROM unnest($1::int[]) AS name";
const LOCK_TREES: &str =
    "SELECT 'tree', * FROM trees WHERE root = ANY (ARRAY(SELECT tree FROM sessions WHERE id = ANY ($1)))
    ORDER BY root FOR UPDATE";
/// A tree that is locked is being claimed or written by another node, so a claim has nothing to wait for.
const LOCK_CLAIMED_TREES: &str = "SELECT 'tree', * FROM trees WHERE root = ANY ($1) FOR UPDATE SKIP LOCKED";
const LIVE_NODES: &str = "SELECT 'node', name FROM live_nodes";
const SESSIONS_WITH_ANCESTORS: &str = "WITH RECURSIVE heads AS (
        SELECT id, tree, parent, status, seq, last_mail, last_command, closed FROM sessions WHERE id = ANY ($1)
        UNION SELECT up.id, up.tree, up.parent, up.status, up.seq, up.last_mail, up.last_command, up.closed
        FROM heads JOIN sessions AS up ON up.id = heads.parent
    ) SELECT 'session', * FROM heads";
const UNREAD: &str =
    "SELECT 'unread', session, id, kind FROM mail WHERE session = ANY ($1) AND kind = ANY ($2)";
const KEYS: &str = "SELECT 'key', key, id FROM sessions WHERE key = ANY ($1)";
const NOTES: &str = "SELECT 'note', * FROM notes WHERE name = ANY ($1)";
const ACCOUNTS: &str = "SELECT 'account', * FROM accounts WHERE name = ANY ($1)";
const HOLDS: &str = "SELECT 'hold', holds.*, 0::int8 AS agents, tree, EXISTS (SELECT FROM live_nodes WHERE name = owner) AS is_live
    FROM holds JOIN sessions ON id = session JOIN trees ON root = tree WHERE account = ANY ($1)";

/// A working set, and the stored owner of each of its trees.
pub(super) struct Loaded {
    pub(super) set: WorkingSet,
    pub(super) owners: HashMap<SessionId, Uuid>,
}

/// Returns the statements that lock these names and trees.
pub(super) fn lock(keys: &BatchKeys<'_>) -> Vec<Statement<'static>> {
    // Names share 256 locks, since the server has room for only some thousands in all.
    let lock_of = |name: &&str| i32::from(Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes()).as_bytes()[0]);
    let locks: BTreeSet<i32> = keys.shared_names.iter().map(lock_of).collect();
    let names = Bulk::new(LOCK_NAMES, locks).column(|lock| *lock).build();
    names.into_iter().chain(lock_trees(keys)).collect()
}

/// Returns the statements that lock and read the trees.
pub(super) fn lock_trees(keys: &BatchKeys<'_>) -> Vec<Statement<'static>> {
    let statements = [
        Bulk::new(LOCK_TREES, &keys.sessions).column(|id| uuid(**id)).build(),
        Bulk::new(LOCK_CLAIMED_TREES, &keys.claims).column(|id| uuid(**id)).build(),
    ];
    statements.into_iter().flatten().collect()
}

/// Returns the statements that read all but the trees. They must follow the locks, to see what the last holder wrote.
pub(super) fn select(keys: &BatchKeys<'_>) -> Vec<Statement<'static>> {
    let needs_nodes = keys.takes_trees || !keys.sessions.is_empty();
    let statements = [
        needs_nodes.then(|| Statement::new(LIVE_NODES)),
        Bulk::new(SESSIONS_WITH_ANCESTORS, keys.sessions.union(&keys.claims)).column(|id| uuid(**id)).build(),
        Bulk::new(UNREAD, &keys.inboxes)
            .column(|(id, _)| uuid(*id))
            .column(|(_, kind)| kind.to_string())
            .build(),
        Bulk::new(KEYS, &keys.keys).column(|key| text(key)).build(),
        Bulk::new(NOTES, &keys.notes).column(|name| name.as_bytes().to_vec()).build(),
        // Holds are read first: should a charge replace one meanwhile, it is counted twice rather than not at all.
        Bulk::new(HOLDS, &keys.held_accounts).column(|name| text(name)).build(),
        Bulk::new(ACCOUNTS, &keys.accounts).column(|name| text(name)).build(),
    ];
    statements.into_iter().flatten().collect()
}

/// Parses the answers to the statements above, whose first column says what each row is. `node` is this store's name.
pub(super) fn parse(answers: &[Vec<Row>], keys: &BatchKeys<'_>, node: Option<Uuid>) -> Result<Loaded, Error> {
    let mut set = WorkingSet::default();
    let mut owners = HashMap::new();
    let mut live_nodes: Vec<Uuid> = Vec::new();
    for row in answers.iter().flatten() {
        match row.try_get(0)? {
            "node" => live_nodes.push(row.try_get("name")?),
            "tree" => {
                let root = session(row, "root")?;
                set.trees.insert(root, unowned_tree(row)?);
                if let Some(owner) = row.try_get::<_, Option<Uuid>>("owner")? {
                    owners.insert(root, owner);
                }
            }
            "session" => {
                set.sessions.insert(session(row, "id")?, session_state(row)?);
            }
            "unread" => {
                let mail = (number(row, "id")?, mail_kind(row)?);
                set.unread.entry(session(row, "session")?).or_default().push(mail);
            }
            "key" => {
                let key = as_requested(row.try_get("key")?, keys.keys.iter().copied());
                set.keys.insert(key, session(row, "id")?);
            }
            "note" => set.notes.extend([note(row)?]),
            "account" => {
                let name = as_requested(row.try_get("name")?, keys.accounts.iter().map(String::as_str));
                set.spent.insert(name, spend(row)?);
            }
            "hold" => {
                let hold = HoldState {
                    account: as_requested(row.try_get("account")?, keys.held_accounts.iter().copied()),
                    amount: spend(row)?,
                    tree: session(row, "tree")?,
                    is_live: row.try_get("is_live")?,
                };
                set.holds.insert(session(row, "session")?, hold);
            }
            _ => {}
        }
    }
    // The lease must hold on the database's clock too.
    set.has_lapsed = !node.is_some_and(|node| live_nodes.contains(&node));
    for (root, tree) in &mut set.trees {
        if let Some(owner) = owners.get(root).filter(|owner| live_nodes.contains(owner)) {
            tree.owner = if Some(*owner) == node { Owner::This } else { Owner::Other };
        }
    }
    Ok(Loaded { set, owners })
}

fn unowned_tree(row: &Row) -> Result<TreeState, Error> {
    Ok(TreeState {
        owner: Owner::Nobody,
        fence: number(row, "fence")?,
        seq: number(row, "seq")?,
        is_unfinished: row.try_get("unfinished")?,
    })
}

fn session_state(row: &Row) -> Result<SessionState, Error> {
    let head = Head {
        status: status(row)?,
        seq: number(row, "seq")?,
        last_mail: number(row, "last_mail")?,
        last_command: number(row, "last_command")?,
        closed: row.try_get("closed")?,
    };
    Ok(SessionState { tree: session(row, "tree")?, parent: parent(row)?, head })
}

/// Undoes [`text`], so that the rules find a name as the write spelled it.
fn as_requested<'a>(stored: &'a str, mut requested: impl Iterator<Item = &'a str>) -> String {
    if !stored.contains(char::REPLACEMENT_CHARACTER) {
        return stored.into();
    }
    requested.find(|name| text(name) == stored).unwrap_or(stored).into()
}
