//! The one suite that every store passes, and what is each one's own.

mod damage;
mod postgres;
mod sqlite;

use std::sync::Arc;

use broodline::limits::MAX_UNREAD;
use broodline::store::{
    Account, Ack, Batch, Claimable, Commit, Hold, Letter, Listing, MailKind, NoteSwap, Ownership, Post,
    Posted, Query, Refusal, Scope, Store, Write,
};
use broodline::{Budget, Money, Progress, SessionId, Spec, Spend, Status, Timestamp};
use serde_json::json;

use crate::support::rig::Opener;
use crate::support::until;

macro_rules! for_every_store {
    ($($test:ident),* $(,)?) => {
        for_every_store!(@ in_memory: $($test),*);
        for_every_store!(@ on_disk: $($test),*);
        mod on_postgres {
            $(#[tokio::test]
            async fn $test() {
                let Some(open) = crate::support::postgres::opener() else { return };
                super::$test(open()).await;
            })*
        }
    };
    (@ $store:ident: $($test:ident),*) => {
        mod $store {
            $(#[tokio::test]
            async fn $test() {
                super::$test(crate::support::rig::$store()).await;
            })*
        }
    };
}

for_every_store!(
    a_commit_stores_its_records_children_and_mail_together,
    a_refused_write_changes_nothing_and_spares_the_rest_of_its_batch,
    a_batch_that_is_sent_again_is_applied_once,
    no_commit_passes_a_command_and_none_that_settles_passes_any_mail,
    mail_is_refused_once_it_could_never_be_heard_or_the_inbox_is_full,
    a_tree_has_one_live_owner_and_the_fence_shuts_out_the_last,
    a_settled_tree_is_released_and_mail_makes_an_idle_one_unfinished,
    an_owner_hears_of_mail_that_others_post,
    an_enqueued_root_waits_unowned_for_whoever_claims_it_first,
    a_snapshot_stands_for_the_log_before_it_until_the_session_ends,
    each_query_gives_its_rows_in_order_of_creation,
    a_root_is_created_with_its_mail_and_a_note_keeps_its_last_value,
    a_note_is_swapped_only_from_what_it_was_and_notes_are_listed_by_prefix,
    mail_that_wakes_a_settled_child_is_stored_only_with_a_notice_to_each_ancestor,
    a_hold_fits_its_budget_and_lasts_until_its_commit_or_its_owners_death,
    only_an_ended_session_is_deleted_or_rekeyed_and_its_descendants_go_with_it,
);

fn id(number: u8) -> SessionId {
    format!("{number:02x}000000-0000-4000-8000-000000000000").parse().unwrap()
}

fn spec(number: u8, tree: u8, parent: Option<u8>) -> Spec {
    let spec = json!({
        "id": id(number), "key": format!("key-{number}"), "tree": id(tree), "parent": parent.map(id), "depth": 0,
        "ordinal": 0, "label": format!("label-{}", number % 2), "task": "it's a \"task\" \u{0} é", "agent": "a",
        "lineage": [], "model": "m", "settings": {}, "stays_open": false, "created_at": 5,
    });
    serde_json::from_value(spec).unwrap()
}

fn create(number: u8) -> Write {
    Write::Create(Box::new(spec(number, number, None)), Vec::new())
}

fn post(to: u8, kind: MailKind) -> Post {
    Post { to: id(to), kind, body: format!("\"{kind}\"") }
}

/// Two records, under the first fence.
fn commit(session: u8, after: u64, change: impl FnOnce(&mut Commit)) -> Write {
    let mut commit = Commit {
        session: id(session),
        fence: 1,
        after,
        seen: 0,
        at: Timestamp::from_millis(9),
        records: format!("[{session}, {after}]"),
        count: 2,
        consumed: Vec::new(),
        posts: Vec::new(),
        children: Vec::new(),
        status: Status::Running,
        progress: Progress::default(),
        charge: Spend::default(),
        accounts: Vec::new(),
        releases_hold: false,
        deletes: Vec::new(),
        closes: false,
        spec: None,
        snapshot: None,
    };
    change(&mut commit);
    Write::Commit(Box::new(commit))
}

