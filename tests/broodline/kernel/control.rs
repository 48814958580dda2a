//! Steer, send and kill, and their races.

use std::time::Duration;

use broodline::{Delivery, EndReason, Error, EventKind, Receipt, Reply, Status, ToolStatus};
use serde_json::json;

use crate::support::assert_contains;
use crate::support::rig::*;

#[tokio::test(start_paused = true)]
async fn a_steer_that_races_the_last_reply_is_applied_or_is_refused() {
    let mut seen = [0, 0];
    for round in 0..100 {
        let rig = Rig::timed(|turn| (1, Reply::text(format!("heard {}", turn.heard("turn left")))));
        let (_process, root) = rig.begin().await;
        tokio::time::sleep(Duration::from_millis(999 + round / 34)).await;
        for _ in 0..round % 34 {
            tokio::task::yield_now().await;
        }
        let sent = if round % 2 == 0 { root.steer("turn left").await } else { root.send("turn left").await };
        assert!(matches!(sent, Ok(_) | Err(Error::TooLate { .. })));
        assert_eq!(answer(&root).await, format!("heard {}", u8::from(sent.is_ok())));
        seen[usize::from(sent.is_ok())] += 1;
    }
    assert!(seen.iter().all(|count| *count > 0), "the race was never close: {seen:?}");
}

async fn a_steer_stops_the_running_call_and_the_rest_of_its_reply() {
    let rig = Rig::timed(|turn| match turn.replies() {
        0 => (
            0,
            Reply::call("change", probe("T0", 0))
                .and_call("change", probe("T1", 60))
                .and_call("change", probe("T2", 0)),
        ),
        _ => (0, Reply::text("steered")),
    });
    let (_process, root) = rig.begin().await;
    pass(10).await;
    root.steer("do otherwise").await.unwrap();
    answer(&root).await;
    pass(100).await;
    assert_eq!(rig.ledger(), ["start T0", "end T0", "start T1"]);
    assert_eq!(statuses(&root).await, [ToolStatus::Ok, ToolStatus::Unknown, ToolStatus::NotStarted]);
    let turn = rig.last_turn("root");
    assert!(turn.last().ends_with("do otherwise") && turn.heard("did T0") == 1);
}

#[tokio::test(start_paused = true)]
async fn no_work_starts_after_a_steer_is_stored_even_before_its_owner_is_notified() {
    let rig = Rig::timed(|turn| match turn.replies() {
        0 => (0, Reply::call("change", probe("T1", 1)).and_call("change", probe("T2", 0))),
        _ => (0, Reply::text("steered")),
    });
    let other = rig.start().await;
    let owner = rig.start().await;
    // This falls between two polls of the owner, which come every 50 ms.
    tokio::time::sleep(Duration::from_millis(20)).await;
    let root = owner.spawn("main", "root").label("root").await.unwrap();
    tokio::time::sleep(Duration::from_millis(990)).await;
    other.session("root").await.steer("stop").await.unwrap();
    answer(&root).await;
    assert_eq!(rig.ledger(), ["start T1", "end T1"]);
    assert_eq!(statuses(&root).await, [ToolStatus::Ok, ToolStatus::NotStarted]);
}

#[tokio::test(start_paused = true)]
async fn mail_from_another_process_takes_effect_within_100_ms() {
    let rig = Rig::timed(|turn| (if turn.heard("now") == 0 { FOR_EVER } else { 0 }, Reply::text("done")));
    let (_owner, _) = rig.begin().await;
    pass(1).await;
    let other = rig.start().await;
    let root = other.session("root").await;
    root.steer("now").await.unwrap();
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!(root.row().await.unwrap().status, Status::Ended);
    assert_eq!(other.resident_sessions(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_steer_clears_earlier_messages_and_steers_but_spares_children_and_their_results() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn(["quick", "held"]).and_call("look", probe("long", FOR_EVER))),
        ("quick", _) => (0, Reply::text("quick result")),
        _ => (FOR_EVER, Reply::default()),
    });
    let (process, root) = rig.begin().await;
    pass(1).await;
    let sent = tokio::join!(
        root.send("old message"),
        root.steer("first steer"),
        root.steer("second steer"),
        root.send("new message")
    );
    pass(1).await;
    let receipts = <[_; 4]>::from(sent).map(Result::unwrap);
    let deliveries =
        futures_util::future::try_join_all(receipts.iter().map(Receipt::delivery)).await.unwrap();
    assert_eq!(
        deliveries,
        [Delivery::Superseded, Delivery::Superseded, Delivery::Applied, Delivery::Applied]
    );

    let turn = rig.last_turn("root");
    let texts = ["old message", "first steer", "second steer", "new message", "quick result"];
    assert_eq!(texts.map(|text| turn.heard(text)), [0, 0, 1, 1, 1]);
    assert_eq!(process.status("held").await, Status::Running);
    let log = kinds(&root).await;
    assert!(log.iter().any(|kind| matches!(kind, EventKind::Cleared { text, .. } if text == "old message")));
    assert!(
        log.iter().any(|kind| matches!(kind, EventKind::Superseded { text, .. } if text == "first steer"))
    );
}

