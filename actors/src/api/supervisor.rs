use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::Serialize;

use super::spawn::Origin;
use crate::Spec;
use crate::limits::check_name;
use crate::runtime::{Runtime, target};
use crate::store::{Listing, Query, Store};
use crate::{Budget, Builder, Error, Handle, KeyHealth, Keys, LaneLoad, Row, SessionId, Spawn, Spend};

/// Runs trees of agents on one store. Clones are cheap, and share it.
///
/// It shuts down when [`shutdown`](Self::shutdown) is called, or in the background once it, its
/// clones and all its handles have been dropped.
#[derive(Clone)]
pub struct Supervisor {
    runtime: Arc<Runtime>,
    /// A worker's has none, or it would keep alive the supervisor that runs it.
    _guard: Option<Arc<ShutdownGuard>>,
}

/// Running actors keep themselves alive, so dropping our references alone would stop nothing.
struct ShutdownGuard(Arc<Runtime>);

impl Drop for ShutdownGuard {
    fn drop(&mut self) {
        self.0.begin_shutdown();
    }
}

impl Supervisor {
    /// Begins to set one up.
    pub fn builder(store: impl Store) -> Builder {
        Builder::new(Box::new(store))
    }

    pub(super) fn new(runtime: Arc<Runtime>) -> Self {
        Self { _guard: Some(Arc::new(ShutdownGuard(Arc::clone(&runtime)))), runtime }
    }

    pub(super) fn from_within(runtime: Arc<Runtime>) -> Self {
        Self { runtime, _guard: None }
    }

    pub(super) fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    /// Starts a tree. Await the result: once that returns, the task survives a crash.
    pub fn spawn(&self, agent: impl Into<String>, task: impl Into<String>) -> Spawn {
        Spawn::new(Origin::Root(self.clone()), agent.into(), task.into())
    }

    /// Starts a tree whose root is a worker.
    pub fn spawn_worker(&self, worker: impl Into<String>, input: impl Serialize) -> Spawn {
        Spawn::of_worker(Origin::Root(self.clone()), worker.into(), &input)
    }

    /// Stores the tokens and money that trees may spend together, in any process, if they are spawned
    /// [under](Spawn::shared_budget) this name. Setting it again changes the limits and keeps what is spent.
    pub async fn set_shared_budget(&self, name: &str, budget: Budget) -> Result<(), Error> {
        check_name("name of a budget", name)?;
        if budget.max_agents.is_some() {
            return Err(Error::Invalid(
                "a shared budget limits tokens and money; limit agents for each tree".into(),
            ));
        }
        self.runtime().share_budget(name, budget).await
    }

    /// The shared budget of this name, if it has been set, and what has been spent of it.
    pub async fn shared_budget(&self, name: &str) -> Result<Option<(Budget, Spend)>, Error> {
        Ok(self.runtime().shared_budget(name).await?.map(|(budget, account)| (budget, account.spent)))
    }

    /// The session with this key, whole id or label, or the root that one of this
    /// supervisor's agents or workers [has under it](Spawn::key). Where several bear the label
    /// and only one has not ended, it is that one.
    pub async fn find(&self, target: &str) -> Result<Handle, Error> {
        let mut rows = self.runtime().store.rows(Query::Key(target.into())).await?;
        let catalog = &self.runtime().catalog;
        for agent in catalog.agents.keys().chain(catalog.workers.keys()) {
            rows.extend(self.runtime().store.rows(Query::Key(Spec::key_of(agent, target))).await?);
        }
        if rows.is_empty()
            && let Ok(id) = target.parse()
        {
            rows = self.runtime().store.rows(Query::Id(id)).await?;
        }
        if rows.is_empty() && !target.is_empty() {
            rows = self.runtime().store.rows(Query::Label(target.into())).await?;
        }
        self.find_among(target, rows)
    }

    /// The one session whose id begins so. This is for what a person has typed: a short key, such as a ticket's number,
    /// may well be the start of an unrelated id.
    pub async fn find_by_id_prefix(&self, prefix: &str) -> Result<Handle, Error> {
        let rows = self.runtime().store.rows(Query::IdPrefix(prefix.to_ascii_lowercase())).await?;
        self.find_among(prefix, rows)
    }

    /// Like [`find`](Self::find), but only these sessions count.
    pub fn find_among(&self, target: &str, rows: Vec<Row>) -> Result<Handle, Error> {
        Ok(self.handle(target::choose(target, rows)?))
    }

