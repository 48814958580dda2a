//! Workers, which are sessions whose body is a function.

use std::sync::Arc;

use broodline::store::Memory;
use broodline::{Context, EndReason, Error, FailureKind, Reply, Supervisor};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use serde_json::json;

use crate::support::assert_contains;
use crate::support::rig::*;

fn echoing() -> Rig {
    Rig::timed(|turn| (10, Reply::text(name(turn).to_uppercase())))
}

async fn after_a_crash_a_worker_resumes_from_its_checkpoint_and_finds_its_children() {
    let steps = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&steps);
    let rig = echoing().tuned(move |builder| {
        let seen = Arc::clone(&seen);
        builder.worker("chain", move |cx: Context, words: Vec<String>| {
            let seen = Arc::clone(&seen);
            async move {
                let mut done: Vec<String> = cx.last_checkpoint()?.unwrap_or_default();
                for word in &words[done.len()..] {
                    seen.lock().push(word.clone());
                    done.extend(cx.spawn("main", word).model("scripted").await?.wait().await?.result);
                    cx.checkpoint(&done).await?;
                }
                Ok(done)
            }
        })
    });
    let process = rig.start().await;
    process.spawn_worker("chain", ["a", "b", "c"]).label("root").await.unwrap();
    pass(15).await;
    process.crash().await;
    let root = rig.start().await.session("root").await;
    assert_eq!(root.output::<Vec<String>>().await.unwrap(), ["A", "B", "C"]);
    assert_eq!(*steps.lock(), ["a", "b", "b", "c"]);
    assert_eq!((root.children().await.unwrap().len(), announcements(&root).await.len()), (3, 3));
}

async fn workers_that_wait_for_each_other_deadlock_no_lane_and_pass_no_limit() {
    let rig = echoing().limits(|limits| limits.max_children(2).max_spawn_depth(3).max_agents(100)).tuned(
        |builder| {
            builder.lane("subagent", 1).worker("count", async |cx: Context, depth: u32| {
                let child = async |n: u32| {
                    cx.spawn_worker("count", depth - 1).key(n.to_string()).await?.output::<u32>().await
                };
                pass(1).await;
                Ok(1 + try_join_all((0..4).filter(|_| depth > 0).map(child)).await?.iter().sum::<u32>())
            })
        },
    );
    let process = rig.start().await;
    let root = process.spawn_worker("count", 3).await.unwrap();
    for _ in 0..20 {
        pass(3).await;
        assert!(root.children().await.unwrap().iter().filter(|row| !row.status.is_settled()).count() <= 2);
    }
    assert_eq!(answer(&root).await, "85");
    assert_contains(ended(&process.spawn_worker("count", 4).await.unwrap()).await, &["max_spawn_depth is 3"]);
}

async fn a_steer_runs_a_worker_again_with_the_instruction_and_a_kill_drops_it_and_its_children() {
    let rig = echoing().tuned(|builder| {
        builder.worker("wait", async |cx: Context, (): ()| {
            cx.spawn("main", "child").await?;
            match cx.instruction() {
                Some(instruction) => Ok(instruction.to_owned()),
                None => std::future::pending().await,
            }
        })
    });
    let process = rig.start().await;
    let (steered, killed) =
        (process.spawn_worker("wait", ()).await.unwrap(), process.spawn_worker("wait", ()).await.unwrap());
    pass(1).await;
    assert_contains(steered.send("hello").await.unwrap_err(), &["is a worker"]);
    steered.steer("stop now").await.unwrap();
    killed.kill().await.unwrap();
    assert_eq!(steered.output::<String>().await.unwrap(), "stop now");
    assert!(matches!(killed.output::<String>().await, Err(Error::Incomplete { .. })));
    for (worker, reason) in [(steered, EndReason::Complete), (killed, EndReason::Killed)] {
        assert_eq!(
            announcements(&worker).await.iter().map(|end| end.end_reason).collect::<Vec<_>>(),
            [reason]
        );
    }
}

