//! Where a provider's models get their limits and prices: the catalogue, and for what that lacks, the server's listing.

use std::sync::Arc;

use parking_lot::RwLock;
use reqwest::Url;
use tokio::time::Instant;

use super::catalog::known::Known;
use super::catalog::table::Catalog;
use crate::Price;
use crate::http::is_loopback;

/// A model in a server's list of models.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "ModelInfo")]
pub struct Listed {
    /// The model's id.
    pub id: String,
    /// The model's context window, if the server reports it.
    pub context_window: Option<u64>,
    /// The model's price, if the server reports it as the known routers do.
    pub(super) price: Option<Price>,
}

#[derive(Clone, Debug)]
pub(crate) struct Sources {
    /// The known provider that this is, by its host or its name. It is empty for any other.
    pub(super) known_name: &'static str,
    /// Whether it is a known program that runs models on this machine.
    pub(super) is_local: bool,
    pub(super) exchange_rate: Option<f64>,
    pub(super) catalog: Catalog,
    pub(super) listing: Arc<Listing>,
}

#[derive(Debug, Default)]
pub(super) struct Listing {
    pub(super) models: RwLock<Vec<Listed>>,
    /// The lock is held during a request, so that sessions that start together make only one.
    pub(super) expires_at: tokio::sync::Mutex<Option<Instant>>,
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
