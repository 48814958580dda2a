//! Gains and gives up the ownership of trees.

use std::sync::Arc;

use tokio_util::task::TaskTracker;

use super::quarantine::CrashQuarantine;
use super::tracking::{SweepSignal, TrackedTrees};
use super::trees::{Tree, Trees};
use crate::machine::Mail;
use crate::runtime::retrying_store::{POLL_INTERVAL, RetryingStore};
use crate::runtime::services::journal::{Journal, Submission};
use crate::runtime::services::lanes::Lanes;
use crate::runtime::writes::{check_storable, encode_post, refusal_error, with_swap};
use crate::store::{Ack, NoteSwap, Refusal, Write};
use crate::{Budget, Error, Spec};

pub(crate) struct Claims {
    /// Whether this supervisor shares the store's work, and so takes a tree only if it has capacity.
    pub(crate) is_node: bool,
    pub(crate) journal: Arc<Journal>,
    pub(crate) lanes: Arc<Lanes>,
    pub(crate) trees: Arc<Trees>,
    pub(crate) tracked: Arc<TrackedTrees>,
    pub(crate) sweep_signal: Arc<SweepSignal>,
    pub(crate) quarantine: Arc<CrashQuarantine>,
}

impl Claims {
    /// Stores a root, and starts it unless this is a node without capacity. Returns `false` if its key is taken.
    pub(crate) async fn create_root(
        self: &Arc<Self>,
        root: &Spec,
        mail: Option<&Mail>,
        swap: Option<NoteSwap>,
    ) -> Result<bool, Error> {
        check_storable(root)?;
        let posts = Vec::from_iter(mail.map(|mail| encode_post(root.id, mail)).transpose()?);
        self.tracked.track(root.id);
        let permit = if self.is_node { self.lanes.reserve_capacity(root) } else { None };
        let write = if self.is_node && permit.is_none() {
            Write::Enqueue(Box::new(root.clone()), posts)
        } else {
            Write::Create(Box::new(root.clone()), posts)
        };
        let claims = Arc::clone(self);
        let submission = Submission::with_callback(with_swap(write, swap), move |write, ack| {
            if let (Write::Create(root, _), Ack::Owned(ownership)) = (write, ack) {
                claims.trees.insert(root.id, *ownership, root.budget);
                claims.lanes.request_slot(root);
            } else {
                claims.sweep_signal.set_backlog(true);
            }
        });
        let Err(refusal) = self.journal.submit_external(submission).await? else { return Ok(true) };
        self.tracked.untrack(root.id);
        if refusal == Refusal::KeyTaken { Ok(false) } else { Err(refusal_error(refusal, root)) }
    }

    /// Takes ownership of a stored tree, whose root now has this budget. It starts no session.
    pub(super) async fn claim(&self, root: &Spec, budget: Budget) -> Result<(), Error> {
        let id = root.id;
        self.tracked.track(id);
        let trees = Arc::clone(&self.trees);
        let submission = Submission::with_callback(Write::Claim(id), move |_, ack| {
            if let Ack::Owned(ownership) = ack {
                trees.insert(id, *ownership, budget);
            }
        });
        match self.journal.submit_external(submission).await? {
            Ok(_) => Ok(()),
            // A tree that has been deleted meanwhile is as finished as one that has ended.
            Err(Refusal::Unknown) => Err(refusal_error(Refusal::TooLate, root)),
            Err(refusal) => Err(refusal_error(refusal, root)),
        }
    }

    /// Forgets a tree that has settled or changed owner, unless it has been claimed again since.
    pub(crate) fn disown(&self, tree: &Tree) {
        if self.trees.remove(tree) {
            self.quarantine.release_tree(tree.id);
        }
    }

    /// Stops all work when this node's lease on the store lapses, before its trees can pass to other nodes. Trees that
    /// no other node takes come back through the usual sweep.
    pub(crate) async fn lease_loop(self: Arc<Self>, store: Arc<RetryingStore>, calls: TaskTracker) {
        loop {
            store.pacer.pause(POLL_INTERVAL).await;
            if !store.has_lapsed() {
                continue;
            }
            let trees = self.trees.len();
            tracing::warn!(trees, "the lease could not be renewed, so this node stops its work");
            store.report_lapse();
            self.disown_all();
            // A claim that was made under the old lease may be acknowledged only now.
            self.journal.drain().await;
            self.disown_all();
            while !calls.is_empty() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            // If the store cannot be reached, the lease expires by itself.
            let _ = store.release().await;
            self.sweep_signal.wake();
        }
    }

    fn disown_all(&self) {
        for tree in self.trees.all() {
            self.disown(&tree);
        }
    }
}
