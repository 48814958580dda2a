//! `broodline models`: each provider's keys and models, and the catalogue that describes them.

use broodline::Price;
use broodline::app::{self, App, ProviderReport};
use broodline::report::{Currency, wording};

use crate::error::CliError;
use crate::ui::terminal;

pub(crate) async fn models(app: &App, only: Option<&str>, as_json: bool) -> Result<(), CliError> {
    let config = app.load_config()?;
    let reports = app.probe_providers(&config, only).await?;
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
    reports
        .iter()
        .flat_map(|report| lines(report, config.currency()))
        .try_for_each(|line| terminal::print(&line))?;
    Ok(terminal::print(&format!(
        "Prices are for a million tokens. The catalogue is of {}, from LiteLLM; `broodline models --refresh` updates it.",
        app::catalog().date()
    ))?)
}

pub(crate) async fn refresh(from: Option<&str>) -> Result<(), CliError> {
    let (catalog, counts) = app::refresh_catalog(from).await?;
    let models = if counts.models == 1 { "1 model".into() } else { format!("{} models", counts.models) };
    let malformed = match counts.malformed {
        0 => String::new(),
        1 => ", and could not read all or part of 1 entry".into(),
        count => format!(", and could not read all or part of {count} entries"),
    };
    Ok(terminal::print(&format!("Took {models}{malformed}. The catalogue is now of {}.", catalog.date()))?)
}

fn price_text(price: Price, currency: Currency) -> String {
    let rates = |input, output| format!("{} in, {} out", currency.label(input), currency.label(output));
    let tiers = price.tiers.iter();
    let tiers = tiers
        .map(|tier| format!("; over {}: {}", wording::tokens(tier.above), rates(tier.input, tier.output)));
    rates(price.input, price.output) + &tiers.collect::<String>()
}

fn lines(report: &ProviderReport, currency: Currency) -> Vec<String> {
    let mut lines = vec![format!("{}  {}", report.provider, report.address.as_deref().unwrap_or_default())];
    lines.extend(report.error.iter().map(|error| format!("  {error}")));
    lines.extend(report.keys.iter().map(|key| format!("  key {}: {}", key.name, key.status)));
    let width = report.models.iter().map(|model| model.name.chars().count()).max().unwrap_or(0).min(60);
    lines.extend(report.models.iter().map(|model| {
        let window = model.context_window.map_or("unknown".into(), wording::tokens);
        let price = model.price.map_or("unknown".into(), |price| price_text(price, currency));
        format!("  {:width$}  window {window:7}  price {price:7}  {}", model.name, model.roles.join(", "))
    }));
    lines.into_iter().map(|line| line.trim_end().replace('\n', " ")).collect()
}
