//! What a spawn makes, and the limits on it.

use broodline::testing::ScriptedModel;
use broodline::{Agent, Reply, ToolStatus};
use serde_json::json;

use crate::support::assert_contains;
use crate::support::rig::*;

async fn max_children_counts_live_children_and_its_refusal_names_it() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn(["a", "b", "refused"])),
        // By now both have ended, though the parent has not read their results.
        ("root", 1) => (60, spawn_and_join(["c"])),
        _ => (1, Reply::text("done")),
    });
    let rig = rig.limits(|limits| limits.max_children(2));
    let (_process, root) = rig.begin().await;
    answer(&root).await;
    let tasks: Vec<_> = root.children().await.unwrap().into_iter().map(|row| row.spec.task).collect();
    assert_eq!(tasks, ["a", "b", "c"]);
    assert_contains(&results(&root).await[2].1, &["forbidden", "max_children (2)"]);
}

async fn max_agents_holds_between_racing_parents_and_across_a_crash() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn_and_join(["a", "b", "c"])),
        ("a" | "b" | "c", 0 | 1) => (10, spawn_and_join(["leaf"; 2])),
        _ => (0, Reply::text("done")),
    });
    let rig = rig.limits(|limits| limits.max_agents(11));
    let (process, _) = rig.begin().await;
    pass(15).await;
    process.crash().await;
    let process = rig.start().await;
    process.outcome("root").await;
    assert_eq!(process.sessions().await.unwrap().len(), 12);
    assert_eq!(
        ["a", "b", "c"].map(|task| rig.last_turn(task).heard("max_agents (11)")).iter().sum::<usize>(),
        4
    );
}

#[tokio::test(start_paused = true)]
async fn a_leaf_cannot_spawn_before_or_after_a_steer_or_a_restart() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn_and_join(["one"])),
        ("one", 0) => (0, spawn_and_join(["two"])),
        ("two", 0..3) => (10, spawn(["three"])),
        _ => (0, Reply::text("done")),
    });
    let (process, _) = rig.begin().await;
    pass(15).await;
    process.session("two").await.steer("spawn anyway").await.unwrap();
    pass(15).await;
    process.crash().await;
    let process = rig.start().await;
    process.outcome("root").await;
    assert_eq!(process.sessions().await.unwrap().len(), 3);
    assert_eq!(rig.last_turn("two").heard("max_spawn_depth is 2"), 3);
}

#[tokio::test(start_paused = true)]
async fn a_child_runs_on_the_model_that_its_row_names_through_a_steer_and_a_restart() {
    let named = |name: &'static str| {
        ScriptedModel::new(move |_| async move {
            pass(10).await;
            Ok(Reply::text(name))
        })
        .named(name)
    };
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => {
            let specs = [
                json!({"task": "t", "agentId": "", "model": null}),
                json!({"task": "t", "agentId": "small", "label": "steered"}),
                json!({"task": "t", "agentId": "small", "model": "tiny"}),
                json!({"task": "t", "agentId": "plain"}),
            ];
            (0, specs.iter().fold(Reply::default(), |reply, spec| reply.and_call("sessions_spawn", spec)))
        }
        _ => (0, Reply::text("scripted")),
    });
    let rig = rig.tuned(move |builder| {
        builder
            .agent("small", Agent::new(named("small")))
            .agent("tiny", Agent::new(named("tiny")))
            .agent("plain", Agent::default())
    });
    let (process, _) = rig.begin().await;
    pass(1).await;
    process.session("steered").await.steer("again").await.unwrap();
    process.crash().await;
    let root = rig.start().await.session("root").await;
    answer(&root).await;
    let children = root.children().await.unwrap();
    for (row, model) in children.iter().zip(["scripted", "small", "tiny", "scripted"]) {
        assert_eq!(
            (row.spec.model.as_str(), row.progress.outcome.clone().unwrap().result.unwrap().as_str()),
            (model, model)
        );
        assert_eq!(row.spec.key, format!("agent:{}:subagent:{}", row.spec.agent, row.spec.id));
    }
    assert_eq!(children.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_spawn_that_makes_no_sense_makes_no_child_and_says_why() {
    let cases = [
        (json!({}), "missing field `task`"),
        (json!({"task": " "}), "task is empty"),
        (json!({"task": "t", "agentId": "nobody"}), "the agents are: main"),
        (json!({"task": "t", "model": "nothing"}), "the models are: scripted"),
        (json!({"task": "t", "runTimeoutSeconds": -1}), "runTimeoutSeconds must be"),
        (json!({"task": "t", "label": "two\nlines"}), "label must be one line"),
        (json!({"task": "t", "placement": "cloud"}), "unknown field `placement`"),
    ];
    for (arguments, cause) in cases {
        let rig = Rig::timed(move |turn| {
            (
                0,
                if turn.replies() == 0 {
                    Reply::call("sessions_spawn", &arguments)
                } else {
                    Reply::text("done")
                },
            )
        });
        let (_process, root) = rig.begin().await;
        answer(&root).await;
        let (status, output) = results(&root).await.remove(0);
        assert_contains(output, &[cause]);
        assert_eq!((status, root.children().await.unwrap()), (ToolStatus::Error, vec![]));
    }
}

on_both_runtimes!(
    max_children_counts_live_children_and_its_refusal_names_it,
    max_agents_holds_between_racing_parents_and_across_a_crash,
);
