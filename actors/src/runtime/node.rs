//! A node's share of the trees on a store that has several.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::{POLL_INTERVAL, Runtime};
use crate::store::{Claimable, StoreError};
use crate::{Error, Row, SessionId};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// How long a tree that has begun waits for a node with room, before any takes it: its deadlines and its kills cannot wait.
const OVERDUE: Duration = Duration::from_millis(1_500);
/// How long a tree that this node cannot run is left out of its search.
const SECOND_THOUGHTS: Duration = Duration::from_secs(30);
const MOST_A_ROUND: usize = 64;

struct Share {
    unfit: HashSet<SessionId>,
    reviewed: Instant,
    /// Since when some tree that has begun has had no owner.
    stranded_since: Option<Instant>,
}

/// One that still has its last outcome has yet to begin its next task.
fn has_begun(root: &Row) -> bool {
    (root.seq > 0 && root.progress.outcome.is_none()) || root.is_ending
}

impl Runtime {
    pub(super) async fn keep_sharing(self: Arc<Self>) {
        let mut share = Share { unfit: HashSet::new(), reviewed: Instant::now(), stranded_since: None };
        loop {
            if share.reviewed.elapsed() > SECOND_THOUGHTS {
                (share.unfit, share.reviewed) = (HashSet::new(), Instant::now());
            }
            let has_more = self.take_share(&mut share).await.map_err(|error| self.note_read_failure(error));
            if has_more != Ok(true) {
                let _ = tokio::time::timeout(LOOK_INTERVAL, self.sweep_now.notified()).await;
            }
        }
    }

    /// Says whether to look again at once.
    async fn take_share(self: &Arc<Self>, share: &mut Share) -> Result<bool, StoreError> {
        let wanted =
            || self.wanted.iter().map(|tree| *tree).filter(|tree| !self.owns(*tree)).collect::<Vec<_>>();
        let only = (!self.options.restores_all).then(wanted);
        if self.is_draining() || self.store.has_lapsed() || only.as_ref().is_some_and(Vec::is_empty) {
            return Ok(false);
        }
        let most_room = (0..self.gauges.len()).map(|lane| self.room(lane)).max().unwrap_or(0);
        let limit =
            if share.stranded_since.is_some() { MOST_A_ROUND } else { MOST_A_ROUND.min(8 + 2 * most_room) };
        let mut roots = self
            .store
            .claimable(&Claimable { limit, only, except: share.unfit.iter().copied().collect() })
            .await?;
        self.has_backlog.store(!roots.is_empty(), Ordering::Relaxed);
        share.stranded_since =
            roots.iter().any(has_begun).then(|| share.stranded_since.unwrap_or_else(Instant::now));
        let is_overdue = share.stranded_since.is_some_and(|since| since.elapsed() >= OVERDUE);

        // Each node goes through the oldest in an order of its own, so that two seldom reach for the same.
        let order = RandomState::new();
        roots.chunks_mut(limit).for_each(|oldest| oldest.sort_by_key(|root| order.hash_one(root.spec.id)));
        roots.sort_by_key(|root| !has_begun(root));
        let with_room = roots.into_iter().filter_map(|root| {
            let place = self.hold_room(&root.spec);
            (place.is_some() || (is_overdue && has_begun(&root))).then_some((root, place))
        });
        let (chosen, _places): (Vec<Row>, Vec<_>) = with_room.take(MOST_A_ROUND).unzip();
        let ids: Vec<_> = chosen.iter().map(|root| root.spec.id).collect();
        let mut has_taken = false;
        for (tree, result) in ids.iter().zip(self.move_in(chosen).await) {
            match result {
                Ok(()) => has_taken = true,
                Err(Error::OwnedElsewhere { .. } | Error::TooLate { .. } | Error::ShutDown) => {}
                Err(error) => {
                    tracing::warn!(%tree, %error, "leaving a tree to other nodes");
                    share.unfit.insert(*tree);
                }
            }
        }
        if !ids.is_empty() && (!has_taken || share.stranded_since.is_some()) {
            // Others were first, or should have their turn; and a tree that has begun takes a moment to fill its lanes.
            tokio::time::sleep(POLL_INTERVAL / 2).await;
        }
        Ok(!ids.is_empty())
    }

    /// Adopts them. A root with a next task joins its lane only after a commit, and its room must be held until then.
    pub(super) async fn move_in(self: &Arc<Self>, roots: Vec<Row>) -> Vec<Result<(), Error>> {
        let mut reopened: Vec<_> = roots
            .iter()
            .filter(|root| root.seq > 0 && !has_begun(root))
            .map(|root| (root.spec.id, root.seq))
            .collect();
        let (results, since) =
            (self.adopt(roots.into_iter().map(|root| root.spec).collect()).await, Instant::now());
        while !reopened.is_empty() && since.elapsed() < OVERDUE {
            reopened.retain(|(tree, seq)| self.published_seq(*tree) == Some(*seq));
            tokio::time::sleep(POLL_INTERVAL / 10).await;
        }
        results
    }

    fn disown_all(&self) {
        let trees: Vec<_> = self.trees.iter().map(|tree| Arc::clone(&tree)).collect();
        trees.iter().for_each(|tree| self.disown(tree));
    }

    /// Whether it takes over every tree by itself, as far as it has room.
    pub(crate) fn auto_claims(&self) -> bool {
        self.options.is_node && self.options.restores_all
    }

    /// Stops all work before the trees can pass to others. Those that nobody takes come back by the usual sweep.
    pub(super) async fn keep_lease(self: Arc<Self>) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if self.store.has_lapsed() {
                let trees = self.trees.len();
                tracing::warn!(trees, "the lease could not be renewed, so this node stops its work");
                self.store.note_lapse();
                self.disown_all();
                // A claim under the old name may be acknowledged only now.
                self.drain_journal().await;
                self.disown_all();
                while !self.calls.is_empty() {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                // If the store cannot be told, the lease runs out by itself.
                let _ = self.store.release().await;
                self.sweep_now.notify_one();
            }
        }
    }
}
