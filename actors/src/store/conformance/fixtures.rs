//! Small builders of writes, for the suite and for a store's own tests. Sessions are named by a number.

use std::sync::Arc;

use serde_json::json;

use crate::store::{Batch, Commit, Hold, MailKind, Post, Query, Refusal, Store, Write, WriteResult};
use crate::{Budget, Money, SessionId, Spec, Spend, Status, Timestamp};

/// The id of the session with this number.
pub fn id(number: u8) -> SessionId {
    format!("{number:02x}000000-0000-4000-8000-000000000000").parse().unwrap()
}

/// A spec with the key `key-NUMBER`, and a task that is awkward to quote.
pub fn spec(number: u8, tree: u8, parent: Option<u8>) -> Spec {
    let spec = json!({
        "id": id(number), "key": format!("key-{number}"), "tree": id(tree), "parent": parent.map(id), "depth": 0,
        "ordinal": 0, "label": format!("label-{}", number % 2), "task": "it's a \"task\" \u{0} é", "agent": "a",
        "lineage": [], "model": "m", "settings": {}, "stays_open": false, "created_at": 5,
    });
    serde_json::from_value(spec).unwrap()
}

/// Creates a root with no mail.
pub fn create(number: u8) -> Write {
    Write::Create(Box::new(spec(number, number, None)), Vec::new())
}

/// Mail whose body is the name of its kind.
pub fn post(to: u8, kind: MailKind) -> Post {
    Post { to: id(to), kind, body: format!("\"{kind}\"") }
}

/// Commits two records under the first fence, with any other fields set by `change`.
pub fn commit(session: u8, after: u64, change: impl FnOnce(&mut Commit)) -> Write {
    let mut commit = Commit {
        session: id(session),
        fence: 1,
        after,
        seen: 0,
        at: Timestamp::from_millis(9),
        records: format!("[{session}, {after}]"),
        count: 2,
        status: Status::Running,
        ..Commit::default()
    };
    change(&mut commit);
    Write::Commit(Box::new(commit))
}

/// Commits a change of status.
pub fn set_status(session: u8, after: u64, status: Status) -> Write {
    commit(session, after, |commit| commit.status = status)
}

/// Posts [mail](post) from outside a commit.
pub fn mail(to: u8, kind: MailKind) -> Write {
    Write::Post(post(to, kind))
}

/// An amount of tokens.
pub fn tokens(count: u64) -> Spend {
    Spend::new(count, Money::default(), 0)
}

/// Reserves tokens under the first fence, in an account whose budget is 100.
pub fn hold(session: u8, account: &str, count: u64) -> Write {
    let budget = Budget::default().max_tokens(100);
    Write::Hold(Hold {
        account: account.into(),
        session: id(session),
        fence: 1,
        amount: tokens(count),
        budget,
    })
}

/// Sends the writes as one batch.
pub async fn write<const N: usize>(store: &dyn Store, writes: [Write; N]) -> [WriteResult; N] {
    store.write(Arc::new(Batch::new(writes.into()))).await.unwrap().try_into().unwrap()
}

/// Sends the writes as one batch, and returns the refusal of each.
pub async fn refusals<const N: usize>(store: &dyn Store, writes: [Write; N]) -> [Option<Refusal>; N] {
    write(store, writes).await.map(Result::err)
}

/// Sends the writes as one batch, and asserts that none is refused.
pub async fn accept<const N: usize>(store: &dyn Store, writes: [Write; N]) {
    assert_eq!(refusals(store, writes).await, [None; N]);
}

/// Returns the ids of the rows that match.
pub async fn ids(store: &dyn Store, query: Query) -> Vec<SessionId> {
    store.rows(query).await.unwrap().into_iter().map(|row| row.spec.id).collect()
}
