//! From a name such as `local/big` to a model.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use broodline::providers::{Api, KNOWN, Known, Provider};
use broodline::{BoxError, ExposeSecret, Model, Models, Settings};
use parking_lot::Mutex;

use super::ProviderTable;
use super::values::expand;

/// Splits `provider/id` at the first slash, since ids may have more.
pub(crate) fn split_model(name: &str) -> Result<(String, &str), String> {
    let parts = name.trim().split_once('/').filter(|(provider, id)| !provider.is_empty() && !id.is_empty());
    let (provider, id) =
        parts.ok_or("a model is named PROVIDER/MODEL, such as openai/gpt-5.2 or ollama/qwen3")?;
    Ok((provider.to_lowercase(), id))
}

/// The setting in which a tree keeps the `--base-url` that it was started with.
pub(crate) fn base_url_setting(provider: &str) -> String {
    format!("base_url.{provider}")
}

/// Providers are set up on first use, so a key is needed only for one that is called.
pub(super) struct Providers {
    tables: BTreeMap<String, ProviderTable>,
    /// By name and overriding base URL.
    ready: Mutex<HashMap<(String, Option<String>), Provider>>,
}

impl Providers {
    pub(super) fn new(tables: &BTreeMap<String, ProviderTable>) -> Self {
        let tables = tables.iter().map(|(name, table)| (name.to_lowercase(), table.clone())).collect();
        Self { tables, ready: Mutex::default() }
    }

    /// Every key within reach, used or not: a tool could come across any of them.
    pub(super) fn secrets(&self) -> Vec<String> {
        let configured = self.tables.values().flat_map(|table| &table.keys).flat_map(|keys| &keys.0);
        let usual = KNOWN.iter().filter_map(usual_key);
        configured.filter_map(|key| expand(key.expose_secret()).ok()).chain(usual).collect()
    }

    fn set_up(&self, name: &str, overriding_url: Option<&str>) -> Result<Provider, BoxError> {
        let (table, known) = (self.tables.get(name).cloned().unwrap_or_default(), Known::find(name));
        let not_set = |variable| {
            format!("[providers.{name}] needs the environment variable {variable}, which is not set")
        };
        let own_url = match overriding_url {
            Some(url) => Some(url.to_owned()),
            None => table.base_url.as_deref().map(expand).transpose().map_err(not_set)?,
        };
        let base_url =
            own_url.as_deref().or(known.map(|known| known.base_url)).ok_or_else(|| self.unknown(name))?;
        let api = table.api.or(known.map(|known| known.api)).unwrap_or(Api::OpenAiChat);
        let mut provider = Provider::new(name, api, base_url)?;

        let keys: Vec<String> = match &table.keys {
            Some(keys) => keys
                .0
                .iter()
                .map(|key| expand(key.expose_secret()))
                .collect::<Result<_, _>>()
                .map_err(not_set)?,
            None => known.and_then(usual_key).into_iter().collect(),
        };
        // A server at an address of the user's own may well need none.
        if let (Some(variable), None, []) =
            (known.and_then(|known| known.key_variable), own_url, keys.as_slice())
        {
            return Err(format!(
                "there is no key for `{name}`; set {variable}, or `keys` in [providers.{name}]"
            )
            .into());
        }
        if !keys.is_empty() {
            provider = provider.keys(keys);
        }
        if let Some(window) = table.context_window {
            provider = provider.context_window(window.get());
        }
        if let Some(timeout) = table.idle_timeout.filter(|timeout| !timeout.0.is_zero()) {
            provider = provider.idle_timeout(timeout.0);
        }
        Ok(provider)
    }

    fn unknown(&self, name: &str) -> String {
        if self.tables.contains_key(name) {
            return format!("[providers.{name}] needs a base_url");
        }
        let names: Vec<_> =
            self.tables.keys().map(String::as_str).chain(KNOWN.iter().map(|known| known.name)).collect();
        format!(
            "no provider is named `{name}`; give --base-url, add [providers.{name}] to the config, or use one of: {}",
            names.join(", ")
        )
    }
}

impl Models for Providers {
    fn find(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Model>, BoxError> {
        let (provider, id) = split_model(name)?;
        let base_url = settings.get(&base_url_setting(&provider)).cloned();
        let (key, mut ready) = ((provider, base_url), self.ready.lock());
        if let Some(provider) = ready.get(&key) {
            return Ok(Arc::new(provider.model(id)));
        }
        let provider = self.set_up(&key.0, key.1.as_deref())?;
        Ok(Arc::new(ready.entry(key).or_insert(provider).model(id)))
    }
}

fn usual_key(known: &Known) -> Option<String> {
    expand(&format!("${{{}}}", known.key_variable?)).ok()
}
