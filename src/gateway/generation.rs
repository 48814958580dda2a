//! The supervisors that the gateway runs. Each reload starts a new generation, and drains the one before it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

use super::background::Shutdown;
use super::error::{ApiError, excerpt};
use super::notes::find_row;
use crate::app::{Instance, Warning};
use crate::config::GatewayLimits;
use crate::report::Currency;
use crate::{Handle, Keys, Supervisor};

/// The agents that API clients may use, and what they are shown of them.
#[derive(Default)]
pub(crate) struct RunConfig {
    pub(crate) agents: BTreeMap<String, AgentInfo>,
    /// Each provider that is in use is listed with its keys.
    pub(crate) keys: Vec<(String, Keys)>,
    pub(crate) currency: Currency,
    /// The dashboard suggests this task.
    pub(crate) hint: Option<String>,
}

#[derive(Default)]
pub(crate) struct AgentInfo {
    /// New sessions use this model. An outside agent has none.
    pub(crate) model: Option<String>,
    pub(crate) is_outside: bool,
    /// This says why the agent cannot run, if it cannot.
    pub(crate) problem: Option<Warning>,
}

/// A running supervisor, with the config that it was started from.
pub(crate) struct Generation {
    pub(crate) instance: Instance,
    pub(crate) config: RunConfig,
    pub(crate) limits: GatewayLimits,
    /// This is cancelled when a newer generation takes over.
    pub(crate) replaced: CancellationToken,
}

impl Generation {
    pub(crate) fn supervisor(&self) -> &Supervisor {
        self.instance.supervisor()
    }

    pub(crate) fn is_replaced(&self) -> bool {
        self.replaced.is_cancelled()
    }

    /// Whether this is one of several nodes that share a store.
    pub(crate) fn is_node(&self) -> bool {
        self.instance.database().is_some()
    }

    /// Refuses a session of another config, whose tree must not run under this config's rules.
    pub(crate) async fn check_owned(&self, session: &Handle) -> Result<(), ApiError> {
        if self.instance.owns(&session.row().await?.spec.settings) {
            return Ok(());
        }
        Err(ApiError::conflict("this session was started with another config; use the command line"))
    }
}

/// The current generation, which takes new work, and the retired ones, whose calls in flight have yet to finish.
pub(crate) struct Generations {
    current: RwLock<Arc<Generation>>,
    retired: RwLock<Vec<Arc<Generation>>>,
    pub(crate) shutdown: Shutdown,
}

impl Generations {
    pub(crate) fn new(first: Arc<Generation>) -> Self {
        Self { current: RwLock::new(first), retired: RwLock::default(), shutdown: Shutdown::default() }
    }

    pub(crate) fn current(&self) -> Arc<Generation> {
        Arc::clone(&self.current.read())
    }

    /// Returns every generation that still runs trees, the newest first.
    pub(crate) fn all(&self) -> Vec<Arc<Generation>> {
        let retired = self.retired.read();
        [self.current()].into_iter().chain(retired.iter().rev().cloned()).collect()
    }

    /// Makes a generation the current one, and returns the one that it retires.
    pub(crate) fn replace(&self, new: Arc<Generation>) -> Arc<Generation> {
        let mut retired = self.retired.write();
        let old = std::mem::replace(&mut *self.current.write(), new);
        retired.push(Arc::clone(&old));
        old.replaced.cancel();
        old
    }

    pub(crate) fn remove(&self, drained: &Arc<Generation>) {
        self.retired.write().retain(|other| !Arc::ptr_eq(other, drained));
    }

    pub(crate) fn limits(&self) -> GatewayLimits {
        self.current.read().limits
    }

    /// Counts the unfinished trees that this process runs.
    pub(crate) fn local_trees(&self) -> usize {
        self.all().iter().map(|generation| generation.supervisor().local_trees()).sum()
    }

    /// Fails during an outage of the store, when a request that needs it would wait until it is back.
    pub(crate) fn check_store(&self) -> Result<(), ApiError> {
        match self.current().supervisor().outage() {
            Some(cause) => Err(ApiError::unavailable(format!("the store is offline: {cause}"))),
            None => Ok(()),
        }
    }

    /// Finds the session whose id a client has given.
    pub(crate) async fn session(&self, id: &str) -> Result<Handle, ApiError> {
        let unknown = || ApiError::not_found(format!("there is no session with the id `{}`", excerpt(id)));
        let generation = self.current();
        let row = find_row(generation.supervisor(), id.parse().map_err(|_| unknown())?).await?;
        Ok(generation.supervisor().handle(row.ok_or_else(unknown)?))
    }
}
