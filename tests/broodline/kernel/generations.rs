//! Workers that continue as new, and so can run for ever.

use std::collections::BTreeSet;

use broodline::store::{Scope, Store};
use broodline::{BoxError, Budget, Context, Delivery, EventKind, FailureKind, Handle, Reply, WaitReason};

use crate::support::faulty_store::Faults;
use crate::support::rig::*;

/// For each signal it runs a step and a child under the same names, and adds the signal to its sum.
async fn actor(cx: Context, (): ()) -> Result<u64, BoxError> {
    let sum: u64 = cx.last_checkpoint()?.unwrap_or(0);
    let Some(number) = cx.receive::<Option<u64>>("add").await? else { return Ok(sum) };
    let number = cx.once("read", |_| async move { Ok(number) }).await?;
    let echo = cx.spawn("main", number.to_string()).key("echo").disposable().await?.output::<u64>().await?;
    cx.continue_as_new(&(sum + echo)).await?;
    Err("it went on in the old generation".into())
}

fn actors(open: Opener) -> Rig {
    let rig = Rig::timed(|turn| (0, Reply::text(name(turn)).with_usage(100, 10)));
    let mut rig = rig.tuned(|builder| builder.worker("actor", actor));
    rig.open = open;
    rig
}

async fn add(actor: &Handle, numbers: std::ops::Range<u64>) {
    for number in numbers {
        actor.signal("add", number).await.unwrap();
    }
    pass(60).await;
}

/// The bytes of the tree's log, rows, mail and snapshots.
async fn stored_bytes(store: &dyn Store, root: &Handle) -> usize {
    let log = store.log(Scope::Tree(root.id()), 0, usize::MAX).await.unwrap();
    let mut bytes = log.iter().map(|entry| entry.records.len()).sum();
    for row in root.descendants().await.unwrap().into_iter().chain([root.row().await.unwrap()]) {
        let stored = store.load(row.spec.id).await.unwrap().unwrap();
        bytes += format!("{row:?}{:?}", stored.inbox).len() + stored.snapshot.map_or(0, |bytes| bytes.len());
    }
    bytes
}

async fn storage_is_flat(open: Opener) {
    let rig = actors(open);
    let store = (rig.open)();
    let mut process = rig.start().await;
    process.spawn_worker("actor", ()).key("job").await.unwrap();
    let mut sizes = Vec::new();
    for batch in 0..6 {
        let root = process.session("job").await;
        add(&root, batch * 40..(batch + 1) * 40).await;
        sizes.push(stored_bytes(&*store, &root).await);
        assert!(process.resident_sessions() <= 1 && root.children().await.unwrap().len() < 40);
        // With no snapshot to go by, the next process has only what is left of the log.
        process.crash().await;
        process = rig.try_start(Faults { garbles_snapshots: true, ..Faults::default() }).await.unwrap();
    }
    // The size swings between one and two intervals of pruning.
    assert!(sizes.iter().all(|size| *size < 5 * sizes[0] / 2), "{sizes:?}");

    let root = process.session("job").await;
    let rows = [root.descendants().await.unwrap(), vec![root.row().await.unwrap()]].concat();
    let spent = store.account(&root.id().to_string()).await.unwrap().spent;
    assert_eq!((spent.tokens, spent.agents), (240 * 110, 240));
    assert_eq!(rows.iter().map(|row| row.progress.usage.total()).sum::<u64>(), spent.tokens);
    assert_eq!(rows.iter().map(|row| 1 + row.progress.pruned).sum::<u64>(), 241);
    root.signal("add", ()).await.unwrap();
    assert_eq!(root.output::<u64>().await, Ok((0..240).sum()));
}

#[tokio::test(start_paused = true)]
async fn an_endless_worker_passes_max_agents_with_flat_storage_in_memory() {
    storage_is_flat(in_memory()).await;
}

#[tokio::test(start_paused = true)]
async fn an_endless_worker_passes_max_agents_with_flat_storage_in_sqlite() {
    storage_is_flat(on_disk()).await;
}