async fn a_worker_can_race_its_children_and_kill_the_losers() {
    let rig = Rig::timed(|turn| (name(turn).parse().unwrap(), Reply::text(name(turn)))).tuned(|builder| {
        builder.worker("race", async |cx: Context, (): ()| {
            let runners =
                try_join_all(["30", "10", "20"].map(|task| cx.spawn("main", task).into_future())).await?;
            let winners = cx.first_complete(1, &runners).await?;
            cx.kill_children().await?;
            Ok(winners[0].text().await?)
        })
    });
    let root = rig.start().await.spawn_worker("race", ()).await.unwrap();
    assert_eq!(root.output::<String>().await.unwrap(), "10");
    assert_eq!(
        announcements(&root).await.iter().filter(|end| end.end_reason == EndReason::Killed).count(),
        2
    );
}

async fn a_model_can_spawn_a_worker_that_its_agent_lists_and_a_bad_input_is_refused() {
    let rig = Rig::timed(|turn| match turn.replies() {
        0 => (
            0,
            spawn_with("21", json!({"agentId": "double"}))
                .and_spawn("many", json!({"agentId": "double"}))
                .and_join(),
        ),
        _ => (0, Reply::text(turn.last())),
    });
    let rig = rig
        .shaped(|agent| agent.spawns(["double"]))
        .tuned(|builder| builder.worker("double", async |_, n: u32| Ok(2 * n)));
    let (process, root) = rig.begin().await;
    assert_contains(answer(&root).await, &["\n42\n"]);
    assert_contains(&outputs(&root).await[1], &["not the JSON that this worker takes"]);
    assert!(matches!(process.spawn_worker("double", "many").await, Err(Error::Invalid(_))));
}

#[tokio::test(start_paused = true)]
async fn an_error_ends_a_worker_and_a_panic_restarts_it_until_it_is_a_crash_loop() {
    let rig = echoing().tuned(|builder| {
        builder.worker("faulty", async |cx: Context, panics: bool| {
            cx.checkpoint(&"the same").await?;
            assert!(!panics, "the worker panics on request");
            Err::<(), _>("no luck".into())
        })
    });
    let process = rig.start().await;
    for (panics, expected, cause) in
        [(false, FailureKind::Worker, "no luck"), (true, FailureKind::CrashLoop, "panics on request")]
    {
        let outcome = ended(&process.spawn_worker("faulty", panics).await.unwrap()).await;
        assert_eq!(kind(&outcome), Some(expected));
        assert_contains(outcome, &[cause]);
    }
}

async fn two_supervisors_in_one_process_do_not_meet() {
    let start = async |factor: u64| {
        let builder =
            Supervisor::builder(Memory::new()).lane("main", 1).worker("job", move |_, n: u64| async move {
                pass(n).await;
                Ok(factor * n)
            });
        builder.start().await.unwrap()
    };
    let (first, second) = (start(2).await, start(3).await);
    first.spawn_worker("job", FOR_EVER).key("same").await.unwrap();
    let job = second.spawn_worker("job", 5).key("same").await.unwrap();
    pass(1).await;
    first.shutdown().await.unwrap();
    assert_eq!((job.output::<u64>().await, second.sessions().await.unwrap().len()), (Ok(15), 1));
}

on_both_runtimes!(
    after_a_crash_a_worker_resumes_from_its_checkpoint_and_finds_its_children,
    workers_that_wait_for_each_other_deadlock_no_lane_and_pass_no_limit,
    a_steer_runs_a_worker_again_with_the_instruction_and_a_kill_drops_it_and_its_children,
    a_worker_can_race_its_children_and_kill_the_losers,
    a_model_can_spawn_a_worker_that_its_agent_lists_and_a_bad_input_is_refused,
    two_supervisors_in_one_process_do_not_meet,
);
