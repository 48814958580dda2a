//! `nodes` and `store copy`, which only a PostgreSQL store has.

use broodline::app::App;
use broodline::store::{Node, Postgres, Sqlite};
use clap::Subcommand;

use crate::error::CliError;
use crate::flags::example;
use crate::ui::terminal;

#[derive(Subcommand)]
pub(crate) enum StoreCommand {
    /// Copy the SQLite store into an empty PostgreSQL database
    #[command(after_help = example("store copy postgres://me@localhost/agents"))]
    Copy {
        /// The destination [default: --store, or `store` in the config]
        url: Option<String>,
    },
}

pub(crate) async fn nodes(app: &App, as_json: bool) -> Result<(), CliError> {
    let store = connect(app).await?;
    let nodes = store.nodes().await?;
    if as_json {
        return Ok(terminal::print_json(&nodes)?);
    }
    if nodes.is_empty() {
        terminal::eprint(&format!("No node is on {store}; `{}` starts one.", app.command_line("serve")));
    } else {
        terminal::print("NODE      TREES  RUNNING  QUEUED  WAITING  WHERE")?;
    }
    for Node { id, label, trees, running, queued, waiting, .. } in &nodes {
        let label = if label.is_empty() { "a command, or a program" } else { label };
        terminal::print(&format!("{id:.8}  {trees:5}  {running:7}  {queued:6}  {waiting:7}  {label}"))?;
    }
    match store.backlog(usize::MAX).await? {
        0 => {}
        count => terminal::eprint(&format!("{count} tree(s) wait for a node with room.")),
    }
    Ok(())
}

pub(crate) async fn copy(app: &App, url: Option<String>) -> Result<(), CliError> {
    let mut options = app.options().clone();
    options.store = url.or(options.store);
    let app = app.with_options(options);
    let file = app.store_file();
    if !file.exists() {
        let file = file.display();
        return Err(CliError::Failed(format!("there is no store at {file}; --state names its directory")));
    }
    let store = connect(&app).await?;
    let sessions = store.copy_from(&Sqlite::open(&file)?).await?;
    terminal::eprint(&format!(
        "Copied {sessions} session(s) to {store}. {} is left as it is: run nothing more on it, or its unfinished trees \
         and its schedules run twice.",
        file.display()
    ));
    Ok(())
}

async fn connect(app: &App) -> Result<Postgres, CliError> {
    let advice = "this needs a PostgreSQL store; give --store postgres://…, or `store` in the config";
    app.connect().await?.ok_or_else(|| CliError::Usage(advice.into()))
}