async fn write<const N: usize>(store: &dyn Store, writes: [Write; N]) -> [Result<Ack, Refusal>; N] {
    store.write(Arc::new(Batch::new(writes.into()))).await.unwrap().try_into().unwrap()
}

async fn refusals<const N: usize>(store: &dyn Store, writes: [Write; N]) -> [Option<Refusal>; N] {
    write(store, writes).await.map(Result::err)
}

async fn accept<const N: usize>(store: &dyn Store, writes: [Write; N]) {
    assert_eq!(refusals(store, writes).await, [None; N]);
}

async fn ids(store: &dyn Store, query: Query) -> Vec<SessionId> {
    store.rows(query).await.unwrap().into_iter().map(|row| row.spec.id).collect()
}

async fn a_commit_stores_its_records_children_and_mail_together(open: Opener) {
    let mut progress = Progress::default();
    progress.usage.input_tokens = 40;
    let mut changed = spec(1, 1, None);
    changed.model = "another".into();
    let step = commit(1, 0, |commit| {
        (commit.children, commit.posts) =
            (vec![spec(2, 1, Some(1))], vec![post(2, MailKind::Message), post(9, MailKind::Kill)]);
        (commit.progress, commit.spec, commit.consumed) = (progress.clone(), Some(changed.clone()), vec![1]);
        commit.charge = Spend::new(40, Money::default(), 1);
    });
    let message = || Write::Post(post(1, MailKind::Message));
    let [.., parent, child] =
        write(&*open(), [create(1), message(), message(), step, commit(2, 0, |_| {})]).await;
    assert_eq!(
        parent,
        Ok(Ack::Committed { seq: 2, posted: vec![Some(Posted { id: 1, notified: vec![] }), None] })
    );
    assert_eq!(child, Ok(Ack::Committed { seq: 4, posted: vec![] }));

    let store = open();
    let stored = store.load(id(1)).await.unwrap().unwrap();
    assert_eq!(stored.row, broodline::Row::new(changed, Status::Running, progress, 2, false));
    assert_eq!((stored.inbox, stored.last_mail), (vec![Letter { id: 2, body: "\"message\"".into() }], 2));
    assert_eq!((stored.tail[0].records.as_str(), stored.tail[0].at.as_millis()), ("[1, 0]", 9));
    assert_eq!(
        (store.inbox(id(2), 0).await.unwrap().len(), store.inbox(id(2), 1).await.unwrap()),
        (1, vec![])
    );
    for (scope, after, limit, expected) in [
        (Scope::Tree(id(1)), 0, 9, [2, 4].as_slice()),
        (Scope::Tree(id(1)), 1, 1, &[2]),
        (Scope::Tree(id(1)), 2, 9, &[4]),
        (Scope::Session(id(2)), 0, usize::MAX, &[4]),
        (Scope::Session(id(9)), u64::MAX, 9, &[]),
    ] {
        assert_eq!(
            store.log(scope, after, limit).await.unwrap().iter().map(|entry| entry.seq).collect::<Vec<_>>(),
            expected
        );
    }
    let ownership = Ownership { fence: 2, seq: 4, spent: Spend::new(40, Money::default(), 1) };
    assert_eq!(write(&*store, [Write::Claim(id(1))]).await, [Ok(Ack::Owned(ownership))]);
    assert_eq!(store.load(id(9)).await.unwrap(), None);
}

async fn a_refused_write_changes_nothing_and_spares_the_rest_of_its_batch(open: Opener) {
    let store = open();
    let stale = commit(1, 7, |commit| commit.children = vec![spec(2, 1, Some(1))]);
    let writes =
        [create(1), create(1), stale, commit(9, 0, |_| {}), Write::Claim(id(9)), commit(1, 0, |_| {})];
    let expected = [
        None,
        Some(Refusal::KeyTaken),
        Some(Refusal::Conflict),
        Some(Refusal::Unknown),
        Some(Refusal::Unknown),
        None,
    ];
    assert_eq!(refusals(&*store, writes).await, expected);
    let rows = store.rows(Query::All).await.unwrap();
    assert_eq!((rows.len(), rows[0].seq), (1, 2));
}

