//! Crash loops and quarantine: sessions that are interrupted again and again, through their own fault or not.

use std::sync::Arc;

use broodline::{Context, EndReason, FailureKind, Reply, Status, WaitReason};
use tokio::sync::Notify;

use crate::support::rig::*;

/// The root has these children, and every other session takes ten minutes to reply.
fn slow(children: &'static [&'static str]) -> Rig {
    Rig::timed(move |turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn_and_join(children)),
        ("root" | "quick", _) => (0, Reply::text("done")),
        _ => (600, Reply::text("done")),
    })
}

/// Kills the process repeatedly at a fixed interval, and returns the process that starts next.
async fn kill_repeatedly(rig: &Rig, mut process: Process, times: u32, seconds: u64) -> Process {
    for _ in 0..times {
        pass(seconds).await;
        process.crash().await;
        process = rig.start().await;
    }
    process
}

/// Runs these roots, killing the process whenever the session `poison` has run for the given time.
async fn run_with_poison(roots: &[&str], children: [&'static str; 2], seconds: u64) -> (Rig, Process) {
    let poisoned = Arc::new(Notify::new());
    let poison = Arc::clone(&poisoned);
    let rig = Rig::new(move |turn| {
        let poison = Arc::clone(&poison);
        async move {
            match (turn.task(), turn.replies()) {
                ("root", 0) => return Ok(spawn_and_join(children)),
                ("poison", _) => {
                    pass(seconds).await;
                    poison.notify_one();
                    pass(FOR_EVER).await;
                }
                _ => pass(60).await,
            }
            Ok(Reply::text("done"))
        }
    });
    let mut process = rig.start().await;
    for root in roots {
        process.spawn("main", *root).label(*root).await.unwrap();
    }
    loop {
        let all_ended = async {
            for root in roots {
                process.outcome(root).await;
            }
        };
        let is_over = tokio::select! { () = poisoned.notified() => false, () = all_ended => true };
        if is_over {
            return (rig, process);
        }
        process.crash().await;
        process = rig.start().await;
    }
}

async fn waits_for(process: &Process, label: &str) -> Option<WaitReason> {
    process.session(label).await.row().await.unwrap().progress.waiting.map(|wait| wait.reason)
}

#[tokio::test(start_paused = true)]
async fn a_crash_suspect_holds_up_no_other_tree() {
    let rig = slow(&[]);
    let process = rig.start().await;
    for label in ["one", "two"] {
        process.spawn("main", label).label(label).await.unwrap();
    }
    let process = kill_repeatedly(&rig, process, 2, 1).await;
    process.spawn("main", "quick").label("quick").await.unwrap();
    pass(1).await;
    let statuses = [process.status("one").await, process.status("two").await, process.status("quick").await];
    assert_eq!(statuses, [Status::Running, Status::Running, Status::Ended]);
}

#[tokio::test(start_paused = true)]
async fn suspects_of_one_tree_take_turns_of_five_seconds_and_their_wait_shows() {
    let rig = slow(&["a", "b", "c"]);
    let process = kill_repeatedly(&rig, rig.begin().await.0, 2, 1).await;
    pass(1).await;
    for running in 1..=3 {
        let lane = process.lanes().into_iter().find(|lane| lane.name == "subagent").unwrap();
        assert_eq!((lane.running, lane.queued), (running, 3 - running));
        let mut held = 0;
        for label in ["a", "b", "c"] {
            held += usize::from(waits_for(&process, label).await == Some(WaitReason::Quarantine));
        }
        assert_eq!(held, 3 - running);
        pass(5).await;
    }
    assert_eq!(answer(&process.session("root").await).await, "done");
}

#[tokio::test(start_paused = true)]
async fn a_session_in_quarantine_can_be_killed_and_outlives_a_crash_and_a_shutdown() {
    let rig = slow(&["a", "b", "c"]);
    let process = kill_repeatedly(&rig, rig.begin().await.0, 3, 1).await;
    pass(1).await;
    assert_eq!(waits_for(&process, "c").await, Some(WaitReason::Quarantine));
    process.session("c").await.kill().await.unwrap();
    pass(1).await;
    assert_eq!(process.status("c").await, Status::Ended);
    process.shutdown().await.unwrap();

    let process = rig.start().await;
    pass(1).await;
    assert_eq!([process.status("a").await, process.status("b").await], [Status::Running; 2]);
    assert_eq!(process.outcome("c").await.end_reason, EndReason::Killed);
}

#[tokio::test(start_paused = true)]
async fn a_process_that_is_killed_now_and_then_fails_no_healthy_work() {
    let rig = slow(&["a", "b"]);
    let process = kill_repeatedly(&rig, rig.begin().await.0, 30, 6).await;
    for label in ["a", "b", "root"] {
        assert_eq!(answer(&process.session(label).await).await, "done");
    }
    assert_eq!(rig.turns("a").len(), 31);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_is_progress_however_quickly_the_process_dies() {
    let rig = slow(&[]).tuned(|builder| {
        builder.worker("count", async |cx: Context, last: u32| {
            for step in cx.last_checkpoint()?.unwrap_or(0)..last {
                cx.checkpoint(&(step + 1)).await?;
                pass(2).await;
            }
            Ok(last)
        })
    });
    let process = rig.start().await;
    process.spawn_worker("count", 100).label("count").await.unwrap();
    let process = kill_repeatedly(&rig, process, 60, 1).await;
    assert_eq!(answer(&process.session("count").await).await, "100");
}

#[tokio::test(start_paused = true)]
async fn a_root_that_brings_the_process_down_takes_no_other_tree_with_it() {
    for roots in [["poison", "a", "b"], ["a", "poison", "b"], ["a", "b", "poison"]] {
        let (rig, process) = run_with_poison(&roots, ["", ""], 1).await;
        assert_eq!(kind(&process.outcome("poison").await), Some(FailureKind::CrashLoop));
        assert!(process.outcome("a").await.is_complete() && process.outcome("b").await.is_complete());
        assert_eq!(rig.turns("poison").len(), 5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_that_brings_the_process_down_slowly_ends_at_the_higher_bound_and_alone() {
    for children in [["poison", "innocent"], ["innocent", "poison"]] {
        let (rig, process) = run_with_poison(&["root"], children, 8).await;
        assert_eq!(kind(&process.outcome("poison").await), Some(FailureKind::CrashLoop));
        assert!(process.outcome("innocent").await.is_complete());
        assert_eq!(rig.turns("poison").len(), 50);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_panic_still_counts_as_an_attempt() {
    let rig = Rig::new(|turn| async move {
        pass(20).await;
        assert_ne!(turn.task(), "root", "the model panics on request");
        Ok(Reply::default())
    });
    assert_eq!(kind(&ended(&rig.begin().await.1).await), Some(FailureKind::CrashLoop));
    assert_eq!(rig.turns("root").len(), 5);
}
