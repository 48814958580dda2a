//! Asking a provider how it stands, which costs no tokens.

use broodline::config::Providers;
use broodline::providers::{Listed, ListingError, Provider};
use broodline::report::wording;
use broodline::{BoxError, KeyHealth, Settings, Supervisor, Timestamp};
use futures_util::future::join_all;

pub(crate) struct Survey {
    pub(crate) provider: Provider,
    /// One for each key, or one with no name where there is no key.
    pub(crate) keys: Vec<KeyReport>,
}

pub(crate) struct KeyReport {
    pub(crate) name: Option<String>,
    /// What earlier calls found.
    pub(crate) health: KeyHealth,
    /// What the server says to it now.
    pub(crate) listing: Result<Vec<Listed>, ListingError>,
}

impl Survey {
    /// `store` is left out where it cannot be opened.
    pub(crate) async fn of(
        name: &str,
        providers: &Providers,
        store: Option<&Supervisor>,
    ) -> Result<Self, BoxError> {
        let provider = providers.provider(name, &Settings::new())?;
        let mut health = match store {
            Some(store) => store.key_health(provider.key_list()).await?.into_iter(),
            None => Vec::new().into_iter(),
        };
        let keys = provider.key_list().as_slice();
        let keys: Vec<_> = keys.iter().map(Some).chain(keys.is_empty().then_some(None)).collect();
        let listings = join_all(keys.iter().map(|key| provider.list_models(*key))).await;
        let keys = keys.into_iter().zip(listings).map(|(key, listing)| KeyReport {
            name: key.map(|key| key.name().into()),
            health: health.next().unwrap_or_default(),
            listing,
        });
        Ok(Self { keys: keys.collect(), provider })
    }

    /// What the server lists to the first key that it takes.
    pub(crate) fn listed(&self) -> Option<&[Listed]> {
        self.keys.iter().find_map(|key| key.listing.as_deref().ok())
    }
}

impl KeyReport {
    /// What stands against the key from earlier calls.
    pub(crate) fn troubles(&self) -> Vec<String> {
        let now = Timestamp::now();
        let rest = |until: Timestamp| match until > now {
            true => format!("rests for {}", wording::span(until.since(now))),
            false => "will be tried again".into(),
        };
        let refusal = self
            .health
            .refusal
            .iter()
            .map(|it| format!("{} after {}: {}", rest(it.until), it.class, it.message));
        let limits = self.health.limits.iter().filter(|(_, it)| it.until > now);
        refusal
            .chain(limits.map(|(model, it)| format!("{} after a rate limit on {model}", rest(it.until))))
            .collect()
    }
}
