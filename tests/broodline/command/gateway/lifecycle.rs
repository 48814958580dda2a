//! Crashes, drains and reloads.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use super::{Fixture, fixture};
use crate::support::project::UNATTENDED;
use crate::support::served::{EventStream, Served, send};
use crate::support::{assert_contains, eventually};

#[tokio::test]
async fn after_sigkill_accepted_runs_end_and_a_stream_resumes_without_a_gap() {
    let Fixture { served, server, gate, project } = fixture("[lanes]\nmain = 1").await;
    let root = served.task("spawn slow").await;
    let mut before = served.feed(&format!("{root}/events")).await;
    let others = [served.task("slow 1").await, served.task("queued").await];
    server.asked("slow", 1).await;
    served.stop(Signal::KILL).await;
    let mut ids: Vec<_> = before.rest().await.iter().filter_map(|sent| sent.id).collect();

    gate.open();
    let served = Served::start(&project).await;
    let resumed = served
        .request(Method::GET, &format!("{root}/events"))
        .header("last-event-id", ids.last().copied().unwrap_or(0));
    ids.extend(EventStream::of(resumed).await.rest().await.iter().filter_map(|sent| sent.id));
    assert_eq!(ids, (1..=served.get(&root).await.ok()["seq"].as_u64().unwrap()).collect::<Vec<_>>());
    for other in others {
        assert_eq!(served.settled(&other).await["end_reason"], "complete");
    }
    assert_eq!(server.requests_of("queued").len(), 1);
}

#[tokio::test]
async fn sigterm_refuses_new_work_lets_a_call_finish_and_leaves_the_rest_for_the_next_start() {
    let Fixture { served, server, gate, project } =
        fixture("[gateway]\ndrain_timeout = \"10m\"\n[lanes]\nmain = 1").await;
    let (slow, queued) = (served.task("slow").await, served.task("queued").await);
    server.asked_in_all(1).await;
    let (mut events, mut board) =
        (served.feed(&format!("{slow}/events")).await, served.feed("/api/board").await);
    served.running.raise(Signal::TERM);
    eventually("the drain", async {
        while send(served.anonymous(Method::GET, "/health")).await.status != 503 {}
    })
    .await;
    served.post("/api/runs", json!({"task": "late"})).await.refused(503, &["shutting down"]);
    gate.open();
    assert_eq!(events.until(|sent| sent.data["type"] == "ended").await.data["result"], "heard slow");
    board.rest().await;
    served.running.finish().await.succeeded();
    assert_eq!(server.requests().len(), 1);
    assert_eq!(Served::start(&project).await.settled(&queued).await["result"], "heard queued");
}

#[tokio::test]
async fn a_reload_brings_running_trees_under_the_new_config_and_a_bad_one_changes_nothing() {
    let Fixture { served, server, gate, project } =
        &fixture(&format!("{UNATTENDED}[gateway]\ndrain_timeout = \"10m\"\n")).await;
    let config = project.read("broodline.toml");
    for (bad, cause) in [
        (format!("{config}nonsense = 1"), "line 11"),
        (config.replace("TEST_KEY", "NOT_SET"), "NOT_SET"),
        (format!("{config}[tools]\ndeny = [\"nothing\"]"), "matches no tool"),
    ] {
        project.write("broodline.toml", bad);
        served.post("/api/reload", json!({})).await.refused(400, &["the old config still runs", cause]);
    }
    let root = served.task("slow").await;
    let mut events = served.feed(&format!("{root}/events")).await;
    server.asked_in_all(1).await;
    served.post(&format!("{root}/send"), json!({"message": "more"})).await.ok();

    project.write("broodline.toml", format!("{config}[tools]\ndeny = [\"exec\"]\n[agents.new]"));
    served.post("/api/reload", json!({})).await.ok();
    served.settled(&served.run(json!({"task": "t", "agent": "new"})).await).await;
    gate.open();
    let ids: Vec<_> = events.rest().await.iter().filter_map(|sent| sent.id).collect();
    assert_eq!(ids, (1..=served.get(&root).await.ok()["seq"].as_u64().unwrap()).collect::<Vec<_>>());
    let has_exec: Vec<_> =
        server.requests_of("slow").iter().map(|seen| seen.tools().contains(&"exec")).collect();
    assert_eq!(has_exec, [true, false]);
}

