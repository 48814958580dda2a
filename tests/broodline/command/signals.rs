//! `broodline signal` and the gateway's route, with an agent that waits.

use serde_json::json;

use super::gateway::scripted_server;
use crate::support::project::Project;
use crate::support::served::Served;
use crate::support::{assert_contains, until};

const TASK: &str = r#"call wait {"topic": "paid"}"#;

async fn listening(project: &Project) {
    until("the wait", async || (project.rows().await.first()?["topics"] == json!(["paid"])).then_some(()))
        .await;
}

#[tokio::test]
async fn a_signal_from_another_process_survives_kill_9_and_keeps_its_digits() {
    let (server, _) = scripted_server().await;
    let project = Project::new(&server, "");
    let run = project.start(&["run", "--session", "job", TASK]);
    listening(&project).await;
    assert_contains(project.run(&["tree"]).await.succeeded(), &["waiting for signal", "; on paid"]);
    run.kill_9().await;

    project.run(&["signal", "job", "paid", "yes"]).await.failed(2, &["not JSON", "quotes"]);
    project.run(&["signal", "nobody", "paid"]).await.failed(1, &["nobody"]);
    let value = "123456789012345678901234567890";
    for receipt in ["receipt 1: stored", "receipt 2: stored"] {
        assert_eq!(project.run(&["signal", "job", "paid", value, "--key", "a"]).await.succeeded(), receipt);
    }
    assert_contains(project.run(&["resume"]).await.succeeded(), &[value]);
    assert_eq!(project.run(&["receipt", "job", "2"]).await.succeeded(), "receipt 2: repeat");
    assert_contains(project.run(&["log", "job"]).await.succeeded(), &["[signal paid]", "a repeat"]);

    let run = project.start(&["run", "--session", "job", TASK]);
    listening(&project).await;
    let mistyped = project.run(&["signal", "job", "piad"]).await;
    assert_contains(mistyped.succeeded(), &["stored"]);
    assert_contains(&mistyped.stderr, &["waits for a signal on paid"]);
    let sent =
        project.run_with_stdin(&["signal", "job", "paid", "-", "--wait"], b"\xef\xbb\xbf[-1]\r\n").await;
    assert_contains(sent.succeeded(), &["applied"]);
    assert_contains(run.finish().await.succeeded(), &["[-1]"]);
}

#[tokio::test]
async fn the_gateway_stores_a_signal_and_refuses_a_bad_or_late_one() {
    let (server, _) = scripted_server().await;
    let project = Project::new(&server, "");
    let served = Served::start(&project).await;
    let root = served.task(TASK).await;
    let path = format!("{root}/signal");
    assert_eq!(served.event(&root, "listening").await["topics"], json!(["paid"]));
    served.post(&path, json!({"value": 1})).await.refused(400, &["topic"]);
    served.post(&path, json!({"topic": ""})).await.refused(400, &["topic"]);
    assert_eq!(served.post(&path, json!({"topic": "other"})).await.ok(), json!({"receipt": 1}));
    served.post(&path, json!({"topic": "paid", "value": {"cents": 25}, "key": "a"})).await.ok();
    assert_contains(served.settled(&root).await["result"].as_str().unwrap(), &[r#"{"cents":25}"#]);
    served.post(&path, json!({"topic": "paid"})).await.refused(409, &["too late"]);
}
