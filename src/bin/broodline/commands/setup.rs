//! `config` and `completions`, which help to set the command up and reach no store or server.

use broodline::app::Options;
use broodline::config::{Config, FILE_NAME};
use clap::{Command, CommandFactory, Subcommand};
use clap_complete::Shell;

use crate::args::{Arguments, example};

use crate::stop::Stop;
use crate::ui::terminal;

#[derive(Subcommand)]
pub(crate) enum ConfigCommand {
    /// Read the config, and name its first fault
    #[command(after_help = example("config check --config staging.toml"))]
    Check,
    /// Print its JSON Schema, for an editor
    #[command(after_help = example("config schema > broodline.schema.json"))]
    Schema,
}

pub(crate) fn config(options: &Options, command: ConfigCommand) -> Result<(), Stop> {
    match command {
        ConfigCommand::Schema => terminal::print(&format!("{:#}", Config::json_schema()))?,
        ConfigCommand::Check => {
            let source = options.config_source();
            let config = Config::load(&source)?;
            let Some(path) = config.file() else {
                return Err(Stop::Usage(format!("there is no {FILE_NAME}; `broodline init` writes one")));
            };
            terminal::note(&format!(
                "{} is well formed. `broodline doctor` tries its keys, channels and programs.",
                path.display()
            ));
            if let Err(untrusted) = options.load_config() {
                terminal::note(&format!("warning: {untrusted}"));
            }
        }
    }
    Ok(())
}

pub(crate) fn completions(shell: Shell) -> Result<(), Stop> {
    // Into memory, since the generator panics on a closed pipe.
    let mut script = Vec::new();
    // It would offer hidden commands too.
    let whole = Arguments::command();
    let mut shown = Command::new("broodline")
        .version(env!("CARGO_PKG_VERSION"))
        .args(whole.get_arguments())
        .subcommands(whole.get_subcommands().filter(|command| !command.is_hide_set()));
    clap_complete::generate(shell, &mut shown, "broodline", &mut script);
    Ok(terminal::print(String::from_utf8_lossy(&script).trim_end())?)
}