#[tokio::test]
async fn the_owners_agent_reads_the_status_and_reloads_and_its_subagents_cannot() {
    let Fixture { served, server, project, .. } = &fixture("").await;
    let result = async |task: &str| served.settled(&served.task(task).await).await["result"].to_string();
    project.write("broodline.toml", project.read("broodline.toml") + "[agents.new]");
    assert_contains(result(r#"call gateway {"action": "reload"}"#).await, &["The new config runs."]);
    assert_contains(
        result(r#"call gateway {"action": "status"}"#).await,
        &["new", "lanes", "max_unfinished"],
    );
    project.write("broodline.toml", "model = ");
    assert_contains(
        result(r#"call gateway {"action": "reload"}"#).await,
        &["the old config still runs", "line 1"],
    );
    result("spawn child").await;
    assert!(!server.requests_of("child")[0].tools().contains(&"gateway"));
}

#[tokio::test]
async fn it_runs_what_another_terminal_sends_and_leaves_another_configs_trees_alone() {
    let Fixture { served, server, project, .. } = &fixture("").await;
    project.run(&["run", "--session", "chat", "one"]).await.succeeded();
    project.run(&["send", "chat", "two"]).await.succeeded();
    server.asked("one", 2).await;

    project.write("other.toml", project.read("broodline.toml"));
    project.run(&["run", "--config", "other.toml", "theirs"]).await.succeeded();
    let theirs = crate::support::served::path_of(&project.rows().await[1]);
    served.post(&format!("{theirs}/retry"), json!({})).await.refused(409, &["another config"]);
}

#[cfg(feature = "otlp")]
#[tokio::test]
async fn spans_reach_a_collector_and_hold_no_prompt() {
    let (sender, mut bodies) = tokio::sync::mpsc::unbounded_channel();
    let collect = async move |body: axum::body::Bytes| {
        sender.send(String::from_utf8_lossy(&body).into_owned()).unwrap()
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async {
        axum::serve(listener, axum::Router::new().route("/v1/traces", axum::routing::post(collect))).await
    });
    let (server, _) = super::scripted_server().await;
    let project = crate::support::project::Project::new(&server, "");
    let mut run = project.command(&["run", r#"call read {"path": "private-words"}"#]);
    crate::support::project::Running::from(run.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint))
        .finish()
        .await
        .succeeded();
    let sent: String = std::iter::from_fn(|| bodies.try_recv().ok()).collect();
    assert_contains(
        &sent,
        &["invoke_agent main", "chat big", "execute_tool read", "gen_ai.usage.input_tokens"],
    );
    assert!(!sent.contains("private-words"));
}

#[tokio::test]
async fn a_reload_lets_calls_finish_and_counts_them_and_only_sigterm_cuts_them_short() {
    let Fixture { served, server, gate, project } =
        fixture("[gateway]\ndrain_timeout = \"1ms\"\nmax_unfinished = 2\n").await;
    let slow = served.task("slow").await;
    server.asked_in_all(1).await;
    assert_eq!(served.post("/api/reload", json!({})).await.ok(), json!({"warning": null}));
    served.task("hang").await;
    server.asked("hang", 1).await;
    project.write("broodline.toml", project.read("broodline.toml") + "listen = \"127.0.0.1:0\"");
    assert_contains(
        &served.post("/api/reload", json!({})).await.ok()["warning"],
        &["`listen` needs a restart"],
    );
    served.said("`listen` needs a restart").await;

    served.post("/api/runs", json!({"task": "more"})).await.refused(429, &["max_unfinished (2)"]);
    assert_eq!(served.get("/api/status").await.ok()["trees"], 2);
    let lanes = served.get("/api/lanes").await.ok();
    assert_eq!(lanes.as_array().unwrap().iter().find(|lane| lane["name"] == "main").unwrap()["running"], 2);
    gate.open();
    assert_eq!(served.settled(&slow).await["result"], "heard slow");
    served.stop(Signal::TERM).await.succeeded();
    assert_eq!(server.requests().len(), 2);
}
