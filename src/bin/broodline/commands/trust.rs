//! `broodline trust`, and the same question at a terminal.

use broodline::app::Options;
use broodline::config::{Config, FILE_NAME, Origin};
use clap::Args;

use crate::error::CliError;
use crate::ui::questions;
use crate::ui::terminal;

#[derive(Args)]
pub(crate) struct TrustOptions {
    /// Withdraw the trust instead
    #[arg(long)]
    revoke: bool,
}

pub(crate) fn trust(global: &Options, options: &TrustOptions) -> Result<(), CliError> {
    let config = Config::load(&global.config_source())?;
    let path = config.file().ok_or_else(|| CliError::Usage(format!("there is no {FILE_NAME} to trust")))?;
    if options.revoke {
        Config::revoke_trust(path)?;
        terminal::eprint(&format!("{} is no longer trusted.", path.display()));
        return Ok(());
    }
    let settings = config.privileged_settings();
    if settings.is_empty() {
        terminal::eprint(&format!("{} has no setting that needs trust.", path.display()));
        return Ok(());
    }
    config.trust()?;
    let settings = settings.join("\n    ");
    terminal::eprint(&format!("Trusted {}, with these settings:\n    {settings}", path.display()));
    Ok(())
}

/// At a terminal, offers to trust the project's config. If the user declines, whatever needs the config refuses.
pub(crate) fn offer(global: &Options) -> Result<(), CliError> {
    if global.config.is_some() || !questions::can_ask() {
        return Ok(());
    }
    let Ok(config) = Config::load(&global.config_source()) else { return Ok(()) };
    let Err(untrusted) = config.check_trust(Origin::Search) else { return Ok(()) };
    let typed = questions::ask_before_start(&format!("{untrusted}\nTrust it? [y/N] "))?;
    if matches!(typed.trim().to_lowercase().as_str(), "y" | "yes") {
        config.trust()?;
    }
    Ok(())
}
