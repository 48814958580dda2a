//! `broodline state`: where a project's state is, and moving it.

use std::path::PathBuf;

use broodline::app::{self, App, Options, ProjectState};
use clap::Subcommand;

use crate::flags::example;

use crate::error::CliError;
use crate::ui::terminal;

#[derive(Subcommand)]
pub(crate) enum StateCommand {
    /// Print this project's state directory
    #[command(after_help = example("state path"))]
    Path,
    /// List the projects that have state, and where it is
    #[command(after_help = example("state list"))]
    List,
    /// Give this project the state that it had under another path
    #[command(after_help = example("state adopt ~/old-name"))]
    Adopt {
        /// The project's earlier path, a directory from `state list`, or a .broodline
        from: PathBuf,
    },
}

pub(crate) async fn state(
    options: &Options,
    open: impl Future<Output = Result<App, CliError>>,
    command: StateCommand,
) -> Result<(), CliError> {
    match command {
        StateCommand::Path => {
            terminal::print(&std::path::absolute(open.await?.state_dir())?.to_string_lossy())?
        }
        StateCommand::List => {
            for ProjectState { project, state_dir, .. } in app::projects()? {
                let remark = if project.exists() { "" } else { " (gone)" };
                terminal::print(&format!("{}{remark}\t{}", project.display(), state_dir.display()))?;
            }
        }
        StateCommand::Adopt { from } => {
            let mut warnings = Vec::new();
            let adopted = options.adopt_state(&from, &mut warnings);
            terminal::warn(&warnings);
            if !adopted? {
                terminal::eprint("That is already this project's state.");
            }
        }
    }
    Ok(())
}
