//! Where a provider's models get their limits and prices: the catalogue, and for what that lacks, the server's listing.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use reqwest::Url;
use tokio::time::Instant;

use super::catalog::family::Family;
use super::catalog::known::Known;
use super::catalog::table::Catalog;
use super::listing::{Listed, ListingError};
use super::provider::Provider;
use super::wire::call::ModelConfig;
use crate::Key;
use crate::http::is_loopback;

/// Most runs never send a prompt this long, and so never ask. It is short enough to compact in time for a window of 16k.
const LONG_PROMPT_TOKENS: u64 = 12_000;
/// A model call waits for the listing.
const LISTING_TIMEOUT: Duration = Duration::from_secs(5);
const LISTING_LIFETIME: Duration = Duration::from_secs(3_600);
const LISTING_RETRY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(crate) struct Sources {
    /// The known provider that this is, by its host or its name. It is empty for any other.
    pub(super) known_name: &'static str,
    /// Whether it is a known program that runs models on this machine.
    pub(super) is_local: bool,
    pub(super) exchange_rate: Option<f64>,
    catalog: Catalog,
    listing: Arc<Listing>,
}

#[derive(Debug, Default)]
struct Listing {
    models: RwLock<Vec<Listed>>,
    /// The lock is held during a request, so that sessions that start together make only one.
    expires_at: tokio::sync::Mutex<Option<Instant>>,
}

impl Sources {
    pub(super) fn new(known: Option<&'static Known>, url: &Url) -> Self {
        Self {
            known_name: known.map_or("", |known| known.name),
            is_local: is_loopback(url) && known.is_some_and(|known| known.is_local()),
            exchange_rate: Some(1.0),
            catalog: Catalog::default(),
            listing: Arc::default(),
        }
    }

    /// A server with one model answers to any id.
    pub(super) fn listed(&self, id: &str) -> Option<Listed> {
        let models = self.listing.models.read();
        // A router's suffix, as in `:nitro`, chooses among the hosts of a listed model.
        let without_suffix = id.split(':').next().unwrap_or(id);
        let named =
            [id, without_suffix].into_iter().find_map(|id| models.iter().find(|model| model.id == id));
        named.or(models.first().filter(|_| models.len() == 1)).cloned()
    }
}

impl Provider {
    /// Sets the catalogue in which its models are looked up. Default: the one that is built in.
    pub fn catalog(mut self, catalog: Catalog) -> Self {
        self.sources.catalog = catalog;
        self
    }

    /// Gives its models what the server has listed.
    #[cfg(feature = "app")]
    pub(crate) fn remember(&self, listed: &[Listed]) {
        *self.sources.listing.models.write() = listed.into();
    }

    /// A failure keeps what was listed before, and the model call that follows reports its cause.
    async fn refresh_listing(&self, key: Option<&Key>) {
        let listing = &self.sources.listing;
        let mut expires_at = listing.expires_at.lock().await;
        if expires_at.is_some_and(|time| time > Instant::now()) {
            return;
        }
        let lifetime = match tokio::time::timeout(LISTING_TIMEOUT, self.list_models(key)).await {
            Ok(Ok(models)) => {
                *listing.models.write() = models;
                LISTING_LIFETIME
            }
            Ok(Err(ListingError::Unreachable(_))) => LISTING_RETRY,
            Ok(Err(ListingError::Failed(error))) if error.is_passing => LISTING_RETRY,
            Ok(Err(_)) => LISTING_LIFETIME,
            // A server that is slow to list must not slow every few calls.
            Err(_) => 30 * LISTING_RETRY,
        };
        *expires_at = Some(Instant::now() + lifetime);
    }
}

impl ModelConfig {
    /// Looks the model up, by its `base_model` if it has one.
    pub(super) fn described(mut self) -> Self {
        let Provider { options, sources, .. } = &self.provider;
        let id = options.base_model.as_deref().unwrap_or(&self.id);
        self.found = sources.catalog.look_up(sources.known_name, id);
        self.family = Family::of(id);
        self
    }

    /// The window that applies unless the user has set one.
    pub(super) fn known_window(&self) -> Option<u64> {
        let listed = || self.provider.sources.listed(&self.id)?.context_window;
        match self.found.facts.context_window {
            Some(window) if self.found.has_own_window => Some(window),
            // A router may count the reply in the window, and no host gives such a model more than its maker does.
            Some(window) if self.family.maker.is_some() => Some(listed().unwrap_or(window).min(window)),
            guess => listed().or(guess),
        }
    }

    /// Asks the server for its list of models, if this call needs a window or a price from it.
    pub(super) async fn prepare(&self, key: Option<&Key>, input_tokens: u64) {
        let is_window_sure = self.found.has_own_window || self.provider.options.context_window.is_some();
        if self.awaits_price() || (!is_window_sure && input_tokens >= LONG_PROMPT_TOKENS) {
            self.provider.refresh_listing(key).await;
        }
    }
}
