//! `broodline completions`: a completion script for a shell.

use clap::Command;
use clap_complete::Shell;

use crate::error::CliError;
use crate::ui::terminal;

pub(crate) fn completions(shell: Shell, all: &Command) -> Result<(), CliError> {
    // The generator would offer hidden commands too.
    let mut visible = Command::new("broodline")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()));
    // The generator panics on a closed pipe, so it writes into memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut visible, "broodline", &mut script);
    Ok(terminal::print(String::from_utf8_lossy(&script).trim_end())?)
}
