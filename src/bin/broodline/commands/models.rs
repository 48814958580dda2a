//! `broodline models`.

use std::collections::BTreeMap;

use broodline::config::{Config, Providers};
use broodline::providers::ListingError;
use broodline::report::wording;
use broodline::{KeyHealth, Model, Price, Settings, Supervisor};
use futures_util::future::join_all;
use serde::Serialize;

use crate::commands::survey::{KeyReport, Survey};
use crate::places::Places;
use crate::stop::Stop;
use crate::ui::terminal;

#[derive(Default, Serialize)]
struct ProviderEntry {
    provider: String,
    address: Option<String>,
    error: Option<String>,
    keys: Vec<KeyEntry>,
    models: Vec<ModelEntry>,
}

#[derive(Serialize)]
struct KeyEntry {
    name: String,
    status: String,
    #[serde(flatten)]
    health: KeyHealth,
}

#[derive(Serialize)]
struct ModelEntry {
    name: String,
    context_window: Option<u64>,
    price: Option<Price>,
    roles: Vec<String>,
}

pub(crate) async fn models(places: &Places, only: Option<&str>, as_json: bool) -> Result<(), Stop> {
    let config = places.load_config(None)?;
    let (providers, store) = (Providers::new(&config), places.onlooker().await?);
    let names = only.map_or_else(|| config.providers_in_use(), |name| [config.provider_name(name)].into());
    let entries = join_all(names.into_iter().map(|name| describe(name, &config, &providers, &store))).await;
    if let (Some(_), [ProviderEntry { address: None, error: Some(error), .. }]) = (only, entries.as_slice()) {
        return Err(Stop::Usage(error.clone()));
    }
    if as_json {
        return Ok(terminal::print_json(&entries)?);
    }
    if entries.is_empty() {
        terminal::note(
            "No provider is set up. Set a key such as OPENAI_API_KEY, or name a local server: `broodline models ollama`.",
        );
    }
    Ok(entries.iter().flat_map(ProviderEntry::lines).try_for_each(|line| terminal::print(&line))?)
}

async fn describe(
    provider: String,
    config: &Config,
    providers: &Providers,
    store: &Supervisor,
) -> ProviderEntry {
    let survey = match Survey::of(&provider, providers, Some(store)).await {
        Ok(survey) => survey,
        Err(error) => {
            return ProviderEntry { provider, error: Some(error.to_string()), ..ProviderEntry::default() };
        }
    };
    let named = config.named_models().into_iter();
    let named = named.filter(|(name, _)| config.split_model(name).is_ok_and(|(its, _)| its == provider));
    let named = named.map(|(name, role)| (name.to_owned(), role, None));
    let listed = survey.listed().into_iter().flatten();
    let listed =
        listed.map(|model| (format!("{provider}/{}", model.id), String::new(), model.context_window));

    let mut models = BTreeMap::new();
    for (name, role, reported_window) in named.chain(listed) {
        let Ok(model) = providers.model(&name, &Settings::new()) else { continue };
        let entry = models.entry(model.name().to_owned()).or_insert_with(|| ModelEntry {
            name: model.name().into(),
            context_window: model.context_window(),
            price: model.price(),
            roles: Vec::new(),
        });
        entry.context_window = entry.context_window.or(reported_window);
        entry.roles.extend(Some(role).filter(|role| !role.is_empty()));
    }
    let error =
        survey.keys.first().filter(|_| survey.listed().is_none()).and_then(|key| key.listing.as_ref().err());
    ProviderEntry {
        provider,
        address: Some(survey.provider.address()),
        error: error.map(ToString::to_string),
        keys: survey.keys.iter().filter_map(key_entry).collect(),
        models: models.into_values().collect(),
    }
}

fn key_entry(key: &KeyReport) -> Option<KeyEntry> {
    let status = match (&key.listing, key.troubles().join("; ")) {
        (Err(ListingError::Failed(error)), _) if !error.is_passing => format!("refused: {error}"),
        (_, troubles) if !troubles.is_empty() => troubles,
        (Ok(_), _) => "ok".into(),
        (Err(_), _) => "not checked".into(),
    };
    Some(KeyEntry { name: key.name.clone()?, status, health: key.health.clone() })
}

impl ProviderEntry {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("{}  {}", self.provider, self.address.as_deref().unwrap_or_default())];
        lines.extend(self.error.iter().map(|error| format!("  {error}")));
        lines.extend(self.keys.iter().map(|key| format!("  key {}: {}", key.name, key.status)));
        let width = self.models.iter().map(|model| model.name.chars().count()).max().unwrap_or(0).min(60);
        lines.extend(self.models.iter().map(|model| {
            let window = model.context_window.map_or("unknown".into(), wording::tokens);
            let price = model
                .price
                .map_or("unknown".into(), |price| format!("{} in, {} out", price.input, price.output));
            format!("  {:width$}  window {window:7}  price {price:7}  {}", model.name, model.roles.join(", "))
        }));
        lines.into_iter().map(|line| line.trim_end().replace('\n', " ")).collect()
    }
}
