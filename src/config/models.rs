//! From a name such as `local/big` to a model.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;

use super::keys::Profile;
use super::values::{expand, variable};
use super::{Config, ProviderTable};
use crate::providers::{Api, HttpModel, ImageModel, KNOWN, Known, ModelOptions, Provider};
use crate::{BoxError, Key, Model, Models, Settings};

const BASE_URL: &str = "broodline.base_url.";

/// The setting in which a tree keeps the `--base-url` that it was started with.
pub fn base_url_setting(provider: &str) -> String {
    format!("{BASE_URL}{provider}")
}

/// Providers are set up on first use, so a key is needed only for one that is called.
pub struct Providers {
    config: Config,
    /// By name and overriding base URL.
    ready: Mutex<HashMap<(String, Option<String>), Provider>>,
    /// The kernel asks at each spawn and each call.
    found: Mutex<HashMap<Asked, Arc<HttpModel>>>,
}

/// A model's name, and the base URLs that a tree overrides.
type Asked = (String, Settings);

impl Providers {
    pub fn new(config: &Config) -> Self {
        Self { config: config.clone(), ready: Mutex::default(), found: Mutex::default() }
    }

    pub fn model(&self, name: &str, settings: &Settings) -> Result<HttpModel, BoxError> {
        let (provider, id) = self.config.split_model(name)?;
        let server = self.provider(&provider, settings)?;
        let model = server.model(id);
        let is_for_it = |name: &str| {
            let split = self.config.split_model(name);
            split.is_ok_and(|(its_provider, id)| {
                its_provider == provider && server.model(id).id() == model.id()
            })
        };
        let options = self.config.models.iter().find(|(name, _)| is_for_it(name));
        Ok(options.into_iter().map(|(_, options)| options.clone()).fold(model, HttpModel::options))
    }

    /// What an alias or another spelling stands for, which can be had without a key.
    pub fn true_name(&self, name: &str) -> String {
        match (self.model(name, &Settings::new()), self.config.split_model(name)) {
            (Ok(model), _) => model.name().to_owned(),
            (_, Ok((provider, id))) => format!("{provider}/{id}"),
            _ => name.into(),
        }
    }

    pub(super) fn image_model(&self, name: &str, size: Option<&str>) -> Result<ImageModel, BoxError> {
        let (provider, id) = self.config.split_model(name)?;
        let is_for_it =
            |name: &str| self.config.split_model(name).is_ok_and(|split| split == (provider.clone(), id));
        let options =
            self.config.models.iter().filter(|(name, _)| is_for_it(name)).map(|(_, options)| options.clone());
        Ok(options
            .fold(self.provider(&provider, &Settings::new())?.image_model(id, size), ImageModel::options))
    }

    pub fn provider(&self, name: &str, settings: &Settings) -> Result<Provider, BoxError> {
        let (key, mut ready) =
            ((name.to_owned(), settings.get(&base_url_setting(name)).cloned()), self.ready.lock());
        if let Some(provider) = ready.get(&key) {
            return Ok(provider.clone());
        }
        let provider = self.set_up(name, key.1.as_deref())?;
        Ok(ready.entry(key).or_insert(provider).clone())
    }

    fn set_up(&self, name: &str, overriding_url: Option<&str>) -> Result<Provider, BoxError> {
        let (table, known) =
            (self.config.providers.get(name).cloned().unwrap_or_default(), Known::find(name));
        let in_table = |fault| format!("[providers.{name}] {fault}");
        let own_url = match overriding_url {
            Some(url) => Some(url.to_owned()),
            None => table.base_url.as_deref().map(expand).transpose().map_err(in_table)?,
        };
        let base_url =
            own_url.as_deref().or(known.map(|known| known.base_url)).ok_or_else(|| self.unknown(name))?;
        let api = table.api.unwrap_or(match known {
            // What stands in for OpenAI at another address seldom speaks Responses.
            Some(known)
                if known.api != Api::OpenAiResponses || base_url.trim_end_matches('/') == known.base_url =>
            {
                known.api
            }
            _ => Api::OpenAiChat,
        });
        let key_variable = known.and_then(|known| known.key_variable);
        let keys: Vec<Key> = match &table.keys {
            Some(keys) => {
                let key = |profile: &Profile| profile.key(&self.config.source);
                keys.0.iter().map(key).collect::<Result<_, _>>().map_err(in_table)?
            }
            None => key_variable
                .and_then(|name| Some(Key::from(variable(name)?).named(name)))
                .into_iter()
                .collect(),
        };
        // A server at an address of the user's own may well need none.
        if let (Some(variable), None, []) = (key_variable, &own_url, keys.as_slice()) {
            return Err(format!(
                "there is no key for `{name}`; set {variable}, or `keys` in [providers.{name}]"
            )
            .into());
        }
        let mut provider = Provider::new(name, api, base_url)?.keys(keys).options(table.options());
        for (header, value) in &table.headers.0 {
            provider = provider.header(header, &expand(value.expose_secret()).map_err(in_table)?)?;
        }
        provider = match (table.websocket, api) {
            (false, _) => provider,
            (true, Api::OpenAiResponses) => provider.websocket(),
            (true, _) => {
                return Err(in_table("has `websocket`, which needs api = \"openai-responses\"".into()).into());
            }
        };
        Ok(table
            .idle_timeout
            .and_then(|span| span.positive())
            .into_iter()
            .fold(provider, Provider::idle_timeout))
    }

    fn unknown(&self, name: &str) -> String {
        let tables = &self.config.providers;
        if tables.contains_key(name) {
            return format!("[providers.{name}] needs a base_url");
        }
        let names: Vec<_> =
            tables.keys().map(String::as_str).chain(KNOWN.iter().map(|known| known.name)).collect();
        format!(
            "no provider is named `{name}`; give --base-url, add [providers.{name}] to the config, or use one of: {}",
            names.join(", ")
        )
    }
}

impl Models for Providers {
    fn find(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Model>, BoxError> {
        let overrides = settings.iter().filter(|(setting, _)| setting.starts_with(BASE_URL));
        let asked =
            (name.to_owned(), overrides.map(|(setting, url)| (setting.clone(), url.clone())).collect());
        Ok(match self.found.lock().entry(asked) {
            Entry::Occupied(found) => found.get().clone(),
            Entry::Vacant(place) => place.insert(Arc::new(self.model(name, settings)?)).clone(),
        })
    }
}

impl ProviderTable {
    fn options(&self) -> ModelOptions {
        let mut options = ModelOptions::default();
        options.context_window = self.context_window.map(Into::into);
        options.max_output_tokens = self.max_output_tokens.map(Into::into);
        (options.temperature, options.params) = (self.temperature, self.params.clone());
        options
    }
}
