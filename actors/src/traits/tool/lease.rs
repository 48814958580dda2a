//! How a tool keeps something beyond a call, such as a process, and still lets nothing outlive the session's work.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::SessionId;

const TIME_TO_GIVE_BACK: Duration = Duration::from_secs(10);

/// How long a [`Lease`] runs. A shutdown ends either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Term {
    /// Until the session is steered, starts over or begins to end. For what runs by itself.
    Work,
    /// Until it has ended or is idle. For what only waits to be used.
    Task,
}

/// The right to keep something after a call has returned. Once it is [revoked](Self::revoked), clean up and
/// drop it: the steer or the end is stored only then, or after ten seconds.
#[derive(Clone, Debug)]
pub struct Lease {
    revoked: CancellationToken,
    _out: TaskTrackerToken,
}

impl Lease {
    /// Resolves when its term is over.
    pub async fn revoked(&self) {
        self.revoked.cancelled().await;
    }
}

/// Those of one tree.
pub(crate) struct Leases {
    tree_lost: CancellationToken,
    /// What a shutdown waits for.
    calls: TaskTracker,
    granted: Mutex<HashMap<(SessionId, Term), Grant>>,
}

#[derive(Clone)]
struct Grant {
    revoked: CancellationToken,
    out: TaskTracker,
}

impl Leases {
    pub(crate) fn new(tree_lost: CancellationToken, calls: TaskTracker) -> Self {
        Self { tree_lost, calls, granted: Mutex::default() }
    }

    pub(crate) fn grant(&self, session: SessionId, term: Term) -> Lease {
        let mut granted = self.granted.lock();
        let grant = granted.entry((session, term)).or_insert_with(|| {
            let grant = Grant { revoked: self.tree_lost.child_token(), out: TaskTracker::new() };
            self.calls.spawn(grant.clone().given_back());
            grant
        });
        Lease { revoked: grant.revoked.clone(), _out: grant.out.token() }
    }

    /// Ends this term and the shorter one, which goes first since it may be using what the longer holds.
    pub(crate) async fn revoke(&self, session: SessionId, over: Term) {
        for term in [Term::Work, Term::Task].into_iter().filter(|term| *term <= over) {
            let Some(grant) = self.granted.lock().remove(&(session, term)) else { continue };
            grant.revoked.cancel();
            Box::pin(grant.given_back()).await;
        }
    }
}

impl Grant {
    async fn given_back(self) {
        self.revoked.cancelled().await;
        self.out.close();
        let _ = tokio::time::timeout(TIME_TO_GIVE_BACK, self.out.wait()).await;
    }
}
