//! The merge queue, with a conflict, a failure that only the merge shows, a nested merge and a merge afterwards.

use std::collections::BTreeSet;
use std::time::Duration;

use broodline::testing::Turn;
use broodline::{Error, EventKind, MergeInto, ModelError, Reply};
use serde_json::json;

use crate::support::faulty_store::{Fault, Faults};
use crate::support::repository::*;
use crate::support::rig::*;

#[derive(Clone, Copy, Debug)]
enum Death {
    Never,
    AtWrite(usize, Fault),
    /// Before or after one of the repository's steps.
    AtStep(usize),
}

async fn script(turn: Turn) -> Result<Reply, ModelError> {
    let merged = || json!({"merge": true, "check": "test"});
    Ok(match (name(&turn), turn.replies()) {
        ("root", 0) => spawn_with("a one", merged())
            .and_spawn("b one", merged())
            .and_spawn("c two breaks:a", merged())
            .and_spawn("lead", json!({"worktree": true}))
            .and_join(),
        ("lead", 0) => spawn_with("d three", json!({"merge": true})).and_join(),
        ("root" | "lead", _) => Reply::text("done"),
        // A crash can change which of the two is ready first, so either can mend their clash.
        _ if turn.last().contains("1 test failed") => Reply::call("edit", json!({"path": "two", "add": ""})),
        _ => return author(turn).await,
    })
}

/// The user runs the tree, and then merges the one worktree that it has kept.
async fn run_to_end(process: &Process) -> Result<(), Error> {
    let root = process.spawn("main", "root").key("job").label("root").await?;
    for _ in 0..2 {
        tokio::time::timeout(Duration::from_secs(600), root.wait()).await.expect("the tree stalled")?;
        let lead = process.find("lead").await?;
        if lead.wait().await?.worktree.is_some() {
            lead.merge(MergeInto::Parent).check("test").await?;
        }
    }
    Ok(())
}

/// Returns the numbers of writes and of steps of the first process, and the kinds of event that were stored.
async fn run(open: Opener, death: Death, resting_sessions: usize) -> (usize, usize, BTreeSet<String>) {
    let repository = Repository::quick();
    let mut rig =
        repository.equip(Rig::new(script), move |builder| builder.resting_sessions(resting_sessions));
    rig.open = open;
    let planned = if let Death::AtWrite(write, fault) = death { Some((write, fault)) } else { None };
    let mut process = rig.try_start(Faults { planned, ..Faults::default() }).await.unwrap();
    repository.disk().process = process.faults.clone();
    repository.disk().fatal_step = if let Death::AtStep(step) = death { Some(step) } else { None };
    let survived = run_to_end(&process).await.is_ok() && !process.faults.lock().is_dead;
    let (writes, steps) = (process.faults.lock().writes, repository.disk().steps);
    if !survived {
        assert!(process.faults.lock().is_dead, "{death:?} stopped the supervisor");
        process.crash().await;
        repository.disk().process = Default::default();
        process = rig.start().await;
    }
    repository.disk().fatal_step = None;
    run_to_end(&process).await.unwrap();

    let mut types = BTreeSet::new();
    for row in process.sessions().await.unwrap() {
        let log = kinds(&process.handle(row.clone())).await;
        let landings = log.iter().filter(|kind| matches!(kind, EventKind::Landed { .. })).count();
        let outcome = row.progress.outcome.unwrap();
        assert!(outcome.is_complete() && outcome.worktree.is_none(), "{}: {outcome:?}", row.spec.task);
        assert_eq!(landings, usize::from(row.spec.parent.is_some()), "{}", row.spec.task);
        types.extend(log.iter().map(|kind| json!(kind)["type"].as_str().unwrap().to_owned()));
    }
    assert_eq!(rig.last_turn("root").heard("merged: its changes are now in your directory"), 3);
    process.shutdown().await.unwrap();
    let mut disk = repository.disk();
    assert_eq!(disk.listing(HOME), ["one: a b", "three: d", "two: c"]);
    assert!(disk.history.iter().all(is_sound));
    disk.landed.sort();
    assert_eq!(disk.landed, ["a", "b", "c", "d", "lead"]);
    (writes, steps, types)
}

async fn crash_at_each_write(open: impl Fn() -> Opener, resting_sessions: usize, fault: Fault) {
    let (writes, _, types) = run(open(), Death::Never, resting_sessions).await;
    for name in
        "merge_queued merge_checking merge_checked merge_returned rebased landing landed reopened".split(' ')
    {
        assert!(types.contains(name), "the scenario has no {name}");
    }
    for write in 0..writes {
        println!("{fault:?} at write {write}");
        run(open(), Death::AtWrite(write, fault), resting_sessions).await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_change_lands_once_after_a_crash_at_any_commit_in_memory() {
    crash_at_each_write(in_memory, 0, Fault::FailBefore).await;
}

#[tokio::test(start_paused = true)]
async fn each_change_lands_once_after_a_crash_at_any_commit_in_sqlite() {
    crash_at_each_write(on_disk, 256, Fault::DieAfter).await;
}

#[cfg(feature = "cli")]
#[tokio::test(start_paused = true)]
async fn each_change_lands_once_after_a_crash_at_any_commit_in_postgres() {
    let Some(open) = crate::support::postgres::opener() else { return };
    crash_at_each_write(open, 256, Fault::DieAfter).await;
}

#[tokio::test(start_paused = true)]
async fn each_change_lands_once_after_a_crash_between_any_two_steps_of_the_target() {
    let (_, steps, _) = run(in_memory(), Death::Never, 256).await;
    assert!(steps > 100, "the scenario has only {steps} steps");
    for step in 0..steps {
        println!("death at step {step}");
        run(in_memory(), Death::AtStep(step), 256).await;
    }
}