async fn a_steer_announces_nothing_and_reaches_a_child_that_has_not_started() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn_and_join(["first", "queued"])),
        _ => (10, Reply::text("done")),
    });
    let rig = rig.tuned(|builder| builder.lane("subagent", 1));
    let (process, root) = rig.begin().await;
    pass(1).await;
    process.session("queued").await.steer("be brief").await.unwrap();
    answer(&root).await;
    assert_eq!(rig.turns("queued").iter().map(|turn| turn.heard("be brief")).collect::<Vec<_>>(), [1]);
    assert_eq!(announcements(&root).await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_kill_outranks_a_steer_and_refuses_later_mail() {
    let rig = Rig::timed(|_| (FOR_EVER, Reply::default()));
    let (_process, root) = rig.begin().await;
    pass(1).await;
    let (steered, killed, sent) = tokio::join!(root.steer("go on"), root.kill(), root.send("hello"));
    assert!(matches!((steered, killed, sent), (Ok(_), Ok(()), Err(Error::TooLate { .. }))));
    assert_eq!((ended(&root).await.end_reason, rig.turns("root").len()), (EndReason::Killed, 1));
    assert!(matches!(root.kill().await, Err(Error::TooLate { .. })));
}

async fn a_kill_that_races_a_spawn_leaves_no_child_alive() {
    for yields in 0..40 {
        let rig = Rig::timed(|turn| match turn.task() {
            "root" => (1, spawn_and_join(["a", "b"])),
            "a" => (0, spawn_and_join(["c"])),
            _ => (FOR_EVER, Reply::default()),
        });
        let (process, root) = rig.begin().await;
        pass(1).await;
        for _ in 0..yields {
            tokio::task::yield_now().await;
        }
        root.kill().await.unwrap();
        ended(&root).await;
        let requests = rig.model.turns().len();
        pass(10).await;
        for row in process.sessions().await.unwrap() {
            assert_eq!(row.progress.outcome.unwrap().end_reason, EndReason::Killed);
        }
        assert_eq!((rig.model.turns().len(), process.resident_sessions()), (requests, 0));
    }
}

async fn a_killed_child_stays_killed_and_its_siblings_and_parent_go_on() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn_and_join(["normal", "victim", "held"])),
        ("normal" | "root", _) => (0, Reply::text("done")),
        _ => (500, Reply::text("late")),
    });
    let (process, _) = rig.begin().await;
    pass(1).await;
    process.session("victim").await.kill().await.unwrap();
    pass(100).await;
    process.crash().await;

    let root = rig.start().await.session("root").await;
    answer(&root).await;
    let reasons: Vec<_> = announcements(&root).await.iter().map(|outcome| outcome.end_reason).collect();
    assert_eq!(reasons, [EndReason::Complete, EndReason::Killed, EndReason::Complete]);
    assert_eq!(rig.turns("victim").len(), 1);
}

async fn a_model_lists_steers_and_kills_its_descendants_and_no_others() {
    let order =
        |action: &str, target: &str| json!({"action": action, "target": target, "message": "change course"});
    let rig = Rig::timed(move |turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn(["child", "twin", "twin"])),
        ("root", 1) => {
            let orders = [
                ("list", ""),
                ("steer", "grandchild"),
                ("kill", "twin"),
                ("kill", "stranger"),
                ("kill", "root"),
            ];
            (
                5,
                orders.iter().fold(Reply::default(), |reply, (action, target)| {
                    reply.and_call("subagents", order(action, target))
                }),
            )
        }
        ("root", 2) => (5, Reply::call("subagents", order("kill", "all")).and_call("sessions_yield", "{}")),
        ("root", 3) => (0, Reply::call("subagents", order("steer", "child"))),
        ("root", _) => (0, Reply::text("done")),
        ("child", 0) => (0, spawn_and_join(["grandchild"])),
        _ => (FOR_EVER, Reply::default()),
    });
    let (process, root) = rig.begin().await;
    process.spawn("main", "stranger").label("stranger").await.unwrap();
    answer(&root).await;

    let outputs: Vec<_> = results(&root).await.into_iter().skip(3).map(|(_, output)| output).collect();
    assert_contains(&outputs[0], &[r#""live":4"#, "grandchild", "running"]);
    assert!(!outputs[0].contains("stranger"));
    for (output, part) in outputs[1..].iter().zip([
        "accepted",
        "names 2 sessions",
        "None of your",
        "None of your",
        r#""killed":3"#,
    ]) {
        assert_contains(output, &[part]);
    }
    assert_contains(outputs.last().unwrap(), &["too late"]);
    assert_eq!(rig.last_turn("grandchild").heard("change course"), 1);
    assert_eq!(process.outcome("grandchild").await.end_reason, EndReason::Killed);
    assert_eq!(process.status("stranger").await, Status::Running);
}

async fn a_message_waits_for_the_tools_and_aborts_nothing() {
    let rig = Rig::timed(|turn| match turn.replies() {
        0 => (0, Reply::call("change", probe("T1", 60)).and_call("change", probe("T2", 0))),
        _ => (0, Reply::text(turn.last())),
    });
    let (_process, root) = rig.begin().await;
    pass(10).await;
    root.send("by the way").await.unwrap();
    assert_eq!(answer(&root).await, "by the way");
    assert_eq!(statuses(&root).await, [ToolStatus::Ok; 2]);
}

on_both_runtimes!(
    a_steer_stops_the_running_call_and_the_rest_of_its_reply,
    a_steer_announces_nothing_and_reaches_a_child_that_has_not_started,
    a_kill_that_races_a_spawn_leaves_no_child_alive,
    a_killed_child_stays_killed_and_its_siblings_and_parent_go_on,
    a_model_lists_steers_and_kills_its_descendants_and_no_others,
    a_message_waits_for_the_tools_and_aborts_nothing,
);
