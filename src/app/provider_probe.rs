//! Asking each provider for its list of models, with each of its keys. This costs no tokens.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde::Serialize;

use super::assemble::providers::Providers;
use super::{App, Error};
use crate::config::{Config, ModelUse};
use crate::providers::{Listed, ListingError, Provider};
use crate::report::wording;
use crate::{BoxError, KeyHealth, Model, Price, Settings, Supervisor, Thinking, Timestamp};

/// A provider's keys and models, as `broodline models --json` prints them.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ProviderReport {
    /// Its name.
    pub provider: String,
    /// Its base URL without any secrets. It is `None` if the provider cannot be set up.
    pub address: Option<String>,
    /// Why it cannot be set up, or lists no models.
    pub error: Option<String>,
    /// The code of the currency of its models' prices, if the config's has a name.
    pub currency: Option<String>,
    /// Its keys, in order of preference.
    pub keys: Vec<KeyReport>,
    /// The models that it lists, and those of its models that the config names.
    pub models: Vec<ModelReport>,
}

/// The health of one key.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct KeyReport {
    /// Its name, which is no secret.
    pub name: String,
    /// Its health in words.
    pub status: String,
    /// What the store has recorded against it.
    #[serde(flatten)]
    pub health: KeyHealth,
}

/// What is known about one model.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ModelReport {
    /// Its name, as PROVIDER/MODEL.
    pub name: String,
    /// The tokens that fit in one call.
    pub context_window: Option<u64>,
    /// The most tokens in a reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u64>,
    /// The thinking levels that it accepts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thinking_levels: Option<Vec<Thinking>>,
    /// What a million tokens cost.
    pub price: Option<Price>,
    /// What the config uses it for.
    pub roles: Vec<String>,
}

impl App {
    /// Probes the provider with this name, or else all those that the config uses.
    pub async fn probe_providers(
        &self,
        config: &Config,
        only: Option<&str>,
    ) -> Result<Vec<ProviderReport>, Error> {
        let providers = Providers::new(config);
        let store = self.open_read_only().await?;
        let names = match only {
            Some(name) => [config.model_names().provider(name)].into(),
            None => config.model_names().providers_in_use(),
        };
        Ok(join_all(names.into_iter().map(|name| report(name, config, &providers, &store))).await)
    }
}

async fn report(
    provider: String,
    config: &Config,
    providers: &Providers,
    store: &Supervisor,
) -> ProviderReport {
    let probe = match ProviderProbe::run(&provider, providers, Some(store)).await {
        Ok(probe) => probe,
        Err(error) => {
            return ProviderReport { provider, error: Some(error.to_string()), ..ProviderReport::default() };
        }
    };
    let named = models_of(config, &provider).into_iter().map(|used| (used.name.to_owned(), used.role));
    let listed = probe.listed().unwrap_or_default();
    probe.provider.remember(listed);
    let listed = listed.iter().map(|model| (format!("{provider}/{}", model.id), None));

    let mut models = BTreeMap::new();
    for (name, role) in named.chain(listed) {
        let Ok(model) = providers.model(&name, &Settings::new()) else { continue };
        let report = models.entry(model.name().to_owned()).or_insert_with(|| ModelReport {
            name: model.name().into(),
            context_window: model.context_window(),
            max_output_tokens: model.max_output_tokens(),
            thinking_levels: model.thinking_levels().map(Vec::from),
            price: model.price(),
            roles: Vec::new(),
        });
        report.roles.extend(role);
    }
    let first_key = probe.keys.first().filter(|_| probe.listed().is_none());
    ProviderReport {
        provider,
        address: Some(probe.provider.address()),
        error: first_key.and_then(|key| key.listing.as_ref().err()).map(ToString::to_string),
        currency: config.currency().code().map(Into::into),
        keys: probe.keys.iter().filter_map(KeyProbe::report).collect(),
        models: models.into_values().collect(),
    }
}

/// The models of this provider that the config names, each with its role.
pub(super) fn models_of<'a>(config: &'a Config, provider: &str) -> Vec<ModelUse<'a>> {
    let names = config.model_names();
    let mut models = names.all();
    models.retain(|used| names.resolve(used.name).is_ok_and(|(its_provider, _)| its_provider == provider));
    models
}

pub(super) struct ProviderProbe {
    pub(super) provider: Provider,
    /// There is one for each key, or one without a name if the provider has no key.
    pub(super) keys: Vec<KeyProbe>,
}

pub(super) struct KeyProbe {
    pub(super) name: Option<String>,
    /// What earlier calls found.
    pub(super) health: KeyHealth,
    /// What the server answers to this key now.
    pub(super) listing: Result<Vec<Listed>, ListingError>,
}

impl ProviderProbe {
    /// `store` is `None` if it cannot be opened.
    pub(super) async fn run(
        name: &str,
        providers: &Providers,
        store: Option<&Supervisor>,
    ) -> Result<Self, BoxError> {
        let provider = providers.provider(name, &Settings::new())?;
        let mut health = match store {
            Some(store) => store.key_health(provider.key_list()).await?.into_iter(),
            None => Vec::new().into_iter(),
        };
        let mut keys: Vec<_> = provider.key_list().as_slice().iter().map(Some).collect();
        if keys.is_empty() {
            keys.push(None);
        }
        let listings = join_all(keys.iter().map(|key| provider.list_models(*key))).await;
        let keys = keys.into_iter().zip(listings).map(|(key, listing)| KeyProbe {
            name: key.map(|key| key.name().into()),
            health: health.next().unwrap_or_default(),
            listing,
        });
        Ok(Self { keys: keys.collect(), provider })
    }

    /// The models that the server lists to the first key that it accepts.
    pub(super) fn listed(&self) -> Option<&[Listed]> {
        self.keys.iter().find_map(|key| key.listing.as_deref().ok())
    }
}

impl KeyProbe {
    /// A sentence for each cooldown that earlier calls have put the key in.
    pub(super) fn cooldowns(&self) -> Vec<String> {
        let now = Timestamp::now();
        let state = |until: Timestamp| {
            if until > now {
                format!("rests for {}", wording::duration(until.since(now)))
            } else {
                "will be tried again".into()
            }
        };
        let mut cooldowns = Vec::new();
        if let Some(refusal) = &self.health.refusal {
            cooldowns.push(format!("{} after {}: {}", state(refusal.until), refusal.class, refusal.message));
        }
        for (model, limit) in self.health.limits.iter().filter(|(_, limit)| limit.until > now) {
            cooldowns.push(match limit.class {
                crate::ErrorClass::RateLimit => {
                    format!("{} after a rate limit on {model}", state(limit.until))
                }
                class => format!("{} after {class} on {model}: {}", state(limit.until), limit.message),
            });
        }
        cooldowns
    }

    fn report(&self) -> Option<KeyReport> {
        let cooldowns = self.cooldowns();
        let status = match &self.listing {
            Err(ListingError::Failed(error)) if !error.is_passing => format!("refused: {error}"),
            _ if !cooldowns.is_empty() => cooldowns.join("; "),
            Ok(_) => "ok".into(),
            Err(_) => "not checked".into(),
        };
        Some(KeyReport { name: self.name.clone()?, status, health: self.health.clone() })
    }
}
