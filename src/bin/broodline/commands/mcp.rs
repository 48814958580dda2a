//! `broodline mcp`: the MCP server, on stdin and stdout.

use broodline::Budget;
use broodline::app::{App, Notice};
use broodline::mcp_server::{self, Error, Options};

use crate::args::McpOptions;
use crate::stop::{Interrupts, Stop};
use crate::ui::terminal;

pub(crate) async fn serve(app: &App, given: McpOptions) -> Result<(), Stop> {
    let config = app.load_config()?;
    let mut interrupts = Interrupts::catch()?;
    let instance = app.instance(config).on_notice(print_warning).start().await?;
    terminal::warn(instance.warnings());

    let mut options = Options::default();
    options.model = given.model;
    options.base_url = given.base_url;
    options.budget = given.budget.over(Budget::default());
    let served = tokio::select! {
        served = mcp_server::serve(app, &instance, options, tokio::io::stdin(), tokio::io::stdout()) => served,
        () = interrupts.next() => Ok(()),
    };
    instance.supervisor().shutdown().await?;
    served.map_err(|error| match error {
        Error::Supervisor(error) => error.into(),
        other => Stop::Failed(other.to_string()),
    })
}

fn print_warning(notice: Notice<'_>) {
    match notice {
        Notice::Warning(warning) => terminal::note(&format!("warning: {warning}")),
        Notice::NotAdopted(error) => terminal::note(&format!("warning: {error}")),
        _ => {}
    }
}