async fn a_batch_that_is_sent_again_is_applied_once(open: Opener) {
    let store = open();
    let batch =
        Arc::new(Batch::new(vec![create(1), Write::Post(post(1, MailKind::Message)), commit(1, 0, |_| {})]));
    let first = store.write(Arc::clone(&batch)).await.unwrap();
    assert_eq!(store.write(batch).await.unwrap(), first);
    let stored = store.load(id(1)).await.unwrap().unwrap();
    assert_eq!((stored.inbox.len(), stored.tail.len()), (1, 1));
}

async fn no_commit_passes_a_command_and_none_that_settles_passes_any_mail(open: Opener) {
    let store = open();
    accept(&*store, [create(1), Write::Post(post(1, MailKind::Message)), commit(1, 0, |_| {})]).await;
    let blind = [
        commit(1, 2, |commit| commit.status = Status::Ended),
        commit(1, 2, |commit| commit.status = Status::Idle),
        commit(1, 2, |commit| commit.closes = true),
    ];
    assert_eq!(refusals(&*store, blind).await, [Some(Refusal::Unread); 3]);
    let writes = [
        Write::Post(post(1, MailKind::Steer)),
        commit(1, 2, |commit| commit.seen = 1),
        commit(1, 2, |commit| commit.seen = 2),
    ];
    assert_eq!(refusals(&*store, writes).await, [None, Some(Refusal::Unread), None]);
}

async fn mail_is_refused_once_it_could_never_be_heard_or_the_inbox_is_full(open: Opener) {
    let store = open();
    let every_kind = |to| {
        [MailKind::Message, MailKind::Steer, MailKind::Announcement, MailKind::Kill]
            .map(|kind| Write::Post(post(to, kind)))
    };
    let late = Some(Refusal::TooLate);
    accept(&*store, [create(1), create(2), create(3)]).await;
    accept(
        &*store,
        [commit(2, 0, |commit| commit.closes = true), commit(3, 0, |commit| commit.status = Status::Ended)],
    )
    .await;
    store
        .write(Arc::new(Batch::new(vec![Write::Post(post(1, MailKind::Message)); MAX_UNREAD])))
        .await
        .unwrap();
    assert_eq!(refusals(&*store, every_kind(1)).await, [Some(Refusal::InboxFull), None, None, None]);
    assert_eq!(refusals(&*store, every_kind(1)).await, [late, late, None, late]);
    assert_eq!(refusals(&*store, every_kind(2)).await, [late, late, None, late]);
    assert_eq!(refusals(&*store, every_kind(3)).await, [late; 4]);
}

async fn a_tree_has_one_live_owner_and_the_fence_shuts_out_the_last(open: Opener) {
    let (first, second) = (open(), open());
    let fence = async |store: &dyn Store| match write(store, [Write::Claim(id(1))]).await {
        [Ok(Ack::Owned(ownership))] => Ok(ownership.fence),
        [other] => Err(other.unwrap_err()),
    };
    accept(&*first, [create(1)]).await;
    assert_eq!([fence(&*first).await, fence(&*second).await], [Ok(1), Err(Refusal::OwnedElsewhere)]);
    assert_eq!(refusals(&*second, [commit(1, 0, |_| {})]).await, [Some(Refusal::Fenced)]);
    assert_eq!(ids(&*second, Query::Orphans).await, []);

    first.release().await.unwrap();
    assert_eq!((ids(&*second, Query::Orphans).await, fence(&*second).await), (vec![id(1)], Ok(2)));
    drop(second);
    assert_eq!((ids(&*first, Query::Orphans).await, fence(&*first).await), (vec![id(1)], Ok(3)));
    let writes = [commit(1, 0, |_| {}), commit(1, 0, |commit| commit.fence = 3)];
    assert_eq!(refusals(&*first, writes).await, [Some(Refusal::Fenced), None]);
}

async fn a_settled_tree_is_released_and_mail_makes_an_idle_one_unfinished(open: Opener) {
    let (first, second) = (open(), open());
    accept(&*first, [create(1), commit(1, 0, |commit| commit.status = Status::Idle)]).await;
    assert_eq!(refusals(&*second, [Write::Claim(id(1))]).await, [Some(Refusal::TooLate)]);
    assert_eq!(ids(&*second, Query::Orphans).await, []);
    accept(&*second, [Write::Post(post(1, MailKind::Message))]).await;
    assert_eq!(second.rows(Query::Orphans).await.unwrap()[0].status, Status::Queued);
    accept(&*second, [Write::Claim(id(1))]).await;
}

