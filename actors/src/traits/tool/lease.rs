//! Leases, which let a tool keep a resource such as a process between calls, but not beyond the session's
//! work.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::SessionId;

const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a [`Lease`] lasts. A shutdown ends every lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[doc(alias("LeaseScope", "lifetime"))]
pub enum Term {
    /// The lease lasts until the session is steered, restarts or begins to end. Use it for background work.
    Work,
    /// The lease lasts until the session has ended or is idle. Use it for a passive resource.
    Task,
}

/// Permission to keep a resource after a call has returned. Once the lease is [revoked](Self::revoked), clean
/// up and drop it. The steer or the end of the session waits up to ten seconds for that.
#[derive(Clone, Debug)]
pub struct Lease {
    revoked: CancellationToken,
    _holder: TaskTrackerToken,
}

impl Lease {
    /// Resolves when its term is over.
    pub async fn revoked(&self) {
        self.revoked.cancelled().await;
    }
}

/// The leases of one tree.
pub(crate) struct Leases {
    tree_lost: CancellationToken,
    /// The tasks that a shutdown waits for.
    calls: TaskTracker,
    granted: Mutex<HashMap<(SessionId, Term), Grant>>,
}

#[derive(Clone)]
struct Grant {
    revoked: CancellationToken,
    holders: TaskTracker,
}

impl Leases {
    pub(crate) fn new(tree_lost: CancellationToken, calls: TaskTracker) -> Self {
        Self { tree_lost, calls, granted: Mutex::default() }
    }

    pub(crate) fn grant(&self, session: SessionId, term: Term) -> Lease {
        let mut granted = self.granted.lock();
        let grant = granted.entry((session, term)).or_insert_with(|| {
            let grant = Grant { revoked: self.tree_lost.child_token(), holders: TaskTracker::new() };
            self.calls.spawn(grant.clone().released());
            grant
        });
        Lease { revoked: grant.revoked.clone(), _holder: grant.holders.token() }
    }

    /// Revokes the leases of this term and of any shorter one. The shorter term goes first, because it may be
    /// using what the longer one holds.
    pub(crate) async fn revoke(&self, session: SessionId, over: Term) {
        for term in [Term::Work, Term::Task].into_iter().filter(|term| *term <= over) {
            let Some(grant) = self.granted.lock().remove(&(session, term)) else { continue };
            grant.revoked.cancel();
            Box::pin(grant.released()).await;
        }
    }
}

impl Grant {
    async fn released(self) {
        self.revoked.cancelled().await;
        self.holders.close();
        let _ = tokio::time::timeout(RELEASE_TIMEOUT, self.holders.wait()).await;
    }
}
