//! An embedded supervisor whose subagents call a tool of your own.
//!
//! The model is scripted, so this runs with no key. For a real one, use
//! `Provider::known("openai")?.model("gpt-5.2")` in its place.

use broodline::store::Memory;
use broodline::testing::{ScriptedModel, Turn};
use broodline::{Agent, BoxError, EventKind, FnTool, Reply, Supervisor, ToolContext};
use serde_json::json;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Item {
    /// The name in the catalogue
    name: String,
}

async fn count_stock(_: ToolContext, item: Item) -> Result<&'static str, BoxError> {
    match item.name.as_str() {
        "bolts" => Ok("in stock: 120 bolts"),
        "nuts" => Ok("in stock: 75 nuts"),
        other => Err(format!("There is no item named {other}.").into()),
    }
}

fn script(turn: &Turn) -> Reply {
    match (turn.task(), turn.replies()) {
        ("bolts" | "nuts", 0) => Reply::call("stock", json!({"name": turn.task()})),
        ("bolts" | "nuts", _) => Reply::text(turn.last()),
        (_, 0) => Reply::call("sessions_spawn", json!({"task": "bolts"}))
            .and_call("sessions_spawn", json!({"task": "nuts"}))
            .and_call("sessions_yield", json!({"until": "all"})),
        _ => {
            let lines = turn.messages.iter().flat_map(|message| message.text().lines());
            Reply::text(
                lines.filter_map(|line| line.strip_prefix("in stock: ")).collect::<Vec<_>>().join(" and "),
            )
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let model = ScriptedModel::new(|turn| async move { Ok(script(&turn)) });
    // It only reads, so it may run again after a crash.
    let stock = FnTool::new("stock", "Count the stock of an item.", count_stock).safe_to_replay();
    let clerk = Agent::new(model).prompt("You keep the stockroom.").tool(stock);
    let supervisor = Supervisor::builder(Memory::new()).agent("clerk", clerk).start().await?;

    let run = supervisor.spawn("clerk", "How many bolts and nuts do we have?").await?;
    let mut events = run.events(0);
    while let Some(event) = events.next().await? {
        match event.kind {
            EventKind::Spawned { child, title, .. } => println!("{} looks up {title}", child.short()),
            EventKind::ToolEnd { name, output, .. } if name == "stock" => {
                println!("{} {output}", event.session.short())
            }
            _ => {}
        }
    }
    let outcome = run.wait().await?;
    println!("{outcome}: {}", outcome.result.as_deref().unwrap_or_default());
    assert!(matches!(outcome.result.as_deref(), Some("120 bolts and 75 nuts" | "75 nuts and 120 bolts")));
    Ok(supervisor.shutdown().await?)
}
