//! Adopting orphans: taking over the unfinished trees that no live process runs.
//!
//! After a reboot, Broodline may well start before the model's server does. An adopted tree would then fail for good within
//! seconds, so a tree that can reach none of its models is left as it is.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::error::Error;
use super::instance::Instance;
use crate::providers::{ListingError, Provider};
use crate::store::{Postgres, StoreError};
use crate::{Handle, Row};

/// A provider that answered is not probed again for this long, so that waking a session seldom costs a request.
const PROBE_VALIDITY: Duration = Duration::from_secs(15);
const LEASE_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// What became of the trees that an instance tried to adopt. Those that have finished or found another owner meanwhile are
/// in neither list.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Adoption {
    /// The roots of the trees that it now runs.
    pub resumed: Vec<Handle>,
    /// The roots of the trees that it left as they are, each with the reason.
    pub skipped: Vec<(crate::SessionId, Error)>,
}

impl Instance {
    /// Adopts every orphaned tree that it [owns](Self::owns).
    pub async fn adopt_orphans(&self) -> Result<Adoption, crate::Error> {
        let mut roots = self.supervisor.orphans().await?;
        roots.retain(|root| self.owns(&root.spec.settings));
        Ok(self.adopt(roots).await)
    }

    /// Adopts this session's tree, if it owns the tree and nobody runs it. Call this after you have woken the session.
    pub async fn adopt_tree_of(&self, session: &Handle) -> Result<Adoption, crate::Error> {
        if session.is_local() || self.supervisor.auto_claims() {
            return Ok(Adoption::default());
        }
        let root = self.supervisor.row(session.row().await?.spec.tree).await?;
        Ok(if !self.owns(&root.spec.settings) {
            Adoption::default()
        } else if root.status.is_settled() {
            // At most a child is left to end, which calls no model.
            self.resume(vec![root], Adoption::default()).await
        } else {
            self.adopt(vec![root]).await
        })
    }

    /// Adopts the trees of these roots, whichever config they were started with.
    pub async fn adopt(&self, roots: Vec<Row>) -> Adoption {
        let mut adoption = Adoption::default();
        let mut reachable = Vec::new();
        let mut outages = HashMap::new();
        for root in roots {
            let tree = root.spec.id;
            match self.outage_of_models(&root, &mut outages).await {
                Some(cause) => adoption.skipped.push((tree, Error::ModelUnreachable { tree, cause })),
                None => reachable.push(root),
            }
        }
        self.resume(reachable, adoption).await
    }

    async fn resume(&self, roots: Vec<Row>, mut adoption: Adoption) -> Adoption {
        let trees: Vec<_> = roots.iter().map(|root| root.spec.id).collect();
        for (tree, result) in trees.into_iter().zip(self.supervisor.resume(roots).await) {
            match result {
                Ok(root) => adoption.resumed.push(root),
                Err(
                    crate::Error::OwnedElsewhere { .. }
                    | crate::Error::TooLate { .. }
                    | crate::Error::ShutDown,
                ) => {}
                Err(error) => adoption.skipped.push((tree, error.into())),
            }
        }
        adoption
    }

    /// If neither this root's model nor any fallback can be reached, the cause for the first of them.
    async fn outage_of_models(&self, root: &Row, outages: &mut HashMap<String, String>) -> Option<String> {
        let providers = self.shared.providers.as_ref().filter(|_| !root.is_ending)?;
        let mut models = Vec::new();
        for name in [&root.spec.model].into_iter().chain(self.config().model_names().fallbacks()) {
            models.extend(providers.model(name, &root.spec.settings).ok());
        }
        let mut first_cause = None;
        for model in &models {
            let cause = self.outage_of(model.provider(), outages).await?;
            first_cause.get_or_insert(cause);
        }
        first_cause
    }

    /// `outages` has the addresses that this adoption has already found unreachable, each with the cause.
    async fn outage_of(&self, provider: &Provider, outages: &mut HashMap<String, String>) -> Option<String> {
        let address = provider.address();
        if let Some(cause) = outages.get(&address) {
            return Some(cause.clone());
        }
        if self.shared.reached_at.lock().get(&address).is_some_and(|at| at.elapsed() < PROBE_VALIDITY) {
            return None;
        }
        if let Err(ListingError::Unreachable(cause)) = provider.list_models(None).await {
            outages.insert(address, cause.clone());
            return Some(cause);
        }
        self.shared.reached_at.lock().insert(address, Instant::now());
        None
    }
}

/// Waits until each node that holds trees has renewed its lease or lost it. Until then the trees of a node that has just
/// died do not count as orphans.
///
/// `on_wait` is called once, if there is anything to wait for.
pub async fn wait_for_expired_leases(store: &Postgres, on_wait: impl FnOnce()) -> Result<(), StoreError> {
    let mut unproven: Vec<_> = store.nodes().await?.into_iter().filter(|node| node.trees > 0).collect();
    if !unproven.is_empty() {
        on_wait();
    }
    while !unproven.is_empty() {
        tokio::time::sleep(LEASE_POLL_INTERVAL).await;
        let nodes = store.nodes().await?;
        unproven.retain(|old| nodes.iter().any(|new| new.id == old.id && new.expires_at == old.expires_at));
    }
    Ok(())
}
