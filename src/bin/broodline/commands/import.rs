//! `broodline import`.

use std::path::{Path, PathBuf};

use broodline::app::{App, IfMissing, root_settings};
use broodline::config::{Config, FILE_NAME, MAIN_AGENT};
use broodline::report::wording::shell_word;
use broodline::store::Memory;
use broodline::{Settings, Supervisor};
use clap::Subcommand;

use crate::error::CliError;
use crate::import::{Destination, Plan, Report, StoreWriter};
use crate::ui::terminal;

const EXAMPLE: &str = "\
Example:
  broodline import openclaw --dry-run
  broodline import openclaw ~/.openclaw
  broodline run --session main 'Where were we?'";

#[derive(Subcommand)]
pub(crate) enum ImportCommand {
    /// Bring over OpenClaw's config, keys, workspaces, skills, jobs and sessions, and change nothing of its own
    #[command(after_help = EXAMPLE)]
    Openclaw {
        /// Its state directory [default: $OPENCLAW_STATE_DIR, else ~/.openclaw]
        dir: Option<PathBuf>,
        /// Only say what would come over
        #[arg(long)]
        dry_run: bool,
    },
}

pub(crate) async fn import(app: &App, command: ImportCommand) -> Result<(), CliError> {
    let ImportCommand::Openclaw { dir, dry_run } = command;
    let directory = dir
        .or_else(|| std::env::var_os("OPENCLAW_STATE_DIR").filter(|dir| !dir.is_empty()).map(Into::into))
        .or_else(|| Some(std::env::home_dir()?.join(".openclaw")))
        .ok_or_else(|| CliError::Usage("name OpenClaw's state directory".into()))?;
    let config = app.options().config.as_deref().unwrap_or(Path::new(FILE_NAME));
    let mut report = Report::new(dry_run);
    let read = Destination::new(config, app.state_dir(), &app.portable_state_dir())
        .and_then(|to| Ok((Plan::read(&directory, &to, &mut report)?, to)));
    let (plan, to) = read.map_err(|error| CliError::Usage(format!("{error}\nNothing was imported.")))?;

    // The config that is written takes the place of the user's own in this directory, and so does its store.
    let mut options = app.options().clone();
    options.config = plan.has_config().then_some(to.config).or(options.config);
    let own = app.with_options(options);
    if app.is_shared()? && !own.is_shared()? {
        report.warn(format!(
            "{FILE_NAME} here names no store, unlike your own config; see --store and --config"
        ));
    }
    let done = carry_out(&plan, &own, &mut report).await;
    for warning in &report.warnings {
        terminal::eprint(&plan.redacted(&format!("warning: {warning}")));
    }
    let next = done?.filter(|_| !dry_run).map(|run| {
        let config = app.options().config.as_ref().filter(|_| matches!(app.is_shared(), Ok(false)));
        let flag = config.map(|path| format!("--config {} ", shell_word(&path.to_string_lossy())));
        format!("\n\nTo go on: {}", app.command_line(&(flag.unwrap_or_default() + &run)))
    });
    Ok(terminal::print(&plan.redacted(&(report.text() + &next.unwrap_or_default())))?)
}

/// Gives the arguments that continue the latest session.
async fn carry_out(plan: &Plan, app: &App, report: &mut Report) -> Result<Option<String>, CliError> {
    let source = app.options().config_source();
    let is_new = plan.has_config() && source.file().is_some_and(|file| !file.exists());
    let mut config = if is_new { Config::default() } else { Config::load(&source)? };
    let if_missing = if report.is_dry { IfMissing::UseMemory } else { IfMissing::Create };
    let real = plan.configure(app.store_builder(&config, if_missing).await?).start().await?;

    let is_users_own =
        plan.files.write(report).map_err(|error| CliError::Failed(plan.redacted(&error.to_string())))?;
    let (written, settings) = if report.is_dry {
        (Supervisor::builder(Memory::new()).start().await?, Settings::new())
    } else {
        config = Config::load(&source)?;
        (real.clone(), root_settings(&config, MAIN_AGENT)?)
    };
    let mut writer = StoreWriter { plan, report, real, written, config, is_users_own, settings };
    writer.store_jobs().await?;
    let latest = writer.store_sessions().await?;
    writer.real.shutdown().await?;
    Ok(latest.map(|(agent, name)| {
        let agent = if agent == MAIN_AGENT { String::new() } else { format!("--agent {agent} ") };
        format!("run {agent}--session {} MESSAGE", shell_word(name))
    }))
}
