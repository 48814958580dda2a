//! Chooses the model and the API key for one attempt.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_all;
use parking_lot::Mutex;

use super::blocked::Blocked;
use crate::catalog::{Catalog, SessionSetup};
use crate::machine::{Failover, NotSent};
use crate::runtime::services::key_pools::{KeyLease, KeyPools, KeyRequest, Unavailable};
use crate::{Key, Model, Spec, Timestamp, WaitReason};

/// Waiting this long for an earlier model is better than compacting to fit a small fallback, which cannot be undone.
const SHORT_WAIT: Duration = Duration::from_secs(60);

pub(super) struct Route {
    /// The name in the session's list of models, which may be an alias.
    pub(super) name: String,
    pub(super) model: Arc<dyn Model>,
    pub(super) lease: KeyLease,
    pub(super) has_fallback: bool,
}

impl Route {
    pub(super) fn keys(&self) -> &[Key] {
        self.model.keys().map_or(&[], |keys| keys.as_slice())
    }

    pub(super) fn key(&self) -> Option<&Key> {
        self.keys().get(self.lease.key_index)
    }
}

pub(super) struct RouteSelector {
    pub(super) catalog: Arc<Catalog>,
    pub(super) key_pools: Arc<KeyPools>,
    pub(super) spec: Arc<Spec>,
    pub(super) setup: Arc<SessionSetup>,
    /// The fingerprint of the key that the session last used.
    pub(super) last_key: Arc<Mutex<Option<String>>>,
}

impl RouteSelector {
    /// Takes the first of these models that has a healthy key, or else the first that has one worth trying.
    pub(super) async fn select<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
        failover: &Failover,
        input_tokens: u64,
    ) -> Result<Route, Blocked> {
        let mut candidates = Vec::new();
        let mut rejections = Vec::new();
        for name in names {
            if let Some(reason) = failover.given_up(name) {
                rejections.push(reason);
                continue;
            }
            match self.catalog.model(&self.spec, name) {
                Ok(model) => candidates.push((name, model)),
                Err(error) => rejections.push(error.to_string()),
            }
        }
        self.select_among(candidates, rejections, failover, input_tokens).await
    }

    /// `rejections` says why each other model cannot be used.
    pub(super) async fn select_among(
        &self,
        candidates: Vec<(&str, Arc<dyn Model>)>,
        mut rejections: Vec<String>,
        failover: &Failover,
        input_tokens: u64,
    ) -> Result<Route, Blocked> {
        let mut waits = Unavailable::default();
        for is_last_resort in [false, true] {
            let mut not_refused = candidates.len();
            for (index, (name, model)) in candidates.iter().enumerate() {
                let needs_compaction = model
                    .context_window()
                    .is_some_and(|window| failover.is_near_window(input_tokens, window));
                let is_wait_short = !waits.probes.is_empty()
                    || waits.until.is_some_and(|at| at <= Timestamp::now() + SHORT_WAIT);
                if index > 0 && needs_compaction && (!is_last_resort || is_wait_short) {
                    continue;
                }
                match self.lease(model.as_ref(), is_last_resort).await.ok_or(NotSent::Cancelled)? {
                    Ok(lease) => {
                        let has_fallback = not_refused > 1;
                        let route =
                            Route { name: (*name).into(), model: Arc::clone(model), lease, has_fallback };
                        *self.last_key.lock() = route.key().map(|key| key.fingerprint.clone());
                        return Ok(route);
                    }
                    Err(Unavailable { until, probes, refusals }) => {
                        if until.is_none() && probes.is_empty() && !refusals.is_empty() {
                            not_refused -= 1;
                        }
                        if is_last_resort {
                            let has_keys = model.keys().is_some_and(|keys| !keys.as_slice().is_empty());
                            let problem = if has_keys { "has no key left to try:" } else { "was refused" };
                            rejections.push(format!("{name} {problem} {}", refusals.join("; ")));
                            waits.until = waits.until.into_iter().chain(until).min();
                            waits.probes.extend(probes);
                        }
                    }
                }
            }
        }
        Err(no_route(waits, &rejections))
    }

    /// A session keeps the key that it has, since the provider's prompt cache goes with the key.
    async fn lease(&self, model: &dyn Model, is_last_resort: bool) -> Option<Result<KeyLease, Unavailable>> {
        let keys = self.key_pools.keys_of(model);
        let last_key = self.last_key.lock().clone();
        let preferred = keys
            .iter()
            .position(|key| Some(&key.fingerprint) == last_key.as_ref())
            .or_else(|| keys.iter().position(|key| Some(key.name()) == self.setup.preferred_key.as_deref()));
        let request =
            KeyRequest { session: self.spec.id, model: model.name().into(), keys, preferred, is_last_resort };
        self.key_pools.lease(model.keys().map_or(model.name(), |keys| &keys.pool), request).await
    }
}

/// Says what a call that found no key should wait for, if anything.
fn no_route(Unavailable { until, probes, .. }: Unavailable, rejections: &[String]) -> Blocked {
    if !probes.is_empty() {
        let probes = probes.into_iter().map(|mut probe| async move { drop(probe.changed().await) }.boxed());
        let first = select_all(probes.chain(until.map(|until| until.reached().boxed())));
        return Blocked::until(WaitReason::Cooldown, first.map(|_| None).boxed());
    }
    match until {
        Some(until) => NotSent::RateLimited(until).into(),
        None => NotSent::NoRoute(rejections.join("; then ")).into(),
    }
}
