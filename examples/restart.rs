//! A job that outlives its process.
//!
//! This program starts a copy of itself, which dies in the middle of a subagent's model call. It
//! then opens the same store, and the job goes on from there with no call for it to do so.

use std::path::Path;
use std::process::Command;

use broodline::store::Sqlite;
use broodline::testing::ScriptedModel;
use broodline::{Agent, BoxError, Outcome, Reply, Supervisor};
use serde_json::json;

async fn run_job(store: &Path, is_doomed: bool) -> Result<(Outcome, usize), BoxError> {
    let model = ScriptedModel::new(move |turn| async move {
        println!("process {} asks the model about {:?}", std::process::id(), turn.task());
        Ok(match (turn.task(), turn.replies()) {
            ("the hard part", _) if is_doomed => std::process::exit(1),
            ("the hard part", _) => Reply::text("42"),
            (_, 0) => Reply::call("sessions_spawn", json!({"task": "the hard part"}))
                .and_call("sessions_yield", "{}"),
            _ => Reply::text("The subagent says 42."),
        })
    });
    let supervisor =
        Supervisor::builder(Sqlite::open(store)?).agent("solver", Agent::new(model.clone())).start().await?;
    // With a key, the second process finds the first one's job instead of starting another.
    let outcome = supervisor.spawn("solver", "the whole job").key("job-1").await?.wait().await?;
    supervisor.shutdown().await?;
    Ok((outcome, model.turns().len()))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    if let Some(store) = std::env::args_os().nth(1) {
        return run_job(store.as_ref(), true).await.map(drop);
    }
    let folder = tempfile::tempdir()?;
    let store = folder.path().join("agents.db");
    println!("the first process ended with {}", Command::new(std::env::current_exe()?).arg(&store).status()?);

    let (outcome, calls) = run_job(&store, false).await?;
    println!("{outcome}: {}", outcome.result.as_deref().unwrap_or_default());
    assert_eq!(calls, 2, "the reply that spawned the subagent was not asked for again");
    Ok(())
}
