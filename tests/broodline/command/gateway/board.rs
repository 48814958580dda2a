//! The board's stream of tiles.

use serde_json::{Value, json};

use super::{Fixture, fixture};
use crate::command::column;
use crate::support::model_server::{Answer, ModelServer, Piece};
use crate::support::project::Project;
use crate::support::served::{EventStream, Served};

async fn snapshot(feed: &mut EventStream) -> (Vec<Value>, Value) {
    let mut tiles = Vec::new();
    let ready = feed.until(|sent| {
        tiles.extend(sent.data.as_array().into_iter().flatten().cloned());
        sent.name == "ready"
    });
    let ready = ready.await.data;
    (tiles, ready)
}

async fn tile(feed: &mut EventStream, title: &str, field: &str, value: &str) {
    let is_it = |tile: &Value| tile["title"] == title && tile[field] == value;
    feed.until(|sent| sent.data.as_array().unwrap().iter().any(is_it)).await;
}

#[tokio::test]
async fn the_snapshot_has_the_newest_trees_and_every_unfinished_one() {
    let Fixture { served, server, .. } = &fixture("").await;
    served.task("hang").await;
    server.asked_in_all(1).await;
    let old = served.task("spawn old").await;
    served.settled(&old).await;
    served.settled(&served.task("spawn new").await).await;
    let mut feed = served.feed("/api/board?runs=1").await;
    let (tiles, ready) = snapshot(&mut feed).await;
    assert_eq!(
        (column(&tiles, "title"), ready),
        (json!(["spawn new", "new", "hang"]), json!({"more": true}))
    );
    let (tiles, ready) = snapshot(&mut served.feed("/api/board").await).await;
    assert_eq!((tiles.len(), ready), (5, json!({"more": false})));

    served.post(&format!("{old}/retry"), json!({})).await.ok();
    tile(&mut feed, "old", "status", "ended").await;
}

#[tokio::test]
async fn changes_follow_whichever_process_makes_them() {
    let Fixture { served, project, gate, .. } = &fixture(crate::support::project::UNATTENDED).await;
    let mut feed = served.feed("/api/board").await;
    snapshot(&mut feed).await;
    served.task("spawn exec tail -f /dev/null").await;
    tile(&mut feed, "exec tail -f /dev/null", "tool", "exec").await;

    let elsewhere = project.start(&["run", "spawn slow"]);
    tile(&mut feed, "slow", "status", "running").await;
    gate.open();
    tile(&mut feed, "slow", "end_reason", "complete").await;
    elsewhere.finish().await.succeeded();
    project.run(&["run", "quick"]).await.succeeded();
    tile(&mut feed, "quick", "end_reason", "complete").await;
}

#[tokio::test]
async fn a_long_call_that_streams_is_told_from_one_that_is_silent() {
    let server = ModelServer::start(|seen| match seen.last() {
        "silent" => Answer::hang(),
        _ => Answer::Stream(vec![Piece::Repeat(
            "data: {\"choices\": [{\"delta\": {\"content\": \"a \"}}]}\n\n",
        )]),
    })
    .await;
    let project = Project::new(&server, "");
    let served = Served::start(&project).await;
    served.task("silent").await;
    let talker = served.post("/api/runs", json!({"task": "talk"})).await.ok();
    let streaming = served.feed("/api/board").await.until(|sent| sent.name == "streaming").await;
    assert_eq!(streaming.data, json!([talker["id"]]));
}