    /// A handle on the session of this row.
    pub fn handle(&self, row: Row) -> Handle {
        Handle::new(self.clone(), row.spec)
    }

    /// The row of the session with this id.
    pub async fn row(&self, id: SessionId) -> Result<Row, Error> {
        self.runtime().row(id).await
    }

    /// The root that this agent or worker has under this [key](Spawn::key) or [name](Spawn::session).
    pub async fn named(&self, agent: &str, name: &str) -> Result<Option<Row>, Error> {
        let row = self.runtime().store.rows(Query::Key(Spec::key_of(agent, name))).await?.pop();
        Ok(row.filter(|row| row.spec.parent.is_none()))
    }

    /// At most `limit` sessions of a listing, newest first. For the next page, give the last one as `before`.
    pub async fn page(
        &self,
        of: Listing,
        before: Option<SessionId>,
        limit: usize,
    ) -> Result<Vec<Row>, Error> {
        Ok(self.runtime().store.rows(Query::Page { of, before, limit }).await?)
    }

    /// Every session in the store, parents before their children.
    pub async fn sessions(&self) -> Result<Vec<Row>, Error> {
        Ok(self.runtime().store.rows(Query::All).await?)
    }

    /// The root of every tree in the store, oldest first.
    pub async fn roots(&self) -> Result<Vec<Row>, Error> {
        Ok(self.runtime().store.rows(Query::Roots).await?)
    }

    /// The roots of the unfinished trees that no live supervisor runs.
    pub async fn orphans(&self) -> Result<Vec<Row>, Error> {
        Ok(self.runtime().store.rows(Query::Orphans).await?)
    }

    /// Takes over the trees of these roots, and says for each how that went. A tree that this
    /// supervisor cannot run, for lack of an agent, a model or a key, is left as it is.
    pub async fn resume(&self, roots: Vec<Row>) -> Vec<Result<Handle, Error>> {
        let results = self.runtime().adopt(roots.iter().map(|root| root.spec.clone()).collect()).await;
        roots.into_iter().zip(results).map(|(root, result)| result.map(|()| self.handle(root))).collect()
    }

    /// What the store has against each of these keys, in order.
    pub async fn key_health(&self, keys: &Keys) -> Result<Vec<KeyHealth>, Error> {
        Ok(try_join_all(keys.as_slice().iter().map(|key| self.runtime().key_health(keys, key))).await?)
    }

    /// Removes the stored prompts that no session has, or has taken within the hour, and the standing approvals that
    /// cannot be read. It returns how many there were.
    pub async fn remove_unused_notes(&self) -> Result<usize, Error> {
        Ok(self.runtime().forget_unused_prompts().await?
            + self.runtime().remove_unreadable_approvals().await?)
    }

    /// Whether it is a node that restores, and so needs no telling to take a tree over.
    pub fn auto_claims(&self) -> bool {
        self.runtime().auto_claims()
    }

    /// How many sessions are in memory now.
    pub fn resident_sessions(&self) -> usize {
        self.runtime().resident_sessions()
    }

    /// How many unfinished trees it runs now.
    pub fn local_trees(&self) -> usize {
        self.runtime().local_trees()
    }

    /// Why its store cannot be reached, while it waits for that to [come back](crate::store::StoreError::Offline).
    pub fn outage(&self) -> Option<String> {
        self.runtime().store.outage()
    }

    /// How full each of its lanes is now.
    pub fn lanes(&self) -> Vec<LaneLoad> {
        self.runtime().lane_loads()
    }

    /// The text with `[redacted]` for each key, as it would be stored in a session.
    pub fn redacted(&self, text: &str) -> String {
        self.runtime().catalog.secrets.redacted(text)
    }

    /// Starts no more calls, gives those in flight this long to finish, and then [shuts down](Self::shutdown).
    pub async fn drain(&self, grace: Duration) -> Result<(), Error> {
        let _ = tokio::time::timeout(grace, self.runtime().drain()).await;
        self.shutdown().await
    }

    /// Stops admitting work, cancels the calls in flight, records those that finished and releases
    /// the trees. Nothing is killed: all of it goes on after the next start. The error is what had
    /// already stopped the supervisor, if anything had.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.runtime().begin_shutdown();
        self.stopped().await
    }

    /// Waits until it has been shut down, or has failed with this error.
    pub async fn stopped(&self) -> Result<(), Error> {
        self.runtime().stopped().await;
        self.runtime().failure().cloned().map_or(Ok(()), Err)
    }
}

impl fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Supervisor").finish_non_exhaustive()
    }
}
