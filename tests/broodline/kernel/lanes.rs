//! Concurrency limits, and which sessions stay in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use broodline::Reply;

use crate::support::rig::*;

async fn no_width_deadlocks_and_none_is_passed() {
    for width in [1, 2, 7] {
        let (at_once, max) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let counters = (Arc::clone(&at_once), Arc::clone(&max));
        let rig = Rig::new(move |turn| {
            let (at_once, max) = counters.clone();
            async move {
                max.fetch_max(at_once.fetch_add(1, Ordering::Relaxed) + 1, Ordering::Relaxed);
                pass(1).await;
                at_once.fetch_sub(1, Ordering::Relaxed);
                let is_parent = turn.replies() == 0 && turn.task().len() < "root...".len();
                Ok(if is_parent {
                    spawn_and_join(vec![format!("{}.", turn.task()); 3])
                } else {
                    Reply::text("done")
                })
            }
        });
        let rig = rig.limits(|limits| limits.max_spawn_depth(3));
        let rig = rig.tuned(move |builder| builder.lane("main", 1).lane("subagent", width));
        let (process, root) = rig.begin().await;
        answer(&root).await;
        assert_eq!((process.sessions().await.unwrap().len(), max.load(Ordering::Relaxed)), (40, width));
    }
}

async fn a_lane_takes_turns_between_trees_and_keeps_spawn_order_within_one() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn_and_join(["a1", "a2", "a3", "a4"])),
        ("later", 0) => (1, spawn_and_join(["b1", "b2"])),
        _ => (10, Reply::text("done")),
    });
    let rig = rig.tuned(|builder| builder.lane("subagent", 1));
    let (process, root) = rig.begin().await;
    process.spawn("main", "later").await.unwrap();
    answer(&root).await;
    let order: Vec<_> =
        rig.model.turns().iter().map(|turn| turn.task().to_owned()).filter(|task| task.len() == 2).collect();
    assert_eq!(order, ["a1", "a2", "b1", "a3", "b2", "a4"]);
}

#[tokio::test(start_paused = true)]
async fn memory_follows_the_width_of_the_lanes_and_commits_share_batches() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn_and_join(["middle"; 30])),
        ("middle", 0) => (1, spawn_and_join(["leaf"; 20])),
        _ => (1, Reply::text("done")),
    });
    let rig = rig
        .limits(|limits| limits.max_children(30).max_agents(1_000))
        .tuned(|builder| builder.resting_sessions(4));
    let (process, root) = rig.begin().await;
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    while !root.row().await.unwrap().status.is_settled() {
        assert!(process.resident_sessions() <= 8 + 1 + 4, "{} are in memory", process.resident_sessions());
        pass(1).await;
    }
    assert_eq!((process.sessions().await.unwrap().len(), process.resident_sessions()), (631, 0));
    let faults = process.faults.lock();
    assert!(faults.batches * 3 < faults.writes, "{} writes took {} batches", faults.writes, faults.batches);
}

on_both_runtimes!(
    no_width_deadlocks_and_none_is_passed,
    a_lane_takes_turns_between_trees_and_keeps_spawn_order_within_one,
);
