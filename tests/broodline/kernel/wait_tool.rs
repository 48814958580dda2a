//! The `wait` tool, by which an agent waits for a time or a signal.

use broodline::{Delivery, FnTool, Reply, Status, Timestamp, WaitReason};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::support::assert_contains;
use crate::support::rig::*;

/// Its model makes this call in each task, and answers with the last thing that it was told.
fn waiting(arguments: Value) -> Rig {
    Rig::timed(move |turn| match turn.last() {
        "root" | "next" => (0, Reply::call("wait", arguments.clone())),
        told => (0, Reply::text(told)),
    })
}

#[tokio::test(start_paused = true)]
async fn an_agent_waits_across_a_crash_with_no_slot_and_no_model_call() {
    outrun_real_time().await;
    let rig = waiting(json!({"seconds": 30}));
    let start = Instant::now();
    let (process, root) = rig.begin().await;
    pass(20).await;
    assert_eq!(wait_reason(&root).await, Some(WaitReason::Sleep));
    process.crash().await;
    assert_contains(answer(&rig.start().await.session("root").await).await, &["The wait is over"]);
    assert_eq!(((start.elapsed().as_secs_f64()).round(), rig.model.turns().len()), (30.0, 2));
}

#[tokio::test(start_paused = true)]
async fn a_signal_on_its_topic_a_message_a_steer_or_the_time_ends_an_agents_wait() {
    let (process, _) = waiting(json!({"topic": "ci", "seconds": 30})).begin().await;
    for (cause, told) in
        [("signal", r#"{"green":true}"#), ("send", "hello"), ("steer", "stop"), ("", "No signal")]
    {
        let root = process.spawn("main", "root").await.unwrap();
        root.signal("other", 1).await.unwrap();
        pass(1).await;
        assert_eq!(root.row().await.unwrap().progress.topics, ["ci"]);
        match cause {
            "signal" => drop(root.signal("ci", json!({"green": true})).await.unwrap()),
            "send" => drop(root.send(told).await.unwrap()),
            "steer" => drop(root.steer(told).await.unwrap()),
            _ => {}
        }
        assert_contains(answer(&root).await, &[told]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_session_keeps_a_signal_for_its_next_task_and_starts_none() {
    let rig = waiting(json!({"topic": "ci"}));
    let process = rig.start().await;
    let root = process.spawn("main", "hello").session("chat").await.unwrap();
    answer(&root).await;
    let receipt = root.signal("ci", 7).key("run 1").await.unwrap();
    assert_eq!(root.signal("ci", 8).key("run 1").await.unwrap().wait().await, Ok(Delivery::Repeat));
    pass(2).await;
    assert_eq!((root.row().await.unwrap().status, rig.model.turns().len()), (Status::Idle, 1));
    root.send("next").await.unwrap();
    assert_eq!(receipt.wait().await, Ok(Delivery::Applied));
    assert_contains(answer(&root).await, &["`ci`:\n7"]);
}

#[tokio::test(start_paused = true)]
async fn a_time_is_read_with_its_zone_and_bad_arguments_are_explained() {
    for until in ["2100-01-01T00:00:00Z", "2100-01-01T05:30:00+05:30", "2099-12-31T16:00:00.000-08:00"] {
        let (_process, root) = waiting(json!({"until": until})).begin().await;
        pass(1).await;
        let wait = root.row().await.unwrap().progress.waiting.unwrap();
        assert_eq!(wait.until, Some(Timestamp::from_millis(4_102_444_800_000)), "{until}");
    }
    let refused = [
        (json!({}), "Give `seconds`"),
        (json!({"seconds": -1}), "number of seconds"),
        (json!({"until": "2100-01-01T00:00:00"}), "with its zone"),
        (json!({"until": "tomorrow"}), "with its zone"),
        (json!({"minutes": 5}), "minutes"),
    ];
    for (arguments, told) in refused {
        assert_contains(answer(&waiting(arguments).begin().await.1).await, &[told]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_agents_own_tool_named_wait_takes_its_place() {
    let own = || FnTool::new("wait", "", async |_, _: Value| Ok("our own"));
    let rig = waiting(json!({"seconds": 30})).shaped(move |agent| agent.tool(own()));
    assert_contains(answer(&rig.begin().await.1).await, &["our own"]);
    assert_eq!(rig.last_turn("root").tools.iter().filter(|tool| *tool == "wait").count(), 1);
}
