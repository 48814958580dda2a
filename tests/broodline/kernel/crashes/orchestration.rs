//! Checks, joins, questions, retries, restarts, forks, worktrees, workers and compaction.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use broodline::testing::Turn;
use broodline::{
    BoxError, Budget, Context, Error, ErrorClass, EventKind, FnTool, Handle, ModelError, Reply, Settings,
    Spec, Status, Worktree, Worktrees, async_trait,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::faulty_store::{Fault, Faults};
use crate::support::rig::*;

/// Each reply depends on the history alone, so it is the same whichever process asks.
async fn script(turn: Turn) -> Result<Reply, ModelError> {
    let checked =
        json!({"outputSchema": {"type": "number"}, "check": "test", "worktree": true, "maxTokens": 90_000});
    Ok(match (name(&turn), turn.replies()) {
        _ if turn.last() == "fork" => Reply::text("RESULT[fork]"),
        ("root", 0) => {
            let reply =
                spawn(["racing", "asking", "restarting", "overflowing"]).and_spawn("checked", checked);
            reply
                .and_spawn("2", json!({"agentId": "sum"}))
                .and_spawn("aide", json!({"mode": "session"}))
                .and_join()
        }
        ("root", _)
            if turn.heard("May I?") > 0
                && turn
                    .messages
                    .iter()
                    .flat_map(|said| said.calls())
                    .all(|call| call.name != "subagents") =>
        {
            Reply::default().and_order("answer", "asking", "yes, you may").and_join()
        }
        ("racing", 0) => {
            let reply = spawn(["hare", "tortoise"])
                .and_spawn("fork", json!({"context": "fork", "cleanup": "delete"}));
            reply.and_call("sessions_yield", json!({"until": 2, "killRest": true}))
        }
        ("tortoise", _) => std::future::pending().await,
        ("asking", 0) => Reply::call("ask", json!({"question": "May I?"})),
        ("asking", _) => Reply::text(format!("RESULT[{}]", turn.last())),
        ("restarting", 0) => {
            spawn(["bystander"]).and_spawn("flaky", json!({"onFailure": "restart_all"})).and_join()
        }
        ("bystander", _) if turn.heard("new attempt") == 0 => std::future::pending().await,
        ("flaky", _) if turn.heard("new attempt") == 0 => {
            pass(5).await;
            return Err(ModelError::new(ErrorClass::BadRequest, "poisoned"));
        }
        ("overflowing", 0) => Reply::call("look", probe(&"x".repeat(30_000), 0)),
        ("overflowing", _) if turn.last().len() > 20_000 => {
            return Err(ModelError::new(ErrorClass::ContextOverflow, "too long"));
        }
        ("checked", 0) => Reply::text("no number"),
        ("checked", _) => Reply::text("7"),
        (name, _) => Reply::text(format!("RESULT[{name}]")),
    })
}

/// Tracks the worktrees that are open.
#[derive(Clone, Default)]
struct OpenWorktrees(Arc<Mutex<BTreeSet<String>>>);

#[async_trait]
impl Worktrees for OpenWorktrees {
    async fn open(&self, session: &Spec) -> Result<Settings, BoxError> {
        self.0.lock().insert(session.key.clone());
        Ok([("folder".into(), "own".into())].into())
    }

    async fn close(&self, session: &Spec) -> Option<Worktree> {
        self.0.lock().remove(&session.key);
        Some(Worktree::new("own", "topic"))
    }
}

async fn sum(cx: Context, last: u32) -> Result<u32, BoxError> {
    let (done, mut sum) = cx.last_checkpoint()?.unwrap_or((0, 0));
    for n in done + 1..=last {
        sum += cx.spawn_worker("square", n).await?.output::<u32>().await?;
        cx.checkpoint(&(n, sum)).await?;
    }
    Ok(sum)
}

/// The user runs the tree, and then retries one leaf of it.
async fn run_to_end(process: &Process) -> Result<Handle, Error> {
    process.set_shared_budget("all", Budget::default().max_tokens(10_000_000)).await?;
    let root = process.spawn("main", "root").key("job").shared_budget("all").await?;
    for _ in 0..2 {
        tokio::time::timeout(Duration::from_secs(600), root.wait()).await.expect("the tree stalled")?;
        let hare = process.find("hare").await?;
        if hare.row().await?.progress.restarts == 0 {
            hare.retry().timeout(Duration::from_secs(999)).await?;
        }
    }
    Ok(root)
}

/// Returns the number of writes of the first process, and the kinds of event that were stored.
async fn run(
    open: Opener,
    planned: Option<(usize, Fault)>,
    resting_sessions: usize,
) -> (usize, BTreeSet<String>) {
    let opened = OpenWorktrees::default();
    let worktrees = opened.clone();
    let exec = || FnTool::new("exec", "", async |_, _: Value| Ok("passed"));
    let rig = Rig::new(script)
        .limits(|limits| limits.max_children(7))
        .shaped(move |agent| agent.spawns(["main", "sum"]).tool(exec()));
    let mut rig = rig.tuned(move |builder| {
        let builder =
            builder.resting_sessions(resting_sessions).worktrees(worktrees.clone()).lane("subagent", 20);
        builder.worker("sum", sum).worker("square", async |_, n: u32| Ok(n * n))
    });
    rig.open = open;
    let mut process = rig.try_start(Faults { planned, ..Faults::default() }).await.unwrap();
    let survived = run_to_end(&process).await.is_ok() && !process.faults.lock().is_dead;
    let writes = process.faults.lock().writes;
    if !survived {
        assert!(
            matches!(planned, Some((_, Fault::FailBefore | Fault::DieAfter))),
            "{planned:?} stopped the supervisor"
        );
        process.crash().await;
        process = rig.start().await;
    }
    assert_eq!(answer(&run_to_end(&process).await.unwrap()).await, "RESULT[root]");
    let last = rig.last_turn("root");
    let results = [
        "[yes, you may]",
        "[restarting]",
        "[overflowing]",
        "[aide]",
        "\n7\n",
        "\n5\n",
        "branch topic",
        "checked: yes",
    ];
    assert_eq!((results.map(|text| last.heard(text)), last.heard("[racing]")), ([1; 8], 2));
    assert!(opened.0.lock().is_empty() && process.find("fork").await.is_err());

    let (rows, mut types) = (process.sessions().await.unwrap(), BTreeSet::new());
    assert_eq!(rows.len(), 14);
    for row in rows {
        let log = kinds(&process.handle(row.clone())).await;
        assert_eq!(row.status, Status::Ended);
        assert_eq!(
            row.progress.outcome.unwrap().is_complete(),
            row.spec.task != "tortoise",
            "{}",
            row.spec.task
        );
        if let Some(parent) = row.spec.parent {
            let heard = kinds(&process.find(&parent.to_string()).await.unwrap()).await;
            let heard = heard
                .iter()
                .filter(|kind| matches!(kind, EventKind::Announced { child, .. } if *child == row.spec.id));
            assert_eq!(
                heard.count(),
                log.iter().filter(|kind| matches!(kind, EventKind::Ended(_) | EventKind::Idle(_))).count()
            );
        }
        types.extend(log.iter().map(|kind| json!(kind)["type"].as_str().unwrap().to_owned()));
    }
    process.shutdown().await.unwrap();
    (writes, types)
}

async fn crash_everywhere(open: impl Fn() -> Opener, resting_sessions: usize, faults: &[Fault]) {
    let (writes, types) = run(open(), None, resting_sessions).await;
    let expected = "answer_sent answered asked check_end check_start checkpointed compaction_end dismissed idle \
        question_heard recalled reconfigured reopened restarted_all restarting returned started_over worktree_closed \
        worktree_opened";
    expected.split(' ').for_each(|name| assert!(types.contains(name), "the scenario has no {name}"));
    for write in 0..writes {
        for fault in faults {
            println!("{fault:?} at write {write}");
            run(open(), Some((write, *fault)), resting_sessions).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn orchestration_survives_a_crash_at_any_commit_in_memory() {
    crash_everywhere(in_memory, 0, &[Fault::FailBefore, Fault::DieAfter, Fault::LoseAcknowledgement]).await;
}

#[tokio::test(start_paused = true)]
async fn orchestration_survives_a_crash_at_any_commit_in_sqlite() {
    crash_everywhere(on_disk, 256, &[Fault::DieAfter]).await;
}

#[cfg(feature = "cli")]
#[tokio::test(start_paused = true)]
async fn orchestration_survives_a_crash_at_any_commit_in_postgres() {
    let Some(open) = crate::support::postgres::opener() else { return };
    crash_everywhere(open, 256, &[Fault::DieAfter]).await;
}
