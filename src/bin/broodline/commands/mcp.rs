//! `broodline mcp`: the MCP server, on stdin and stdout.

use broodline::app::{App, Notice};
use broodline::mcp_server::{self, Error, Options};
use clap::Args;

use crate::error::CliError;
use crate::flags::BudgetOptions;
use crate::signals::Interrupts;
use crate::ui::terminal;

#[derive(Args)]
pub(crate) struct McpOptions {
    /// The model for every spawn [default: its agent's]
    #[arg(long, value_name = "PROVIDER/MODEL")]
    model: Option<String>,
    /// The base URL of the model's provider
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// For each spawn, which may ask for less.
    #[command(flatten)]
    budget: BudgetOptions,
}

pub(crate) async fn serve(app: &App, given: McpOptions) -> Result<(), CliError> {
    let config = app.load_config()?;
    let mut interrupts = Interrupts::catch()?;
    let instance = app.instance(config).on_notice(print_warning).start().await?;
    terminal::warn(instance.warnings());

    let mut options = Options::default();
    options.model = given.model;
    options.base_url = given.base_url;
    options.budget = given.budget.budget();
    let served = tokio::select! {
        served = mcp_server::serve(app, &instance, options, tokio::io::stdin(), tokio::io::stdout()) => served,
        () = interrupts.next() => Ok(()),
    };
    instance.supervisor().shutdown().await?;
    served.map_err(|error| match error {
        Error::Supervisor(error) => error.into(),
        other => CliError::Failed(other.to_string()),
    })
}

fn print_warning(notice: Notice<'_>) {
    match notice {
        Notice::Warning(warning) => terminal::eprint(&format!("warning: {warning}")),
        Notice::NotAdopted(error) => terminal::eprint(&format!("warning: {error}")),
        _ => {}
    }
}
