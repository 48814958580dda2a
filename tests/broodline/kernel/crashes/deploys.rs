//! A worker that outlives a bad deploy, leaves a child behind, continues as new and is pruned.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use broodline::{BoxError, Context, EndReason, Error, Handle, Reply, WaitReason, WorkerRef};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use serde_json::json;

use crate::support::faulty_store::{Fault, Faults};
use crate::support::rig::*;

const GENERATIONS: u32 = 3;

/// Version 1 waits for two children for ever. Version 2 cannot read its checkpoint. Version 3 wants only one of them.
async fn actor(cx: Context, code: u32) -> Result<u32, BoxError> {
    if code == 2 {
        cx.last_checkpoint::<bool>()?;
    }
    let generation: u32 = cx.last_checkpoint()?.unwrap_or(0);
    if generation == 0 {
        cx.checkpoint(&0).await?;
        if code == 1 {
            cx.spawn_worker("idle", ()).key("dropped").label("dropped").await?;
        }
        // A new checkpoint before the spawn reports both children, and the spawn then claims one.
        if code == 3 {
            cx.checkpoint(&1).await?;
        }
    }
    if generation <= 1 && cx.version() == 1 {
        let kept = cx.spawn_worker("idle", ()).key("kept").await?;
        if code == 3 {
            let _ = kept.signal("end", ()).await;
        }
        kept.wait().await?;
    }
    let generation = generation.max(1);
    cx.spawn("main", "work").await?.text().await?;
    // These share a commit, and are enough records to make a pruning due.
    try_join_all((0..130).map(|_| cx.sleep(Duration::ZERO).into_future())).await?;
    if generation < GENERATIONS {
        cx.continue_as_new(&(generation + 1)).await?;
    }
    Ok(generation)
}

/// Runs one version of the code until nothing more happens. Its last timer is the five seconds that it has for claims.
async fn settle(process: &Process) -> Result<Handle, Error> {
    let root = process.spawn_worker("actor", ()).key("job").await?;
    pass(7).await;
    if process.faults.lock().is_dead { Err(Error::ShutDown) } else { Ok(root) }
}

/// The fault comes at this write, counted over all the deploys. Returns their number, and the kinds of event.
async fn run(open: Opener, mut planned: Option<(usize, Fault)>) -> (usize, BTreeSet<String>) {
    let types = Arc::new(Mutex::new(BTreeSet::new()));
    let mut rig = Rig::timed(|_| (0, Reply::text("ok").with_usage(100, 10)));
    rig.open = open;
    let mut writes = 0;
    for code in 1..=3 {
        let seen = Arc::clone(&types);
        rig = rig.tuned(move |builder| {
            let seen = Arc::clone(&seen);
            builder
                .on_event(move |_, event| seen.lock().extend([json!(event)["type"].to_string()]))
                .worker(WorkerRef::new("actor").version(code), move |cx, (): ()| actor(cx, code))
                .worker("idle", async |cx: Context, (): ()| Ok(cx.receive::<()>("end").await?))
        });
        let mut process = rig.try_start(Faults { planned, ..Faults::default() }).await;
        let mut root = None;
        if let Ok(process) = &process {
            root = settle(process).await.ok();
            writes += process.faults.lock().writes;
            let done = process.faults.lock().writes;
            planned = planned.and_then(|(at, fault)| Some((at.checked_sub(done)?, fault)));
        }
        if root.is_none() {
            if let Ok(process) = &process {
                process.crash().await;
            }
            planned = None;
            let next = rig.start().await;
            root = Some(settle(&next).await.unwrap());
            process = Ok(next);
        }
        let (process, root) = (process.unwrap(), root.unwrap());
        let progress = root.row().await.unwrap().progress;
        match code {
            1 => assert_eq!(progress.waiting.map(|wait| wait.reason), Some(WaitReason::Children)),
            2 => assert_eq!(progress.waiting.map(|wait| wait.reason), Some(WaitReason::Deploy)),
            _ => check_end(&root).await,
        }
        process.crash().await;
    }
    (writes, types.lock().clone())
}

async fn check_end(root: &Handle) {
    assert_eq!(root.output::<u32>().await, Ok(GENERATIONS));
    let (row, children) = (root.row().await.unwrap(), root.children().await.unwrap());
    assert_eq!((row.spec.version, row.progress.pruned as usize + children.len()), (3, 5));
    let tokens = children.iter().chain([&row]).map(|row| row.progress.usage.total());
    assert_eq!(tokens.sum::<u64>(), 110 * u64::from(GENERATIONS));
    for child in children {
        let is_dropped = child.spec.label.is_some();
        assert_eq!(child.progress.outcome.unwrap().end_reason == EndReason::Killed, is_dropped);
    }
}

async fn crash_everywhere(open: impl Fn() -> Opener, faults: &[Fault]) {
    let (writes, types) = run(open(), None).await;
    for name in ["incompatible", "unclaimed", "claimed", "continued", "pruned"] {
        assert!(types.contains(&json!(name).to_string()), "the scenario has no {name}");
    }
    for write in 0..writes {
        for fault in faults {
            println!("{fault:?} at write {write}");
            run(open(), Some((write, *fault))).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn deploys_and_generations_survive_a_crash_at_any_commit_in_memory() {
    crash_everywhere(in_memory, &[Fault::FailBefore]).await;
}

#[tokio::test(start_paused = true)]
async fn deploys_and_generations_survive_a_crash_at_any_commit_in_sqlite() {
    crash_everywhere(on_disk, &[Fault::DieAfter]).await;
}

#[cfg(feature = "cli")]
#[tokio::test(start_paused = true)]
async fn deploys_and_generations_survive_a_crash_at_any_commit_in_postgres() {
    let Some(open) = crate::support::postgres::opener() else { return };
    crash_everywhere(open, &[Fault::DieAfter]).await;
}
