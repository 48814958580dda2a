//! Scenarios that have every kind of record between them, crashed at each of their commits in three ways.

mod deploys;
mod merging;
mod orchestration;
mod tickets;
mod waits;

use std::collections::HashSet;

use broodline::testing::Turn;
use broodline::{
    Agent, EndReason, Error, ErrorClass, EventKind, FailureKind, Handle, ModelError, Reply, Status,
};
use serde_json::json;

use crate::support::faulty_store::{Fault, Faults};
use crate::support::rig::*;

/// Each reply depends on the history alone, so it is the same whichever process asks.
async fn script(turn: Turn) -> Result<Reply, ModelError> {
    let effect = |name: &str| probe(&format!("{} {name}", turn.task()), 1);
    Ok(match (turn.task(), turn.replies()) {
        ("root", 0) => spawn(["worker", "steered", "victim"])
            .and_call("sessions_spawn", json!({"task": "failing", "model": "down"}))
            .and_call("sessions_spawn", json!({"task": "late", "label": "late", "runTimeoutSeconds": 3}))
            .and_call("change", effect("first"))
            .and_call("sessions_yield", "{}"),
        ("worker", 0) => {
            Reply::call("look", effect("a")).and_call("look", effect("b")).and_call("change", effect("c"))
        }
        ("worker", 1) => Reply::default(),
        ("victim", 0) => spawn_and_join(["grandchild"]),
        ("failing", _) => return Err(ModelError::new(ErrorClass::Server, "down")),
        ("steered", 0) if turn.heard("new course") == 0 => {
            Reply::call("change", probe("steered hang", FOR_EVER))
        }
        ("steered" | "grandchild" | "late", _) if turn.heard("new course") == 0 => {
            std::future::pending().await
        }
        (task, _) => Reply::text(format!("RESULT[{task}]")),
    })
}

/// What the user does. A command that was not acknowledged is sent again after the restart.
#[derive(Default)]
struct User {
    orders_given: usize,
}

impl User {
    async fn run_to_end(&mut self, process: &Process) -> Result<Handle, Error> {
        let root = process.spawn("main", "root").key("job").await?;
        while self.orders_given < 3 {
            pass(5).await;
            let target = match process.find(["steered", "victim", "steered"][self.orders_given]).await {
                Err(Error::UnknownTarget { .. }) if process.faults.lock().is_dead => {
                    return Err(Error::ShutDown);
                }
                found => found?,
            };
            let result = match self.orders_given {
                0 => target.send("to be cleared").await.map(drop),
                1 => target.kill().await,
                _ => target.steer("new course").await.map(drop),
            };
            match result {
                Ok(()) | Err(Error::TooLate { .. }) => self.orders_given += 1,
                Err(error) => return Err(error),
            }
        }
        tokio::time::timeout(std::time::Duration::from_secs(600), root.wait())
            .await
            .expect("the tree stalled")?;
        Ok(root)
    }
}

/// Returns the number of writes of the first process.
async fn run(open: Opener, planned: Option<(usize, Fault)>, resting_sessions: usize) -> usize {
    let rig = Rig::new(script);
    // A model that is answering other sessions gets more retries, so the agent that must fail has a separate model.
    let down = Agent::new(rig.model.clone().named("down"));
    let mut rig =
        rig.tuned(move |builder| builder.resting_sessions(resting_sessions).agent("other", down.clone()));
    rig.open = open;
    let (mut user, mut recorded_before) = (User::default(), HashSet::new());
    let mut process = rig.try_start(Faults { planned, ..Faults::default() }).await.unwrap();
    let survived = user.run_to_end(&process).await.is_ok() && !process.faults.lock().is_dead;
    let writes = process.faults.lock().writes;
    let requests_before = rig.model.turns().len();
    if !survived {
        assert!(
            matches!(planned, Some((_, Fault::FailBefore | Fault::DieAfter))),
            "{planned:?} stopped the supervisor"
        );
        process.crash().await;
        let reader = rig.passive_supervisor().await;
        for row in reader.sessions().await.unwrap() {
            let log = kinds(&reader.handle(row.clone())).await;
            let replies = log.iter().filter(|kind| matches!(kind, EventKind::MessageEnd { .. })).count();
            recorded_before.insert((row.spec.task, replies));
        }
        process = rig.start().await;
    }
    let root = user.run_to_end(&process).await.unwrap();
    check(&rig, &process, &root).await;

    // An empty reply is not in the history, but its nudge is.
    for turn in &rig.model.turns()[requests_before..] {
        let answered = turn.replies() + turn.heard("reply was empty");
        let was_paid_for =
            recorded_before.iter().any(|(task, replies)| task == turn.task() && answered < *replies);
        assert!(!was_paid_for, "{} asked again for a recorded reply", turn.task());
    }
    process.shutdown().await.unwrap();
    writes
}

