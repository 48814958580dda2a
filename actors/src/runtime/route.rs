//! Choosing the model and the key for one attempt.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select_all};

use super::auth_pool::{LentKey, Unavailable, Wish};
use super::model_call::{Caller, Held};
use crate::machine::{Failover, NotSent};
use crate::{Key, Model, Timestamp, WaitReason};

const SHORT_WAIT: Duration = Duration::from_secs(60);

pub(super) struct Route {
    /// As the session's list of models has it, which may be an alias.
    pub(super) name: String,
    pub(super) model: Arc<dyn Model>,
    pub(super) lease: LentKey,
    /// Whether any other model is left to fall back on.
    pub(super) has_other: bool,
}

impl Route {
    pub(super) fn keys(&self) -> &[Key] {
        self.model.keys().map_or(&[], |keys| keys.as_slice())
    }
}

impl Caller {
    /// The first of these models that has a healthy key; or else the first that has one worth trying.
    pub(super) async fn route<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
        failover: &Failover,
        input_tokens: u64,
    ) -> Result<Route, Held> {
        let (mut open, mut closed) = (Vec::new(), Vec::new());
        for name in names {
            let found = || self.runtime.catalog.model(&self.spec, name).map_err(|error| error.to_string());
            match failover.given_up(name).map_or_else(found, Err) {
                Ok(model) => open.push((name, model)),
                Err(why) => closed.push(why),
            }
        }
        self.choose(open, closed, failover, input_tokens).await
    }

    /// `closed` says why each other model is out.
    pub(super) async fn choose(
        &self,
        open: Vec<(&str, Arc<dyn Model>)>,
        mut closed: Vec<String>,
        failover: &Failover,
        input_tokens: u64,
    ) -> Result<Route, Held> {
        let mut waits = Unavailable::default();
        for insists in [false, true] {
            let mut unrefused = open.len();
            for (place, (name, model)) in open.iter().enumerate() {
                // A compaction to fit a small fallback is for good, so a short wait for an earlier model is better.
                let is_small = model
                    .context_window()
                    .is_some_and(|window| failover.is_near_window(input_tokens, window));
                let is_near = waits.until.is_some_and(|until| until <= Timestamp::now() + SHORT_WAIT);
                if place > 0 && is_small && (!insists || is_near || !waits.probes.is_empty()) {
                    continue;
                }
                match self.lease(model.as_ref(), insists).await.ok_or(Held::from(NotSent::Cancelled))? {
                    Ok(lease) => {
                        let route = Route {
                            name: (*name).into(),
                            model: Arc::clone(model),
                            lease,
                            has_other: unrefused > 1,
                        };
                        *self.last_key.lock() =
                            route.keys().get(route.lease.key).map(|key| key.fingerprint.clone());
                        return Ok(route);
                    }
                    Err(Unavailable { until, probes, refusals }) => {
                        let is_refused = until.is_none() && probes.is_empty() && !refusals.is_empty();
                        unrefused -= usize::from(is_refused);
                        if insists {
                            closed.push(format!("{name} has no key left to try: {}", refusals.join("; ")));
                            waits.until = waits.until.into_iter().chain(until).min();
                            waits.probes.extend(probes);
                        }
                    }
                }
            }
        }
        Err(match waits {
            Unavailable { probes, until, .. } if !probes.is_empty() => {
                let probes =
                    probes.into_iter().map(|mut probe| async move { drop(probe.changed().await) }.boxed());
                let events: Vec<BoxFuture<'static, ()>> =
                    probes.chain(until.map(|until| until.reached().boxed())).collect();
                Held::until(WaitReason::Cooldown, select_all(events).map(|_| None))
            }
            Unavailable { until: Some(until), .. } => NotSent::RateLimited(until).into(),
            _ => NotSent::NoRoute(closed.join("; then ")).into(),
        })
    }

    /// A session keeps the key that it has, since the provider's cache of its history goes with it.
    async fn lease(&self, model: &dyn Model, insists: bool) -> Option<Result<LentKey, Unavailable>> {
        let keys = model.keys().map(|keys| Arc::clone(&keys.keys)).filter(|keys| !keys.is_empty());
        let keys = keys.unwrap_or_else(|| Arc::clone(&self.runtime.blank_key));
        let last_key = self.last_key.lock().clone();
        let kept = keys.iter().position(|key| Some(&key.fingerprint) == last_key.as_ref());
        let preferred = kept
            .or_else(|| keys.iter().position(|key| Some(key.name()) == self.setup.preferred_key.as_deref()));
        let wish = Wish { session: self.spec.id, model: model.name().into(), keys, preferred, insists };
        self.runtime.lease_key(model.keys().map_or(model.name(), |keys| &keys.pool), wish).await
    }
}
