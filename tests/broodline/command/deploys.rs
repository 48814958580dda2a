//! What the command line shows of a worker that waits for a deploy.

use broodline::store::Sqlite;
use broodline::{Error, Supervisor};
use serde_json::json;

use super::gateway::scripted_server;
use crate::support::project::Project;
use crate::support::{assert_contains, until};

#[tokio::test]
async fn tree_and_log_say_why_a_worker_waits_for_a_deploy() {
    let (server, _) = scripted_server().await;
    let project = Project::new(&server, "");
    project.run(&["run", "hello"]).await.succeeded();
    let builder = Supervisor::builder(Sqlite::open(project.state("store.db")).unwrap())
        .worker("order", async |_, (): ()| Err::<(), _>(Error::incompatible("it has no currency").into()));
    let service = builder.start().await.unwrap();
    let order = service.spawn_worker("order", ()).label("order").await.unwrap();
    until("the wait", async || order.row().await.unwrap().progress.incompatible).await;

    let tree = project.run(&["tree"]).await;
    assert_contains(tree.succeeded(), &["waiting for deploy"]);
    assert_contains(&tree.stderr, &["it has no currency"]);
    let row = project.rows().await.pop().unwrap();
    assert_eq!(
        json!([row["waiting"]["reason"], row["incompatible"]]),
        json!(["deploy", "it has no currency"])
    );
    assert_contains(project.run(&["log", "order"]).await.succeeded(), &["waits for a deploy", "no currency"]);
}
