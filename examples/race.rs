//! A race: a lead agent tries three ways at once. The first good answer wins, and the rest are killed.
//!
//! The model is scripted, so this runs with no key. A real one would make the same tool calls.

use std::time::Duration;

use broodline::store::Memory;
use broodline::testing::{ScriptedModel, Turn};
use broodline::{Agent, BoxError, EndReason, Reply, Supervisor};
use serde_json::json;
use tokio::time::sleep;

fn lead(turn: &Turn) -> Reply {
    if turn.replies() > 0 {
        let is_answer = |result: &&str| serde_json::from_str::<[u32; 2]>(result).is_ok();
        return Reply::text(turn.results().into_iter().find(is_answer).unwrap_or_default());
    }
    let two_factors = json!({"type": "array", "items": {"type": "integer"}, "minItems": 2});
    let spawn = |way: &str| {
        let task = format!("Factor 8051 by {way}");
        json!({"agentId": "solver", "label": way, "task": task, "outputSchema": two_factors})
    };
    Reply::call("sessions_spawn", spawn("guessing"))
        .and_call("sessions_spawn", spawn("squares"))
        .and_call("sessions_spawn", spawn("division"))
        // With `killRest` only a complete child counts, so a quick failure does not end the race.
        .and_call("sessions_yield", json!({"until": "any", "killRest": true}))
}

async fn solver(turn: Turn) -> Reply {
    let (millis, answer) = match turn.task() {
        task if task.contains("guessing") => (0, "It is probably prime."),
        task if task.contains("squares") => (1_000, "[83, 97]"),
        _ => (3_600_000, "[97, 83]"),
    };
    sleep(Duration::from_millis(millis)).await;
    Reply::text(answer)
}

// On paused time the sleeps cost nothing, and the order is certain.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), BoxError> {
    let lead = ScriptedModel::new(|turn| async move { Ok(lead(&turn)) }).named("lead");
    let solver = ScriptedModel::new(|turn| async { Ok(solver(turn).await) }).named("solver");
    let supervisor = Supervisor::builder(Memory::new())
        .agent("lead", Agent::new(lead))
        .agent("solver", Agent::new(solver))
        .start()
        .await?;

    let run = supervisor.spawn("lead", "Factor 8051, by whatever way is quickest").await?;
    let factors: [u32; 2] = run.output().await?;
    let mut ends = Vec::new();
    for child in run.children().await? {
        let outcome = child.progress.outcome.ok_or("a child outlived its parent")?;
        println!("{}: {outcome}", child.spec.title());
        ends.push(outcome.end_reason);
    }
    println!("the factors are {factors:?}");
    assert_eq!(factors, [83, 97]);
    assert_eq!(ends, [EndReason::Error, EndReason::Complete, EndReason::Killed]);
    Ok(supervisor.shutdown().await?)
}
