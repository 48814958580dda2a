//! A research fan-out: one agent a topic, in parallel and on one budget, each held to a typed answer.
//!
//! The model is scripted, so this runs with no key. For a real one, use
//! `Provider::known("openai")?.model("gpt-5.2")` in its place.

use broodline::store::Memory;
use broodline::testing::{ScriptedModel, Turn};
use broodline::{Agent, BoxError, Budget, Context, Reply, Supervisor};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Finding {
    language: String,
    /// The year in which it first appeared
    year: u16,
}

async fn timeline(cx: Context, languages: Vec<String>) -> Result<Vec<Finding>, BoxError> {
    let mut researchers = Vec::new();
    for language in languages {
        researchers.push(cx.spawn("researcher", language).returning::<Finding>().await?);
    }
    let mut findings = Vec::new();
    for researcher in researchers {
        findings.push(researcher.output::<Finding>().await?);
    }
    findings.sort_by_key(|finding| finding.year);
    Ok(findings)
}

fn script(turn: &Turn) -> Reply {
    let language = turn.task().lines().next().unwrap_or_default();
    let year = match (language, turn.replies()) {
        // The schema turns this down, and the model is told why.
        ("Erlang", 0) => json!("the eighties"),
        ("Erlang", _) => json!(1986),
        ("Elixir", _) => json!(2012),
        _ => json!(1972),
    };
    Reply::text(json!({"language": language, "year": year}).to_string())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let model = ScriptedModel::new(|turn| async move { Ok(script(&turn)) });
    let supervisor = Supervisor::builder(Memory::new())
        .agent("researcher", Agent::new(model).prompt("Find out when this language first appeared."))
        .worker("timeline", timeline)
        .start()
        .await?;

    let budget = Budget::default().max_tokens(100_000);
    let run = supervisor.spawn_worker("timeline", ["Elixir", "Erlang", "Prolog"]).budget(budget).await?;
    let findings: Vec<Finding> = run.output().await?;
    for Finding { language, year } in &findings {
        println!("{year} {language}");
    }
    assert_eq!(findings.iter().map(|finding| finding.year).collect::<Vec<_>>(), [1972, 1986, 2012]);
    Ok(supervisor.shutdown().await?)
}
