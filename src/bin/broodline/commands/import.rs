//! `broodline import`.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use broodline::config::{Config, FILE_NAME, MAIN_AGENT};
use broodline::store::Memory;
use broodline::{Builder, Settings, Supervisor};
use clap::Subcommand;

use crate::import::{Destination, Plan, Report, Stores};
use crate::places::Places;
use crate::stop::Stop;
use crate::ui::terminal;
use crate::ui::terminal::shell_word;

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
        /// Its state folder [default: $OPENCLAW_STATE_DIR, else ~/.openclaw]
        dir: Option<PathBuf>,
        /// Only say what would come over
        #[arg(long)]
        dry_run: bool,
    },
}

pub(crate) async fn import(places: &Places, command: ImportCommand) -> Result<(), Stop> {
    let ImportCommand::Openclaw { dir, dry_run } = command;
    let folder = dir
        .or_else(|| std::env::var_os("OPENCLAW_STATE_DIR").filter(|dir| !dir.is_empty()).map(Into::into))
        .or_else(|| Some(std::env::home_dir()?.join(".openclaw")))
        .ok_or_else(|| Stop::Usage("name OpenClaw's state folder".into()))?;
    let config = places.config.as_deref().unwrap_or(Path::new(FILE_NAME));
    let mut report = Report::new(dry_run);
    let read = Destination::new(config, places.folder(), &places.folder_as_named())
        .and_then(|to| Ok((Plan::read(&folder, &to, &mut report)?, to)));
    let (plan, to) = read.map_err(|fault| Stop::Usage(format!("{fault}\nNothing was imported.")))?;

    // The config that is written takes the place of the user's own in this folder, and so does its store.
    let config = plan.has_config().then_some(to.config).or(places.config.clone());
    let own = Places { config, database: OnceLock::new(), ..places.clone() };
    if places.database()?.is_some() && own.database()?.is_none() {
        report.warn(format!(
            "{FILE_NAME} here names no store, unlike your own config; see --store and --config"
        ));
    }
    let done = carry_out(&plan, &own, &mut report).await;
    report.warnings.iter().for_each(|warning| terminal::note(&plan.redacted(&format!("warning: {warning}"))));
    let next = done?.filter(|_| !dry_run).map(|run| {
        let config =
            places.config.iter().map(|path| format!("--config {} ", shell_word(&path.to_string_lossy())));
        let config: String = config.filter(|_| matches!(places.database(), Ok(None))).collect();
        format!("\n\nTo go on: {}", places.command(&format!("{config}{run}")))
    });
    Ok(terminal::print(&plan.redacted(&(report.text() + &next.unwrap_or_default())))?)
}

/// Gives the arguments that continue the latest session.
async fn carry_out(plan: &Plan, places: &Places, report: &mut Report) -> Result<Option<String>, Stop> {
    let source = places.config_source(None);
    let is_new = plan.has_config() && source.file().is_some_and(|file| !file.exists());
    let mut config = if is_new { Config::default() } else { Config::load(&source)? };
    let builder = if report.is_dry { places.onlooker_builder().await? } else { places.builder().await? };
    let real = plan.equip(config.secrets().into_iter().fold(builder, Builder::secret)).start().await?;

    let is_users_own =
        plan.write_files(report).map_err(|fault| Stop::Failed(plan.redacted(&fault.to_string())))?;
    let (written, settings) = if report.is_dry {
        (Supervisor::builder(Memory::new()).start().await?, Settings::new())
    } else {
        config = Config::load(&source)?;
        (real.clone(), config.root_settings(MAIN_AGENT).map_err(Stop::Usage)?)
    };
    let stores = Stores { real, written, config, is_users_own, settings };
    plan.store_jobs(&stores, report).await?;
    let latest = plan.store_sessions(&stores, report).await?;
    stores.real.shutdown().await?;
    Ok(latest.map(|(agent, name)| {
        let agent = if agent == MAIN_AGENT { String::new() } else { format!("--agent {agent} ") };
        format!("run {agent}--session {} MESSAGE", shell_word(name))
    }))
}
