//! `nodes` and `store copy`, which only a PostgreSQL store has.

use std::time::Duration;

use broodline::store::{Node, Postgres, Sqlite};
use clap::Subcommand;

use crate::args::example;
use crate::places::Places;
use crate::stop::Stop;
use crate::ui::terminal;

const LOOK_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
pub(crate) enum StoreCommand {
    /// Copy all that the SQLite store in the state folder holds into an empty PostgreSQL one
    #[command(after_help = example("store copy postgres://me@localhost/agents"))]
    Copy {
        /// Where to [default: --store, or `store` in the config]
        url: Option<String>,
    },
}

pub(crate) async fn nodes(places: &Places, as_json: bool) -> Result<(), Stop> {
    let store = connect(places).await?;
    let nodes = store.nodes().await?;
    if as_json {
        return Ok(terminal::print_json(&nodes)?);
    }
    if nodes.is_empty() {
        terminal::note(&format!("No node is on {store}; `{}` starts one.", places.command("serve")));
    } else {
        terminal::print("NODE      TREES  RUNNING  QUEUED  WAITING  WHERE")?;
    }
    for Node { id, label, trees, running, queued, waiting, .. } in &nodes {
        let label = if label.is_empty() { "a command, or a program" } else { label };
        terminal::print(&format!("{id:.8}  {trees:5}  {running:7}  {queued:6}  {waiting:7}  {label}"))?;
    }
    match store.backlog(usize::MAX).await? {
        0 => {}
        count => terminal::note(&format!("{count} tree(s) wait for a node with room.")),
    }
    Ok(())
}

pub(crate) async fn copy(places: &Places, url: Option<String>) -> Result<(), Stop> {
    let places = Places { store: url.or(places.store.clone()), ..places.clone() };
    let file = places.store_file();
    if !file.exists() {
        return Err(Stop::Failed(format!(
            "there is no store at {}; --state names its folder",
            file.display()
        )));
    }
    let store = connect(&places).await?;
    let sessions = store.copy_from(&Sqlite::open(&file)?).await?;
    terminal::note(&format!(
        "Copied {sessions} session(s) to {store}. {} is left as it is: run nothing more on it, or its unfinished trees \
         and its schedules run twice.",
        file.display()
    ));
    Ok(())
}

async fn connect(places: &Places) -> Result<Postgres, Stop> {
    let none = || {
        Stop::Usage(
            "this needs a PostgreSQL store; give --store postgres://…, or `store` in the config".into(),
        )
    };
    places.connect().await?.ok_or_else(none)
}

/// An owner that has just died still holds its trees. This returns once each has renewed its lease, or lost it.
pub(crate) async fn outwait_the_dead(store: &Postgres) -> Result<(), Stop> {
    let mut unproven: Vec<_> = store.nodes().await?.into_iter().filter(|node| node.trees > 0).collect();
    if !unproven.is_empty() {
        terminal::note("Waiting to see whether the owners of unfinished trees still live.");
    }
    while !unproven.is_empty() {
        tokio::time::sleep(LOOK_INTERVAL).await;
        let nodes = store.nodes().await?;
        unproven.retain(|old| nodes.iter().any(|new| (&new.id, new.expires_at) == (&old.id, old.expires_at)));
    }
    Ok(())
}
