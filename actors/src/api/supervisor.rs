//! The supervisor: its shared budgets, its status, and its shutdown.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use crate::runtime::components::Runtime;
use crate::runtime::services::key_health;
use crate::types::validate::check_name;
use crate::{Budget, Error, KeyHealth, Keys, LaneLoad, Spend};

/// Runs trees of agents on one store. Clones are cheap, and share it.
///
/// It shuts down when [`shutdown`](Self::shutdown) is called, or in the background once it, its
/// clones and all its handles have been dropped.
#[derive(Clone, derive_more::Debug)]
#[debug("Supervisor")]
pub struct Supervisor {
    pub(super) runtime: Arc<Runtime>,
    _guard: Option<Arc<ShutdownGuard>>,
}

/// Running actors keep themselves alive, so dropping the references to them would stop nothing.
struct ShutdownGuard(Arc<Runtime>);

impl Drop for ShutdownGuard {
    fn drop(&mut self) {
        self.0.lifecycle.begin_shutdown();
    }
}

impl Supervisor {
    pub(super) fn new(runtime: Arc<Runtime>) -> Self {
        Self { _guard: Some(Arc::new(ShutdownGuard(Arc::clone(&runtime)))), runtime }
    }

    /// A supervisor for a tool, a hook or a worker, which must not keep alive the supervisor that runs it.
    pub(super) fn borrowed(runtime: &Arc<Runtime>) -> Self {
        Self { runtime: Arc::clone(runtime), _guard: None }
    }

    /// Stores the tokens and money that trees may spend together, in any process, if they are spawned
    /// [under](crate::Spawn::shared_budget) this name. Setting it again changes the limits and keeps what is spent.
    pub async fn set_shared_budget(&self, name: &str, budget: Budget) -> Result<(), Error> {
        check_name("name of a budget", name)?;
        if budget.max_agents.is_some() {
            return Err(Error::Invalid(
                "a shared budget limits tokens and money; limit agents for each tree".into(),
            ));
        }
        self.runtime.shared_budgets.set(name, budget).await
    }

    /// The shared budget with this name, if it has been set, and how much of it has been spent.
    pub async fn shared_budget(&self, name: &str) -> Result<Option<(Budget, Spend)>, Error> {
        Ok(self.runtime.shared_budgets.get(name).await?.map(|(budget, account)| (budget, account.spent)))
    }

    /// The stored health of each of these API keys, in order.
    pub async fn key_health(&self, keys: &Keys) -> Result<Vec<KeyHealth>, Error> {
        let reads = keys.as_slice().iter().map(|key| key_health::read(&self.runtime.store, keys, key));
        Ok(try_join_all(reads).await?)
    }

    /// Removes the stored prompts that no session has or has used within the hour, and the standing approvals that
    /// are damaged. It returns how many it removed.
    pub async fn remove_unused_notes(&self) -> Result<usize, Error> {
        Ok(self.runtime.prompts.remove_unused().await? + self.runtime.approvals.remove_unreadable().await?)
    }

    /// Whether it is a [node](crate::Builder::node) that [restores](crate::Builder::restore). Such a supervisor claims
    /// unowned trees as it has capacity, so they need not be [resumed](Self::resume).
    pub fn auto_claims(&self) -> bool {
        self.runtime.claims.is_node && self.runtime.tracked.tracks_all
    }

    /// How many sessions are in memory now.
    pub fn resident_sessions(&self) -> usize {
        self.runtime.router.directory.len()
    }

    /// How many unfinished trees it runs now.
    pub fn local_trees(&self) -> usize {
        self.runtime.trees.len()
    }

    /// Why the store cannot be reached, while the supervisor waits for it to
    /// [come back](crate::store::StoreError::Offline).
    pub fn outage(&self) -> Option<String> {
        self.runtime.store.outage()
    }

    /// How full each of its lanes is now.
    pub fn lanes(&self) -> Vec<LaneLoad> {
        self.runtime.lanes.loads(|lane| self.runtime.quarantine.held_in(lane))
    }

    /// The text with `[redacted]` for each secret, as it would be stored in a session.
    pub fn redacted(&self, text: &str) -> String {
        self.runtime.catalog.secrets.redacted(text)
    }

    /// Starts no more calls, gives those in flight this long to finish, and then [shuts down](Self::shutdown).
    #[doc(alias = "graceful_shutdown")]
    pub async fn drain(&self, grace: Duration) -> Result<(), Error> {
        let _ = tokio::time::timeout(grace, self.runtime.lanes.drain()).await;
        self.shutdown().await
    }

    /// Stops admitting work, cancels the calls in flight, records those that finished and releases
    /// the trees. No session is killed: all of them go on after the next start. If the supervisor had
    /// already failed, this returns that error.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.runtime.lifecycle.begin_shutdown();
        self.stopped().await
    }

    /// Waits until the supervisor has shut down, and returns the error that stopped it, if any.
    pub async fn stopped(&self) -> Result<(), Error> {
        self.runtime.lifecycle.stopped().await;
        self.runtime.lifecycle.failure().cloned().map_or(Ok(()), Err)
    }
}