async fn check(rig: &Rig, process: &Process, root: &Handle) {
    assert_eq!(answer(root).await, "RESULT[root]");
    let mut ends = Vec::new();
    for row in process.sessions().await.unwrap() {
        let (session, outcome) = (process.handle(row.clone()), row.progress.outcome.unwrap());
        assert_eq!(
            (row.status, announcements(&session).await.len()),
            (Status::Ended, session.children().await.unwrap().len())
        );
        ends.push((row.spec.task, outcome.end_reason, kind(&outcome)));
    }
    let expected = [
        ("root", EndReason::Complete, None),
        ("worker", EndReason::Error, Some(FailureKind::NoAnswer)),
        ("steered", EndReason::Complete, None),
        ("victim", EndReason::Killed, None),
        ("failing", EndReason::Error, Some(FailureKind::Provider)),
        ("late", EndReason::Error, Some(FailureKind::Timeout)),
        ("grandchild", EndReason::Killed, None),
    ];
    assert_eq!(ends, expected.map(|(task, reason, kind)| (task.to_owned(), reason, kind)));
    let last = rig.last_turn("root");
    assert_eq!((last.heard("A subagent has ended"), last.heard("RESULT[steered]")), (5, 1));
    assert!((4..=5).contains(&rig.turns("failing").len()), "a restart reset the count of retries");

    let ledger = rig.ledger();
    let starts = |effect: &str| ledger.iter().filter(|line| **line == format!("start {effect}")).count();
    for (label, effect) in
        [("worker", "worker c"), ("agent:main:job", "root first"), ("steered", "steered hang")]
    {
        let told = results(&process.session(label).await).await;
        let is_unknown = told.iter().any(|(_, output)| output.starts_with("Outcome unknown"));
        assert!(
            starts(effect) == 1 || (starts(effect) == 0 && is_unknown),
            "{effect} ran {} times",
            starts(effect)
        );
    }
    assert!(ledger.contains(&"end worker a".into()) && ledger.contains(&"end worker b".into()));
}

async fn crash_everywhere(open: impl Fn() -> Opener, resting_sessions: usize) {
    let writes = run(open(), None, resting_sessions).await;
    assert!(writes > 40, "the scenario has only {writes} writes");
    for write in 0..writes {
        for fault in [Fault::FailBefore, Fault::DieAfter, Fault::LoseAcknowledgement] {
            println!("{fault:?} at write {write}");
            run(open(), Some((write, fault)), resting_sessions).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_commit_loses_and_repeats_nothing_in_memory() {
    crash_everywhere(in_memory, 256).await;
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_commit_loses_and_repeats_nothing_when_sessions_leave_memory_at_every_wait() {
    crash_everywhere(in_memory, 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_commit_loses_and_repeats_nothing_in_sqlite() {
    crash_everywhere(on_disk, 256).await;
}

#[cfg(feature = "cli")]
#[tokio::test(start_paused = true)]
async fn a_crash_at_any_commit_loses_and_repeats_nothing_in_postgres() {
    let Some(open) = crate::support::postgres::opener() else { return };
    crash_everywhere(open, 256).await;
}
