//! A tree's `max_tokens`.

use broodline::testing::Turn;
use broodline::{EventKind, FailureKind, Reply, WaitReason};

use crate::support::assert_contains;
use crate::support::rig::*;

/// Bills four bytes a token, and uses all the output that it may, up to `most`.
fn billed(turn: &Turn, reply: Reply, most: u64) -> Reply {
    let bytes: usize = turn.messages.iter().map(|message| message.text().len()).sum();
    reply.with_usage(bytes as u64 / 4, turn.max_output_tokens.unwrap().min(most))
}

async fn spent(process: &Process) -> u64 {
    process.sessions().await.unwrap().iter().map(|row| row.progress.usage.total()).sum()
}

#[tokio::test(start_paused = true)]
async fn parallel_children_cannot_overshoot_together_nor_by_a_restart() {
    for (max_tokens, crashes) in [(3_000, false), (20_000, false), (50_000, false), (50_000, true)] {
        let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
            ("root", 0) => (0, billed(turn, spawn_and_join(["a", "b", "c", "d", "e"]), 100)),
            (_, step) => (2, billed(turn, Reply::call("look", probe(&step.to_string(), 0)), 2_000)),
        });
        let rig = rig.limits(|limits| limits.max_tokens(max_tokens));
        let (mut process, _) = rig.begin().await;
        if crashes {
            pass(5).await;
            process.crash().await;
            process = rig.start().await;
        }
        let outcome = process.outcome("root").await;
        assert_eq!(kind(&outcome), Some(FailureKind::Budget));
        assert_contains(outcome, &[&format!("max_tokens ({max_tokens})")]);
        let spent = spent(&process).await;
        assert!((max_tokens / 2..=max_tokens).contains(&spent), "{spent} of {max_tokens} were spent");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_held_back_by_reservations_waits_without_a_slot_and_gets_what_is_left() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, billed(turn, spawn_and_join(["a", "b", "c"]), 100)),
        _ => (5, billed(turn, Reply::text("done"), 1_000)),
    });
    let rig = rig.limits(|limits| limits.max_tokens(6_000));
    let (process, root) = rig.begin().await;
    answer(&root).await;
    assert_eq!(announcements(&root).await.iter().map(kind).collect::<Vec<_>>(), [None; 3]);
    let caps = ["a", "b", "c"].map(|task| rig.last_turn(task).max_output_tokens.unwrap());
    assert_eq!([caps[0] - caps[1], caps[1] - caps[2]], [1_000; 2]);
    let waited =
        |kind: &EventKind| matches!(kind, EventKind::Waiting(wait) if wait.reason == WaitReason::Budget);
    assert!(kinds(&process.session("c").await).await.iter().any(waited));
}

#[tokio::test(start_paused = true)]
async fn aborted_calls_use_up_the_budget_too() {
    let rig = Rig::timed(|_| (FOR_EVER, Reply::default())).limits(|limits| limits.max_tokens(5_000));
    let (_process, root) = rig.begin().await;
    while root.steer("again").await.is_ok() {
        pass(1).await;
    }
    assert_eq!(kind(&ended(&root).await), Some(FailureKind::Budget));
    let progress = root.row().await.unwrap().progress;
    assert!(progress.usage.total() == 0 && (4_000..=5_000).contains(&progress.assumed.tokens));
}

#[tokio::test(start_paused = true)]
async fn without_a_budget_the_output_has_no_cap() {
    let rig = Rig::timed(|_| (0, Reply::text("done").with_usage(7, 3)));
    let (process, root) = rig.begin().await;
    answer(&root).await;
    assert_eq!((rig.last_turn("root").max_output_tokens, spent(&process).await), (None, 10));
}
