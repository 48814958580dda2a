//! New code that meets the unfinished work of old code.

use std::time::Duration;

use broodline::{
    BoxError, Builder, Context, EndReason, Error, EventKind, FailureKind, Handle, Reply, Status, WaitReason,
    WorkerRef,
};
use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;

use crate::support::assert_contains;
use crate::support::rig::*;

/// A child whose task starts with `ask` waits for its answer, and repeats it.
fn asking() -> Rig {
    Rig::timed(|turn| match turn.replies() {
        0 if name(turn).starts_with("ask") => (0, Reply::call("ask", r#"{"question": "May I?"}"#)),
        _ => (1, Reply::text(turn.last())),
    })
}

/// Stops the process once it is at rest, and starts one with other workers on the same store.
async fn deploy(
    (rig, process): (Rig, Process),
    workers: impl Fn(Builder) -> Builder + Send + Sync + 'static,
) -> (Rig, Process) {
    pass(10).await;
    process.shutdown().await.unwrap();
    let rig = rig.tuned(workers);
    let process = rig.start().await;
    pass(1).await;
    (rig, process)
}

async fn first(workers: impl Fn(Builder) -> Builder + Send + Sync + 'static) -> (Rig, Process) {
    let rig = asking().tuned(workers);
    let process = rig.start().await;
    process.spawn_worker("job", 7).key("job").await.unwrap();
    (rig, process)
}

/// Why the job waits for a deploy.
async fn cause(process: &Process) -> String {
    let row = process.session("job").await.row().await.unwrap();
    assert_eq!(row.progress.waiting.map(|wait| wait.reason), Some(WaitReason::Deploy), "{row:?}");
    row.progress.incompatible.unwrap()
}

async fn count(session: &Handle, is_match: fn(&EventKind) -> bool) -> usize {
    kinds(session).await.into_iter().filter(is_match).count()
}

/// Reads its input as an `I`, its checkpoint as a `C` and its first child's result as an `R`.
async fn job<I, C: DeserializeOwned, R: DeserializeOwned>(cx: Context, _: I) -> Result<String, BoxError> {
    cx.last_checkpoint::<C>()?;
    cx.checkpoint(&1).await?;
    cx.spawn("main", "2").await?.output::<R>().await?;
    Ok(cx.spawn("main", "ask").label("ask").attended().await?.text().await?)
}

#[tokio::test(start_paused = true)]
async fn code_that_cannot_read_old_work_leaves_it_waiting_for_code_that_can() {
    let old = |builder: Builder| builder.worker("job", job::<u32, u32, u32>);
    let mut now = first(old).await;
    now = deploy(now, |builder| builder.worker("job", job::<bool, u32, u32>)).await;
    assert_contains(cause(&now.1).await, &["the input is not", "expected a boolean"]);
    assert!(matches!(now.1.spawn_worker("job", 7).await, Err(Error::Invalid(_))));
    now = deploy(now, |builder| builder.worker("job", job::<u32, bool, u32>)).await;
    assert_contains(cause(&now.1).await, &["the checkpoint is not a bool"]);
    now = deploy(now, |builder| builder.resting_sessions(0).worker("job", job::<u32, u32, bool>)).await;
    assert_contains(cause(&now.1).await, &["the result is not a bool"]);

    // The child's end loads the job again, which is no reason to run the same code.
    now.1.session("ask").await.answer("yes").await.unwrap();
    assert_eq!(answer(&now.1.session("ask").await).await, "yes");
    now = deploy(now, old).await;
    let root = now.1.session("job").await;
    assert_eq!(answer(&root).await, r#""yes""#);
    assert_eq!(count(&root, |kind| matches!(kind, EventKind::Incompatible { .. })).await, 3);
    assert_eq!((root.row().await.unwrap().progress.incompatible, now.0.turns("ask").len()), (None, 2));
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_waits_for_a_deploy_can_be_steered_or_killed() {
    let now = first(|builder| builder.worker("job", job::<u32, u32, u32>)).await;
    let (_rig, process) = deploy(now, |builder| builder.worker("job", job::<u32, bool, u32>)).await;
    let root = process.session("job").await;
    root.steer("try again").await.unwrap();
    pass(1).await;
    assert_eq!(count(&root, |kind| matches!(kind, EventKind::Incompatible { .. })).await, 2);
    root.kill().await.unwrap();
    assert_eq!(ended(&root).await.end_reason, EndReason::Killed);
    assert_eq!(process.outcome("ask").await.end_reason, EndReason::Killed);
}

#[tokio::test(start_paused = true)]
async fn code_that_cannot_read_what_it_has_just_made_fails() {
    let own_checkpoint = async |cx: Context, _: u32| {
        cx.checkpoint(&1).await?;
        Ok::<_, BoxError>(cx.last_checkpoint::<bool>()?)
    };
    let (_rig, process) = first(move |builder| builder.worker("job", own_checkpoint)).await;
    assert_eq!(kind(&process.outcome("job").await), Some(FailureKind::Worker));
    let (_rig, process) = first(|builder| builder.worker("job", job::<u32, u32, bool>)).await;
    assert_eq!(kind(&process.outcome("job").await), Some(FailureKind::Worker));
}

#[tokio::test(start_paused = true)]
async fn a_run_keeps_its_version_and_older_code_leaves_it_alone() {
    let version = |number| {
        move |builder: Builder| {
            builder.worker(WorkerRef::new("job").version(number), async |cx: Context, _: u32| {
                cx.spawn("main", "ask")
                    .label(format!("of {}", cx.version()))
                    .attended()
                    .await?
                    .wait()
                    .await?;
                Ok(cx.version())
            })
        }
    };
    let mut now = first(version(1)).await;
    now = deploy(now, version(0)).await;
    assert_contains(cause(&now.1).await, &["began under version 1", "is version 0"]);
    let (_rig, process) = deploy(now, version(2)).await;
    let new = process.spawn_worker("job", 8).await.unwrap();
    pass(1).await;
    for (root, version) in [(process.session("job").await, "1"), (new, "2")] {
        process.session(&format!("of {version}")).await.answer("yes").await.unwrap();
        assert_eq!(answer(&root).await, version);
    }
}

/// Five children fill `max_children`.
async fn five(cx: Context, task: &'static str) -> Result<Vec<String>, BoxError> {
    let child = async |n| cx.spawn("main", format!("{task} {n}")).attended().await?.text().await;
    Ok(try_join_all((0..5).map(child)).await?)
}

#[tokio::test(start_paused = true)]
async fn children_that_new_code_does_not_claim_are_reported_and_neither_take_its_room_nor_hang_it() {
    let now = first(|builder| builder.worker("job", |cx, _: u32| five(cx, "ask"))).await;
    let (_rig, process) = deploy(now, |builder| builder.worker("job", |cx, _: u32| five(cx, "new"))).await;
    let root = process.session("job").await;
    assert_contains(answer(&root).await, &["new 0", "new 4"]);
    assert_eq!(count(&root, |kind| matches!(kind, EventKind::Unclaimed { .. })).await, 5);
    let ends = root.children().await.unwrap().into_iter().map(|row| row.progress.outcome.unwrap().end_reason);
    assert_eq!(ends.collect::<Vec<_>>(), [[EndReason::Killed; 5], [EndReason::Complete; 5]].concat());
}

#[tokio::test(start_paused = true)]
async fn a_child_from_before_the_checkpoint_is_left_behind_only_if_it_was_awaited_since() {
    let old = async |cx: Context, _: u32| {
        cx.spawn("main", "ask, forgotten").label("forgotten").attended().await?;
        let awaited = cx.spawn("main", "ask, awaited").label("awaited").attended().await?;
        cx.checkpoint(&"spawned").await?;
        Ok::<_, BoxError>(awaited.text().await?)
    };
    let now = first(move |builder| builder.worker("job", old)).await;
    let (_rig, process) = deploy(now, |builder| builder.worker("job", async |_, _: u32| Ok(()))).await;
    assert_eq!(process.outcome("awaited").await.end_reason, EndReason::Killed);
    assert_eq!(process.status("job").await, Status::Waiting);
    process.session("forgotten").await.answer("yes").await.unwrap();
    assert!(process.outcome("job").await.is_complete() && process.outcome("forgotten").await.is_complete());
}

#[tokio::test(start_paused = true)]
async fn a_child_that_is_claimed_late_lives_on() {
    let late = |checkpoint: u32| {
        move |builder: Builder| {
            builder.worker("job", move |cx: Context, _: u32| async move {
                cx.checkpoint(&checkpoint).await?;
                cx.spawn("main", "ask").label("ask").attended().await?;
                tokio::time::sleep(Duration::from_secs(60)).await;
                Ok(())
            })
        }
    };
    let (_rig, process) = deploy(first(late(1)).await, late(2)).await;
    pass(100).await;
    process.session("ask").await.answer("yes").await.unwrap();
    assert_eq!(answer(&process.session("ask").await).await, "yes");
    let is_claim = |kind: &EventKind| matches!(kind, EventKind::Unclaimed { .. } | EventKind::Claimed { .. });
    assert_eq!(count(&process.session("job").await, is_claim).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_workers_own_approval_outlives_code_that_cannot_read_its_step() {
    async fn approve<T: DeserializeOwned + serde::Serialize + Default>(
        cx: Context,
        _: u32,
    ) -> Result<bool, BoxError> {
        cx.step("quote", |_| async { Ok(T::default()) }).await?;
        Ok(cx.ask_approval("pay", "the quote").await?)
    }
    let old = |builder: Builder| builder.worker("job", approve::<u32>);
    let now = deploy(first(old).await, |builder| builder.worker("job", approve::<String>)).await;
    assert_contains(cause(&now.1).await, &["the step `quote` is not a"]);
    let approvals = now.1.session("job").await.approvals().await.unwrap();
    now.1.answer_approval(&approvals[0], broodline::Consent::Once).await.unwrap();
    let (_rig, process) = deploy(now, old).await;
    assert_eq!(answer(&process.session("job").await).await, "true");
}

#[tokio::test(start_paused = true)]
async fn a_child_that_format_1_keyed_without_its_agent_is_found_by_that_agent_alone() {
    use broodline::Spec;
    use broodline::store::Write;
    use broodline::store::conformance::fixtures::{accept, commit, id};

    // This is the id that format 1 derives from the parent's and the key `first`.
    let child = "784e9d80-6b02-5471-a4ec-a8d0f324a010";
    let spec = |own: &str, parent: Option<_>, agent: &str| -> Spec {
        let spec = serde_json::json!({
            "id": own, "key": format!("agent:{agent}:{own}"), "tree": id(1), "parent": parent, "label": agent,
            "depth": u32::from(parent.is_some()), "ordinal": 0, "created_at": 5, "task": "1", "agent": agent,
            "model": "", "is_worker": true,
        });
        serde_json::from_value(spec).unwrap()
    };
    let rig = asking().tuned(|builder| {
        builder.worker("echo", async |_, n: u32| Ok(n)).worker("job", async |cx: Context, _: u32| {
            let other = cx.spawn("main", "new").key("first").await?.text().await?;
            Ok((other, cx.spawn_worker("echo", 2).key("first").await?.output::<u32>().await?))
        })
    });
    let spawned = commit(1, 0, |commit| {
        commit.records =
            format!(r#"[{{"received":{{"text":"1"}}}},{{"spawned":{{"child":"{child}","title":"echo"}}}}]"#);
        commit.children = vec![spec(child, Some(id(1)), "echo")];
        commit.status = Status::Queued;
    });
    let root = spec(&id(1).to_string(), None, "job");
    accept(&*(rig.open)(), [Write::Create(Box::new(root), Vec::new()), spawned]).await;

    let root = rig.start().await.session("job").await;
    assert_eq!(answer(&root).await, r#"["new",1]"#);
    assert_eq!(root.children().await.unwrap().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_unclaimed_child_is_reported_while_its_parent_still_waits_and_a_claimed_one_is_not() {
    let asks = |task: &'static str| {
        move |builder: Builder| {
            builder.worker("job", move |cx: Context, _: u32| async move {
                Ok(cx.spawn("main", task).attended().await?.text().await?)
            })
        }
    };
    let mut now = first(asks("ask")).await;
    for (task, reports) in [("ask", 0), ("ask politely", 1)] {
        now = deploy(now, asks(task)).await;
        pass(10).await;
        let root = now.1.session("job").await;
        assert_eq!(count(&root, |kind| matches!(kind, EventKind::Unclaimed { .. })).await, reports);
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_that_no_later_run_can_come_back_to_is_not_left_behind() {
    async fn dispatcher(cx: Context, _: u32) -> Result<(), BoxError> {
        let start = |task: String| cx.spawn("main", task.clone()).label(task).attended().into_future();
        while let Some(task) = cx.receive::<Option<String>>("task").await? {
            start(task).await?;
            // The value never changes, but each checkpoint forgets the signal that led to the spawn.
            cx.checkpoint(&()).await?;
        }
        cx.step("start", |_| async { Ok(start("ask 3".into()).await.map(drop)?) }).await?;
        Ok(cx.receive::<()>("end").await?)
    }
    let (rig, process) = first(|builder| builder.worker("job", dispatcher)).await;
    for task in [Some("ask 1"), Some("ask 2"), None] {
        process.session("job").await.signal("task", task).await.unwrap();
    }
    pass(1).await;
    process.crash().await;
    let process = rig.start().await;
    let root = process.session("job").await;
    root.signal("end", ()).await.unwrap();
    pass(10).await;
    assert_eq!(count(&root, |kind| matches!(kind, EventKind::Unclaimed { .. })).await, 0);
    for task in ["ask 1", "ask 2", "ask 3"] {
        process.session(task).await.answer("yes").await.unwrap();
        assert_eq!(answer(&process.session(task).await).await, "yes");
    }
    answer(&root).await;
}