async fn an_owner_hears_of_mail_that_others_post(open: Opener) {
    let (owner, other) = (open(), open());
    accept(&*owner, [create(1), commit(1, 0, |commit| commit.children = vec![spec(2, 1, Some(1))])]).await;
    for _ in 0..2 {
        accept(&*other, [Write::Post(post(2, MailKind::Message))]).await;
        let mailed =
            until("the news", async || Some(owner.mailed().await.unwrap()).filter(|news| !news.is_empty()))
                .await;
        assert_eq!((mailed, other.mailed().await.unwrap()), (vec![(id(1), id(2))], vec![]));
        assert_eq!(owner.mailed().await.unwrap(), []);
    }
}

async fn an_enqueued_root_waits_unowned_for_whoever_claims_it_first(open: Opener) {
    let (first, second) = (open(), open());
    let enqueue =
        |number| Write::Enqueue(Box::new(spec(number, number, None)), vec![post(number, MailKind::Message)]);
    let written = write(&*first, [enqueue(1), enqueue(2), enqueue(3), enqueue(1)]).await;
    assert_eq!(written, [Ok(Ack::Done), Ok(Ack::Done), Ok(Ack::Done), Err(Refusal::KeyTaken)]);
    assert_eq!(refusals(&*first, [commit(1, 0, |_| {})]).await, [Some(Refusal::Fenced)]);
    let claimable = async |only: Option<u8>, except: u8| {
        let mut wish = Claimable::default();
        (wish.limit, wish.only, wish.except) = (9, only.map(|only| vec![id(only)]), vec![id(except)]);
        second.claimable(&wish).await.unwrap().into_iter().map(|row| row.spec.id).collect::<Vec<_>>()
    };
    assert_eq!((claimable(None, 2).await, claimable(Some(3), 2).await), (vec![id(1), id(3)], vec![id(3)]));

    accept(&*second, [Write::Claim(id(1)), commit(1, 0, |_| {})]).await;
    assert_eq!(refusals(&*first, [Write::Claim(id(1))]).await, [Some(Refusal::OwnedElsewhere)]);
    assert_eq!(claimable(None, 9).await, [id(2), id(3)]);
    assert_eq!(first.last_seqs(&[id(2), id(9), id(1)]).await, Ok(vec![Some(0), None, Some(2)]));
    second.release().await.unwrap();
    assert_eq!(claimable(None, 9).await, [id(1), id(2), id(3)]);
}

async fn a_snapshot_stands_for_the_log_before_it_until_the_session_ends(open: Opener) {
    let store = open();
    let loaded = async || {
        let stored = store.load(id(1)).await.unwrap().unwrap();
        (stored.snapshot, stored.tail.iter().map(|entry| entry.seq).collect::<Vec<_>>())
    };
    accept(
        &*store,
        [create(1), commit(1, 0, |_| {}), commit(1, 2, |commit| commit.snapshot = Some(vec![0, 255]))],
    )
    .await;
    accept(&*store, [commit(1, 4, |_| {})]).await;
    assert_eq!(loaded().await, (Some(vec![0, 255]), vec![4, 6]));
    accept(&*store, [commit(1, 6, |commit| commit.status = Status::Ended)]).await;
    assert_eq!(loaded().await, (None, vec![2, 4, 6, 8]));
}

