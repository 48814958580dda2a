//! `broodline doctor`. It changes nothing, and calls no model.

use broodline::app::{App, Diagnosis, Finding};

use crate::error::CliError;
use crate::ui::terminal;

pub(crate) async fn doctor(app: &App) -> Result<(), CliError> {
    let Diagnosis { mut findings, config, .. } = app.diagnose().await;
    if let Some(config) = config.as_ref().filter(|config| config.channels().is_ok())
        && let Err(error) = broodline::gateway::check_channels(config)
    {
        findings.push(Finding::Problem(error.to_string()));
    }
    for finding in &findings {
        let (label, text) = match finding {
            Finding::Ok(text) => ("ok", text),
            Finding::Note(text) => ("note", text),
            Finding::Problem(text) => ("problem", text),
        };
        terminal::print(&format!("{label:8}{}", text.replace('\n', "\n        ")))?;
    }
    let problems = findings.iter().filter(|finding| matches!(finding, Finding::Problem(_))).count();
    let summary = format!("{problems} problem(s) to fix");
    match problems {
        0 => Ok(()),
        _ if config.is_none() => Err(CliError::Usage(summary)),
        _ => Err(CliError::Failed(summary)),
    }
}
