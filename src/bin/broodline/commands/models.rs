//! `broodline models`: each provider's keys and models.

use broodline::app::{App, ProviderReport};
use broodline::report::wording;

use crate::error::CliError;
use crate::ui::terminal;

pub(crate) async fn models(app: &App, only: Option<&str>, as_json: bool) -> Result<(), CliError> {
    let reports = app.probe_providers(&app.load_config()?, only).await?;
    if let (Some(_), [ProviderReport { address: None, error: Some(error), .. }]) = (only, reports.as_slice())
    {
        return Err(CliError::Usage(error.clone()));
    }
    if as_json {
        return Ok(terminal::print_json(&reports)?);
    }
    if reports.is_empty() {
        terminal::eprint(
            "No provider is set up. Set a key such as OPENAI_API_KEY, or name a local server: `broodline models ollama`.",
        );
    }
    Ok(reports.iter().flat_map(lines).try_for_each(|line| terminal::print(&line))?)
}

fn lines(report: &ProviderReport) -> Vec<String> {
    let mut lines = vec![format!("{}  {}", report.provider, report.address.as_deref().unwrap_or_default())];
    lines.extend(report.error.iter().map(|error| format!("  {error}")));
    lines.extend(report.keys.iter().map(|key| format!("  key {}: {}", key.name, key.status)));
    let width = report.models.iter().map(|model| model.name.chars().count()).max().unwrap_or(0).min(60);
    lines.extend(report.models.iter().map(|model| {
        let window = model.context_window.map_or("unknown".into(), wording::tokens);
        let price =
            model.price.map_or("unknown".into(), |price| format!("{} in, {} out", price.input, price.output));
        format!("  {:width$}  window {window:7}  price {price:7}  {}", model.name, model.roles.join(", "))
    }));
    lines.into_iter().map(|line| line.trim_end().replace('\n', " ")).collect()
}
