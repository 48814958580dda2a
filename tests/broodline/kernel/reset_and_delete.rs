//! Reset and delete.

use broodline::{EndReason, Error, Reply};

use crate::support::assert_contains;
use crate::support::rig::*;

fn three_levels() -> Rig {
    Rig::timed(|turn| match (name(turn), turn.replies()) {
        ("root", 0) => (0, spawn_and_join(["middle"])),
        ("middle", 0) => (0, spawn_and_join(["leaf"])),
        ("leaf", _) => (FOR_EVER, Reply::default()),
        _ => (0, Reply::text(turn.last())),
    })
}

async fn the_reason_for_a_reset_reaches_children_and_parents() {
    let rig = three_levels();
    let (process, root) = rig.begin().await;
    pass(1).await;
    let middle = process.session("middle").await;
    middle.reset().await.unwrap();
    assert_eq!(process.outcome("leaf").await.end_reason, EndReason::SessionReset);
    assert_contains(answer(&root).await, &["outcome: session-reset"]);
    assert_contains(middle.retry().await.unwrap_err(), &["was reset"]);
}

async fn a_reset_frees_a_name_for_a_fresh_session_and_keeps_the_old_log() {
    let rig = Rig::timed(|turn| (0, Reply::text(turn.messages.len().to_string())));
    let process = rig.start().await;
    let old = process.spawn("main", "first").session("chat").await.unwrap();
    answer(&old).await;
    old.reset().await.unwrap();
    let fresh = process.spawn("main", "second").session("chat").await.unwrap();
    assert_eq!((answer(&fresh).await.as_str(), ended(&old).await.end_reason), ("1", EndReason::SessionReset));
    assert!(fresh.id() != old.id() && !kinds(&old).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_delete_is_announced_and_then_leaves_nothing_of_the_subtree() {
    for open in [in_memory, on_disk] {
        let mut rig = three_levels();
        rig.open = open();
        let (process, root) = rig.begin().await;
        pass(1).await;
        process.session("middle").await.delete().await.unwrap();
        assert_contains(answer(&root).await, &["outcome: session-delete"]);
        assert!(matches!(process.find("leaf").await, Err(Error::UnknownTarget { .. })));

        let (_, live) = (root.delete().await.unwrap(), process.spawn("main", "root").await.unwrap());
        pass(1).await;
        let (deleted, outcome) = tokio::join!(live.delete(), ended(&live));
        assert_eq!((deleted, outcome.end_reason), (Ok(()), EndReason::SessionDelete));
        assert_eq!(process.sessions().await.unwrap(), []);
    }
}

on_both_runtimes!(
    the_reason_for_a_reset_reaches_children_and_parents,
    a_reset_frees_a_name_for_a_fresh_session_and_keeps_the_old_log,
);
