//! Deadlines.

use std::time::Duration;

use broodline::{EndReason, ErrorClass, FailureKind, ModelError, Reply, Status};
use serde_json::json;

use crate::support::rig::*;

fn spawn_within(name: &str, seconds: u64) -> Reply {
    Reply::call("sessions_spawn", json!({"task": name, "label": name, "runTimeoutSeconds": seconds}))
}

#[tokio::test(start_paused = true)]
async fn a_deadline_fires_in_a_hung_tool_and_frees_the_slot() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => {
            let mut reply = spawn_within("hung", 1);
            reply.calls.extend(spawn_and_join(["next"]).calls);
            (0, reply)
        }
        ("hung", _) => (0, Reply::call("change", probe("hang", FOR_EVER))),
        _ => (0, Reply::text("done")),
    });
    let rig = rig.tuned(|builder| builder.lane("subagent", 1));
    let (process, root) = rig.begin().await;
    pass(2).await;
    assert_eq!(process.status("root").await, Status::Ended);
    assert_eq!(
        announcements(&root).await.iter().map(kind).collect::<Vec<_>>(),
        [Some(FailureKind::Timeout), None]
    );
}

#[tokio::test(start_paused = true)]
async fn time_in_the_queue_before_the_first_slot_does_not_count() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn_and_join(["a", "b", "c"])),
        _ => (8, Reply::text("done")),
    });
    let rig = rig
        .limits(|limits| limits.run_timeout(Duration::from_secs(10)))
        .tuned(|builder| builder.lane("subagent", 1));
    let (_process, root) = rig.begin().await;
    answer(&root).await;
    assert_eq!(announcements(&root).await.iter().map(kind).collect::<Vec<_>>(), [None; 3]);
}

#[tokio::test(start_paused = true)]
async fn the_smaller_timeout_applies_and_zero_is_none() {
    for (asked, configured, expected) in
        [(5, 9, Some(5_000)), (9, 5, Some(5_000)), (0, 5, Some(5_000)), (5, 0, Some(5_000)), (0, 0, None)]
    {
        let rig = Rig::timed(move |turn| match (turn.task(), turn.replies()) {
            ("root", 0) => (0, spawn_within("child", asked)),
            _ => (0, Reply::text("done")),
        });
        let rig = rig.limits(|limits| limits.run_timeout(Duration::from_secs(configured)));
        let (_process, root) = rig.begin().await;
        answer(&root).await;
        assert_eq!(root.children().await.unwrap()[0].spec.timeout_ms, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_outlasts_a_steer_and_fires_for_a_session_out_of_memory() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn_within("child", 10).and_call("sessions_yield", "{}")),
        ("child", 0) => (0, spawn_and_join(["grandchild"])),
        ("grandchild", _) => (FOR_EVER, Reply::default()),
        _ => (0, Reply::text("done")),
    });
    let rig = rig.tuned(|builder| builder.resting_sessions(0));
    let (process, _) = rig.begin().await;
    pass(8).await;
    process.session("child").await.steer("hurry").await.unwrap();
    pass(1).await;
    assert_eq!(process.resident_sessions(), 1);
    pass(2).await;
    assert_eq!(process.status("root").await, Status::Ended);
    assert_eq!(kind(&process.outcome("child").await), Some(FailureKind::Timeout));
    assert_eq!(process.outcome("grandchild").await.end_reason, EndReason::Killed);
}

#[tokio::test(start_paused = true)]
async fn work_that_went_stale_during_an_outage_is_not_revived() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn_within("child", 2).and_call("sessions_yield", "{}")),
        ("root", _) => (0, Reply::text("done")),
        ("child", _) => (0, spawn(["grandchild"]).and_call("look", probe("slow", FOR_EVER))),
        _ => (FOR_EVER, Reply::default()),
    });
    let (process, _) = rig.begin().await;
    pass(1).await;
    process.crash().await;
    pass(5).await;
    rig.passive_supervisor()
        .await
        .find("child")
        .await
        .unwrap()
        .steer("the deadline outranks this")
        .await
        .unwrap();

    let root = rig.start().await.session("root").await;
    answer(&root).await;
    assert_eq!(announcements(&root).await.iter().map(kind).collect::<Vec<_>>(), [Some(FailureKind::Timeout)]);
    assert_eq!((rig.turns("child").len(), rig.turns("grandchild").len()), (1, 1));
    assert_eq!(rig.ledger(), ["start slow"]);
}

/// Each paused runtime starts at the real time, so to the second one the first one's clock was a day ahead.
#[test]
fn a_timeout_a_backoff_and_a_join_keep_their_length_when_the_clock_is_set_back() {
    let paused =
        || tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    let rig = Rig::new(|turn| async move {
        match (turn.task(), turn.replies()) {
            ("backoff", _) => {
                Err(ModelError::new(ErrorClass::Overloaded, "busy").retry_after(Duration::from_secs(30)))
            }
            ("join", 0) => Ok(spawn(["child"]).and_call("sessions_yield", json!({"timeoutSeconds": 30}))),
            _ => std::future::pending().await,
        }
    });
    paused().block_on(async {
        pass(86_400).await;
        let process = rig.start().await;
        process.spawn("main", "timeout").label("timeout").timeout(Duration::from_secs(30)).await.unwrap();
        process.spawn("main", "backoff").await.unwrap();
        process.spawn("main", "join").await.unwrap();
        pass(1).await;
        process.crash().await;
    });
    paused().block_on(async {
        // Once it is ahead of the real clock, a paused one moves only when it is told to.
        pass(3_600).await;
        let process = rig.start().await;
        let turns = || ["backoff", "join"].map(|task| rig.turns(task).len());
        pass(28).await;
        assert_eq!((process.status("timeout").await, turns()), (Status::Running, [1, 1]));
        pass(4).await;
        assert_eq!((process.status("timeout").await, turns()), (Status::Ended, [2, 2]));
    });
}