#[cfg(feature = "cli")]
#[tokio::test(start_paused = true)]
async fn an_endless_worker_passes_max_agents_with_flat_storage_in_postgres() {
    let Some(open) = crate::support::postgres::opener() else { return };
    storage_is_flat(open()).await;
}

#[tokio::test(start_paused = true)]
async fn a_budget_counts_what_pruned_children_spent_once() {
    let rig = actors(in_memory());
    let process = rig.start().await;
    let root = process.spawn_worker("actor", ()).key("job").budget(Budget::default().max_tokens(20_000));
    add(&root.await.unwrap(), 0..100).await;
    process.crash().await;
    let root = rig.start().await.session("job").await;
    let spent_before = root.row().await.unwrap().progress.usage.total();
    assert!(spent_before > 5_000 && rig.model.turns().len() == 100, "{spent_before}");
    for number in 0..100 {
        let _ = root.signal("add", number).await;
    }
    assert_eq!(kind(&ended(&root).await), Some(FailureKind::Budget));
    assert!((150..=20_000 / 110).contains(&rig.model.turns().len()), "{}", rig.model.turns().len());
}

#[tokio::test(start_paused = true)]
async fn signal_keys_unread_signals_and_followers_outlast_pruning() {
    let rig = actors(in_memory());
    let process = rig.start().await;
    let root = process.spawn_worker("actor", ()).key("job").await.unwrap();
    let mut events = root.events(0).stored_only();
    let follower = tokio::spawn(async move {
        let mut continued = 0;
        while let Ok(Some(event)) = events.next().await {
            continued += usize::from(matches!(event.kind, EventKind::Continued { .. }));
        }
        continued
    });
    let first = root.signal("add", 1_000).key("once").await.unwrap();
    let unread = root.signal("other", 1).await.unwrap();
    for number in 0..60 {
        add(&root, number..number + 1).await;
    }
    assert_eq!(
        (first.delivery().await, unread.delivery().await),
        (Ok(Delivery::Pruned), Ok(Delivery::Stored))
    );
    process.crash().await;
    assert_eq!(follower.await.unwrap(), 61);

    let process = rig.try_start(Faults { garbles_snapshots: true, ..Faults::default() }).await.unwrap();
    let root = process.session("job").await;
    assert_eq!(root.signal("add", 1_000).key("once").await.unwrap().wait().await, Ok(Delivery::Repeat));
    root.signal("add", ()).await.unwrap();
    assert_eq!(root.output::<u64>().await, Ok(1_000 + (0..60).sum::<u64>()));
}

#[tokio::test(start_paused = true)]
async fn live_children_and_named_sessions_outlast_their_generation_and_idempotency_keys_do_not() {
    let rig = Rig::timed(|turn| {
        (if name(turn) == "slow" { 10_000 } else { 0 }, Reply::text(turn.replies().to_string()))
    });
    let rig = rig.tuned(|builder| {
        builder.worker("actor", async |cx: Context, (): ()| {
            let mut keys: BTreeSet<String> = cx.last_checkpoint()?.unwrap_or_default();
            if keys.is_empty() {
                cx.spawn("main", "slow").label("slow").await?;
            }
            let aide = cx.spawn("main", "aide").session("aide").await?;
            aide.wait().await?;
            aide.send("more").await?;
            let replies = aide.text().await?;
            keys.insert(cx.step("key", |key| async { Ok(key) }).await?);
            if keys.len() < 60 {
                cx.continue_as_new(&keys).await?;
            }
            Ok(replies)
        })
    });
    let process = rig.start().await;
    let root = process.spawn_worker("actor", ()).await.unwrap();
    pass(100).await;
    assert_eq!(
        root.row().await.unwrap().progress.waiting.map(|wait| wait.reason),
        Some(WaitReason::Children)
    );
    assert_eq!(answer(&root).await, r#""60""#);
    assert!(process.outcome("slow").await.is_complete());
    assert!(kinds(&root).await.iter().any(|kind| matches!(kind, EventKind::Pruned { .. })));
}
