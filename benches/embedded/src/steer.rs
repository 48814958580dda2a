//! A thousand agents each stream fifty tokens a second to a subscriber, and call a tool every five to ten seconds.

use std::process::Stdio;
use std::time::{Duration, Instant};

use broodline::store::Sqlite;
use broodline::{Agent, BoxError, FnTool, Limits, Reply, Request, Supervisor};
use serde_json::{Map, Value, json};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::gauges::percentile_ms;
use crate::model::{model, spawn_and_join};

const AGENTS: usize = 1_000;
const TOKEN: Duration = Duration::from_millis(20);
const ORDER: &str = "change course";

async fn reply(request: Request<'_>, steered: mpsc::UnboundedSender<Instant>) -> Reply {
    if request.messages[0].text() == "root" {
        return spawn_and_join(AGENTS);
    }
    if request.messages.last().is_some_and(|last| last.text().ends_with(ORDER)) {
        let _ = steered.send(Instant::now());
    }
    let spread = u32::from_str_radix(&request.session.short(), 16).unwrap_or_default();
    for _ in 0..250 + spread % 250 {
        request.stream_text("word ");
        sleep(TOKEN).await;
    }
    Reply::call("look", json!({"at": request.messages.len()}))
}

pub(crate) async fn measure(binary: &str) -> Result<Value, BoxError> {
    let commit_ms = crate::floor::commit_ms(1_000)?;
    let (steered, mut requests) = mpsc::unbounded_channel();
    let streamer = model(move |request| Box::pin(reply(request, steered.clone())));
    let look = FnTool::new("look", "Looks.", |_, _: Map<String, Value>| async { Ok("seen") });
    let supervisor = Supervisor::builder(Sqlite::open(crate::STORE)?)
        .limits(Limits::default().max_children(AGENTS as u32).max_agents(AGENTS as u32))
        .lane("subagent", AGENTS)
        .agent("main", Agent::new(streamer).tool(look))
        .start()
        .await?;
    let root = supervisor.spawn("main", "root").await?;
    let mut events = root.events(0);
    tokio::spawn(async move { while let Ok(Some(_)) = events.next().await {} });
    sleep(Duration::from_secs(5)).await;

    let (children, mut inside, mut outside) = (root.children().await?, Vec::new(), Vec::new());
    for child in &children {
        sleep(Duration::from_millis(7)).await;
        let start = Instant::now();
        supervisor.handle(child.clone()).steer(ORDER).await?;
        inside.push(requests.recv().await.ok_or("the model is gone")? - start);
    }
    for (child, pause) in children.iter().zip(0..200) {
        // Pauses of every length, so that the steers fall anywhere between two polls.
        sleep(Duration::from_millis(pause % 50)).await;
        let (start, mut command) = (Instant::now(), tokio::process::Command::new(binary));
        let status = command
            .args(["--state", crate::STATE, "steer", &child.spec.id.to_string(), ORDER])
            .stdout(Stdio::null())
            .status()
            .await?;
        status.success().then_some(()).ok_or("the steer was refused")?;
        outside.push(requests.recv().await.ok_or("the model is gone")? - start);
    }
    Ok(json!({
        "commit_ms": commit_ms,
        "inside_p50_ms": percentile_ms(&inside, 50),
        "inside_p99_ms": percentile_ms(&inside, 99),
        "outside_p99_ms": percentile_ms(&outside, 99),
    }))
}
