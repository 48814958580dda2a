//! Failure policies: what happens when a child fails.

use std::sync::Arc;
use std::time::Duration;

use broodline::{
    BoxError, Context, EndReason, ErrorClass, FailureKind, ModelError, OnFailure, Reply, Restarts,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::support::assert_contains;
use crate::support::rig::*;

/// Records which session started, and in which second.
type Starts = Arc<Mutex<Vec<(String, u64)>>>;

/// `flaky` fails the given number of times, each after 10 s. `steady` takes 100 s.
fn family(policy: OnFailure, failures: usize) -> (Rig, Starts) {
    let (starts, began) = (Starts::default(), Instant::now());
    let seen = Arc::clone(&starts);
    let child = move |_, name: String| {
        let mut starts = seen.lock();
        starts.push((name.clone(), began.elapsed().as_secs_f64().round() as u64));
        let fails = name == "flaky" && starts.iter().filter(|(other, _)| *other == name).count() <= failures;
        async move {
            pass(if name == "flaky" { 10 } else { 100 }).await;
            if fails { Err(BoxError::from("it broke")) } else { Ok(()) }
        }
    };
    let parent = move |cx: Context, (): ()| async move {
        let flaky = cx.spawn_worker("child", "flaky").on_failure(policy).await?;
        cx.spawn_worker("child", "steady").await?.wait().await?;
        Ok(flaky.wait().await?.is_complete())
    };
    let rig = Rig::timed(|_| (0, Reply::default()));
    (rig.tuned(move |builder| builder.worker("child", child.clone()).worker("parent", parent)), starts)
}

fn times(starts: &Starts, name: &str) -> Vec<u64> {
    starts.lock().iter().filter(|(other, _)| other == name).map(|(_, at)| *at).collect()
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_reported_or_restarted_with_backoff_and_intensity_alone_or_with_the_siblings() {
    let twice = Restarts::up_to(2).backoff(Duration::from_secs(2), Duration::from_secs(3));
    let cases: [(_, _, _, &[u64], &[u64]); 5] = [
        (OnFailure::Report, 1, "false", &[0], &[0]),
        (OnFailure::Restart(twice), 2, "true", &[0, 12, 25], &[0]),
        (OnFailure::Restart(twice), 3, "false", &[0, 12, 25], &[0]),
        (OnFailure::Restart(twice.within(Duration::from_secs(5))), 3, "true", &[0, 12, 24, 36], &[0]),
        (OnFailure::RestartAll(twice), 1, "true", &[0, 12], &[0, 10]),
    ];
    for (policy, failures, recovered, flaky, steady) in cases {
        let (rig, starts) = family(policy, failures);
        let root = rig.start().await.spawn_worker("parent", ()).await.unwrap();
        assert_eq!(answer(&root).await, recovered, "{policy:?}");
        assert_eq!(
            (times(&starts, "flaky"), times(&starts, "steady")),
            (flaky.into(), steady.into()),
            "{policy:?}"
        );
        assert_eq!(announcements(&root).await.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn failing_fast_ends_the_parent_and_kills_the_rest_and_a_retry_runs_them_again() {
    let (rig, starts) = family(OnFailure::FailFast, 1);
    let root = rig.start().await.spawn_worker("parent", ()).await.unwrap();
    let outcome = ended(&root).await;
    assert_eq!(kind(&outcome), Some(FailureKind::ChildFailed));
    assert_contains(outcome, &["flaky", "it broke"]);
    let reasons: Vec<_> = announcements(&root).await.iter().map(|end| end.end_reason).collect();
    assert_eq!(reasons, [EndReason::Error, EndReason::Killed]);

    root.retry().await.unwrap();
    assert_eq!((answer(&root).await.as_str(), times(&starts, "steady")), ("true", vec![0, 10]));
}

#[tokio::test(start_paused = true)]
async fn a_crash_does_not_renew_the_restarts_and_a_kill_is_no_failure() {
    let (rig, starts) =
        family(OnFailure::Restart(Restarts::up_to(1).backoff(Duration::from_secs(20), Duration::MAX)), 9);
    let process = rig.start().await;
    process.spawn_worker("parent", ()).label("root").await.unwrap();
    pass(15).await;
    process.crash().await;
    let process = rig.start().await;
    assert_eq!(
        (answer(&process.session("root").await).await.as_str(), times(&starts, "flaky")),
        ("false", vec![0, 30])
    );

    let killed = process
        .spawn_worker("child", "steady")
        .on_failure(OnFailure::Restart(Restarts::up_to(9)))
        .await
        .unwrap();
    pass(1).await;
    killed.kill().await.unwrap();
    assert_eq!(ended(&killed).await.end_reason, EndReason::Killed);
}

#[tokio::test(start_paused = true)]
async fn an_agent_starts_over_from_its_task_without_its_old_history_or_children() {
    let rig = Rig::new(async |turn| match (name(&turn), turn.replies(), turn.heard("new attempt")) {
        ("root", 0, _) => Ok(spawn_with("child", json!({"onFailure": "restart"})).and_join()),
        ("child", 0, 0) => Ok(spawn(["helper"])),
        ("child", _, 0) => Err(ModelError::new(ErrorClass::BadRequest, "poisoned")),
        ("helper", ..) => std::future::pending().await,
        _ => Ok(Reply::text("done")),
    });
    let (process, root) = rig.begin().await;
    answer(&root).await;
    assert_eq!(announcements(&root).await.iter().map(kind).collect::<Vec<_>>(), [None]);
    assert_eq!(
        (rig.last_turn("child").messages.len(), process.outcome("helper").await.end_reason),
        (2, EndReason::Killed)
    );
}
