use std::fmt;
use std::sync::Arc;

use futures_util::future::try_join_all;

use crate::runtime::{Runtime, target};
use crate::store::{Query, Store};
use crate::{Builder, Error, Handle, KeyHealth, Keys, Row, Spawn};

/// Runs trees of agents on one store. Clones are cheap, and share it.
///
/// It shuts down when [`shutdown`](Self::shutdown) is called, or in the background once it, its
/// clones and all its handles have been dropped.
#[derive(Clone)]
pub struct Supervisor(Arc<ShutdownGuard>);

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
        Self(Arc::new(ShutdownGuard(runtime)))
    }

    pub(super) fn runtime(&self) -> &Arc<Runtime> {
        &self.0.0
    }

    /// Starts a tree. Await the result: once that returns, the task survives a crash.
    pub fn spawn(&self, agent: impl Into<String>, task: impl Into<String>) -> Spawn {
        Spawn::new(self.clone(), agent.into(), task.into())
    }

    /// The session with this key, id or label, or whose id begins so. Where several bear the label
    /// and only one has not ended, it is that one.
    pub async fn find(&self, target: &str) -> Result<Handle, Error> {
        let mut rows = self.runtime().store.rows(Query::Key(target.into())).await?;
        if rows.is_empty() && !target.is_empty() {
            rows = self.runtime().store.rows(Query::Label(target.into())).await?;
            let prefixed = self.runtime().store.rows(Query::IdPrefix(target.to_ascii_lowercase())).await?;
            rows.extend(prefixed.into_iter().filter(|row| row.spec.label.as_deref() != Some(target)));
        }
        Ok(self.handle(target::choose(target, rows)?))
    }

    /// A handle on the session of this row.
    pub fn handle(&self, row: Row) -> Handle {
        Handle::new(self.clone(), row.spec)
    }

    /// Every session in the store, parents before their children.
    pub async fn sessions(&self) -> Result<Vec<Row>, Error> {
        Ok(self.runtime().store.rows(Query::All).await?)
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

    /// How many sessions are in memory now.
    pub fn resident_sessions(&self) -> usize {
        self.runtime().resident_sessions()
    }

    /// Stops admitting work, cancels the calls in flight, records those that finished and releases
    /// the trees. Nothing is killed: all of it goes on after the next start. The error is what had
    /// already stopped the supervisor, if anything had.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.runtime().begin_shutdown();
        self.runtime().stopped().await;
        self.runtime().failure().cloned().map_or(Ok(()), Err)
    }
}

impl fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Supervisor").finish_non_exhaustive()
    }
}