async fn each_query_gives_its_rows_in_order_of_creation(open: Opener) {
    let store = open();
    let writes = [
        create(0x1f),
        create(7),
        commit(0x1f, 0, |commit| {
            commit.children = vec![spec(0x14, 0x1f, Some(0x1f)), spec(2, 0x1f, Some(0x1f))]
        }),
        commit(0x14, 0, |commit| (commit.children, commit.closes) = (vec![spec(3, 0x1f, Some(0x14))], true)),
        commit(2, 0, |commit| (commit.status, commit.closes) = (Status::Ended, true)),
    ];
    accept(&*store, writes).await;
    let page = |of, before: Option<u8>, limit| Query::Page { of, before: before.map(id), limit };
    let cases: [(Query, &[u8]); 18] = [
        (page(Listing::Roots, None, usize::MAX), &[7, 0x1f]),
        (page(Listing::Roots, None, 1), &[7]),
        (page(Listing::Roots, Some(7), 5), &[0x1f]),
        (page(Listing::Roots, Some(0x99), 5), &[]),
        (page(Listing::Unfinished, None, 5), &[7, 0x1f]),
        (page(Listing::Elsewhere, None, 5), &[]),
        (page(Listing::Children(id(0x1f)), None, 5), &[2, 0x14]),
        (page(Listing::Children(id(0x1f)), Some(2), 5), &[0x14]),
        (Query::All, &[0x1f, 7, 0x14, 2, 3]),
        (Query::Id(id(2)), &[2]),
        (Query::Key("key-7".into()), &[7]),
        (Query::Label("label-0".into()), &[0x14, 2]),
        (Query::IdPrefix("1".into()), &[0x1f, 0x14]),
        (Query::IdPrefix("%".into()), &[]),
        (Query::Children(id(0x1f)), &[0x14, 2]),
        (Query::Descendants(id(0x1f)), &[0x14, 2, 3]),
        (Query::Descendants(id(0x14)), &[3]),
        (Query::Unsettled(id(0x1f)), &[0x1f, 0x14, 3]),
    ];
    let ending = store.rows(Query::All).await.unwrap().into_iter().filter(|row| row.is_ending);
    assert_eq!(ending.map(|row| row.spec.id).collect::<Vec<_>>(), [id(0x14)]);
    for (query, expected) in cases {
        assert_eq!(
            ids(&*store, query.clone()).await,
            expected.iter().copied().map(id).collect::<Vec<_>>(),
            "{query:?}"
        );
    }
    accept(&*store, [commit(7, 0, |commit| commit.status = Status::Idle)]).await;
    assert_eq!(ids(&*store, page(Listing::Unfinished, None, 5)).await, [id(0x1f)]);
    assert_eq!(ids(&*open(), page(Listing::Elsewhere, None, 5)).await, [id(0x1f)]);
}

async fn a_root_is_created_with_its_mail_and_a_note_keeps_its_last_value(open: Opener) {
    let note = |body: &str| Write::Note { name: "name".into(), body: body.into() };
    let root = Write::Create(Box::new(spec(1, 1, None)), vec![post(1, MailKind::Attachments)]);
    accept(&*open(), [root, note("1"), note("2")]).await;
    let store = open();
    assert_eq!(store.inbox(id(1), 0).await.unwrap().len(), 1);
    assert_eq!((store.note("name").await, store.note("other").await), (Ok(Some("2".into())), Ok(None)));
}

async fn a_note_is_swapped_only_from_what_it_was_and_notes_are_listed_by_prefix(open: Opener) {
    let note = |name: &str, old: Option<&str>, new: Option<&str>| {
        NoteSwap::new(name, old.map(Into::into), new.map(Into::into))
    };
    let swap = |name, old, new| Write::Swap(note(name, old, new), None);
    let store = open();
    accept(&*store, ["a é", "a b", "a c", "a", "b"].map(|name| swap(name, None, Some("1")))).await;
    let writes = [
        swap("a b", None, Some("2")),
        swap("a b", Some("1"), Some("3")),
        swap("a b", Some("1"), None),
        swap("a c", Some("1"), None),
    ];
    assert_eq!(
        write(&*store, writes).await,
        [Err(Refusal::Conflict), Ok(Ack::Done), Err(Refusal::Conflict), Ok(Ack::Done)]
    );
    assert_eq!(store.notes("a ").await.unwrap(), [("a b".into(), "3".into()), ("a é".into(), "1".into())]);

    let with_root = |number, old, new| {
        Write::Swap(
            note("b", Some(old), Some(new)),
            Some(Box::new(Write::Create(Box::new(spec(number, number, None)), vec![]))),
        )
    };
    let results =
        write(&*store, [with_root(1, "1", "2"), with_root(2, "1", "3"), with_root(1, "2", "4")]).await;
    assert!(matches!(results[..], [Ok(Ack::Owned(_)), Err(Refusal::Conflict), Err(Refusal::KeyTaken)]));
    assert_eq!(
        (store.note("b").await, store.rows(Query::All).await.unwrap().len()),
        (Ok(Some("2".into())), 1)
    );
}

