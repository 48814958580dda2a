//! `steer`, `send` and `kill` from another terminal.

use serde_json::json;

use super::{join, spawn};
use crate::support::assert_contains;
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::Project;

async fn parent_and_child() -> ModelServer {
    ModelServer::start(|seen| match (seen.task(), seen.replies()) {
        ("root", 0) => Answer::calls(&[spawn("child"), spawn("twin"), spawn("twin"), join()]),
        ("root", _) => {
            Answer::text(&format!("{} {}", seen.heard("did as told"), seen.heard("outcome: killed")))
        }
        _ if seen.heard("new course") == 1 => {
            Answer::text(&format!("did as told, with {} old", seen.heard("old message")))
        }
        _ => Answer::hang(),
    })
    .await
}

#[tokio::test]
async fn orders_from_another_process_reach_a_running_tree() {
    let server = parent_and_child().await;
    let project = Project::new(&server, "");
    let run = project.start(&["run", "root"]);
    tokio::join!(server.asked("child", 1), server.asked("twin", 2));
    project.run(&["send", "child", "old message"]).await.succeeded();
    project.run(&["steer", "child", "new course"]).await.succeeded();
    project.run(&["kill", "twin"]).await.failed(1, &["`twin` names 2 sessions", "use an id", "s ago)"]);
    project.run(&["kill", "nobody"]).await.failed(1, &["`nobody`", "broodline tree"]);
    let rows = project.rows().await;
    project.run(&["kill", rows[2]["key"].as_str().unwrap()]).await.succeeded();
    let short = &rows[3]["id"].as_str().unwrap()[..8];
    project.run(&["kill", short]).await.printed(0, &[&format!("Killed twin ({short}).")]);
    assert_eq!(run.finish().await.succeeded(), "1 2");
    assert_eq!(project.rows().await[1]["result"], "did as told, with 0 old");
    for late in [&["steer", "child", "more"][..], &["send", "child", "more"], &["kill", "child"]] {
        project.run(late).await.failed(1, &["too late"]);
    }
}

#[tokio::test]
async fn an_acknowledged_kill_survives_sigkill_and_resume_asks_no_model() {
    let server = parent_and_child().await;
    let project = Project::new(&server, "");
    let run = project.start(&["run", "--session", "job", "root"]);
    tokio::join!(server.asked("child", 1), server.asked("twin", 2));
    run.kill_9().await;
    assert_contains(project.run(&["tree"]).await.stderr, &["1 tree was interrupted"]);
    project.run(&["kill", "job"]).await.succeeded();
    project.run(&["resume"]).await.failed(1, &["the run was killed"]);
    assert_eq!(project.run(&["resume"]).await.stderr, "Nothing to resume.\n");
    assert_eq!(
        project.rows().await.iter().map(|row| row["end_reason"].clone()).collect::<Vec<_>>(),
        vec![json!("killed"); 4]
    );
    assert_eq!(server.requests().len(), 4);
    project.run(&["run", "--session", "job", "more"]).await.failed(1, &["was killed", "another name"]);
}