/// 1 has the child 2, which has the child 3. The last two have ended.
fn three_levels() -> [Write; 4] {
    [
        create(1),
        commit(1, 0, |commit| commit.children = vec![spec(2, 1, Some(1))]),
        commit(2, 0, |commit| (commit.children, commit.status) = (vec![spec(3, 1, Some(2))], Status::Ended)),
        commit(3, 0, |commit| commit.status = Status::Ended),
    ]
}

async fn mail_that_wakes_a_settled_child_is_stored_only_with_a_notice_to_each_ancestor(open: Opener) {
    let (store, retry) = (open(), |to| Write::Post(post(to, MailKind::Retry)));
    accept(&*store, three_levels()).await;
    let writes = [retry(1), commit(1, 2, |commit| commit.closes = true), retry(3)];
    assert_eq!(refusals(&*store, writes).await, [Some(Refusal::Unfinished), None, Some(Refusal::TooLate)]);
    assert_eq!(ids(&*store, Query::Unsettled(id(1))).await, [id(1)]);

    let [_, posted] = write(&*store, [commit(1, 8, |commit| commit.status = Status::Ended), retry(3)]).await;
    assert_eq!(posted, Ok(Ack::Posted(Posted { id: 1, notified: vec![id(1), id(2)] })));
    assert_eq!(
        (ids(&*store, Query::Unsettled(id(1))).await.len(), ids(&*store, Query::Orphans).await),
        (3, vec![id(1)])
    );
    assert!(store.inbox(id(2), 0).await.unwrap()[0].body.contains(&id(3).to_string()));
}

async fn a_hold_fits_its_budget_and_lasts_until_its_commit_or_its_owners_death(open: Opener) {
    let tokens = |count| Spend::new(count, Money::default(), 0);
    let hold = |session, count| {
        Write::Hold(Hold {
            account: "batch".into(),
            session: id(session),
            fence: 1,
            amount: tokens(count),
            budget: Budget::default().max_tokens(100),
        })
    };
    let (first, second) = (open(), open());
    accept(&*first, [create(1), hold(1, 70), hold(1, 60)]).await;
    assert_eq!(
        refusals(&*second, [create(2), hold(2, 41), hold(2, 40), hold(1, 1)]).await,
        [None, Some(Refusal::OverBudget), None, Some(Refusal::Fenced)]
    );
    let charged = commit(1, 0, |commit| {
        (commit.charge, commit.accounts, commit.releases_hold) = (tokens(25), vec!["batch".into()], true)
    });
    accept(&*first, [charged]).await;
    assert_eq!(first.account("batch").await, Ok(Account { spent: tokens(25), held: tokens(40) }));
    drop(second);
    assert_eq!(first.account("batch").await, Ok(Account { spent: tokens(25), held: tokens(0) }));
}

async fn only_an_ended_session_is_deleted_or_rekeyed_and_its_descendants_go_with_it(open: Opener) {
    let (store, mut renamed) = (open(), Box::new(spec(1, 1, None)));
    renamed.key = "free".into();
    accept(&*store, three_levels()).await;
    let writes =
        [Write::Delete(id(1)), Write::Rekey(renamed.clone()), Write::Delete(id(2)), Write::Delete(id(3))];
    assert_eq!(
        refusals(&*store, writes).await,
        [Some(Refusal::Unfinished), Some(Refusal::Unfinished), None, Some(Refusal::Unknown)]
    );
    assert_eq!(store.log(Scope::Tree(id(1)), 0, 9).await.unwrap().len(), 1);

    accept(&*store, [commit(1, 2, |commit| commit.status = Status::Ended), Write::Rekey(renamed), create(4)])
        .await;
    assert_eq!(
        (ids(&*store, Query::Key("free".into())).await, ids(&*store, Query::Key("key-1".into())).await),
        (vec![id(1)], vec![])
    );
    accept(&*store, [Write::Delete(id(1))]).await;
    assert_eq!(
        (ids(&*store, Query::Roots).await, ids(&*store, Query::All).await),
        (vec![id(4)], vec![id(4)])
    );
}
