//! News of trees that other processes run, in one read for all who wait on any.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::{POLL_INTERVAL, Runtime};
use crate::SessionId;

/// Added to the interval for each tree, so that waiting on thousands takes a fixed share of the store's time.
const SLOWING: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(super) struct Lookout {
    trees: Mutex<HashMap<SessionId, watch::Sender<Option<u64>>>>,
    is_wanted: Notify,
}

/// One waiter's place, from its first wait on.
#[derive(Default)]
pub(crate) struct Vigil(Option<watch::Receiver<Option<u64>>>);

impl Runtime {
    /// Resolves if the tree may have changed since this last resolved.
    pub(crate) async fn news_of(&self, tree: SessionId, vigil: &mut Vigil) {
        match &mut vigil.0 {
            Some(seq) => drop(seq.changed().await),
            // A change since the waiter's own read may have been told already.
            None => {
                vigil.0.insert(self.lookout.trees.lock().entry(tree).or_default().subscribe()).mark_changed();
                self.lookout.is_wanted.notify_one();
                tokio::time::sleep(POLL_INTERVAL).await;
                vigil.0.iter_mut().for_each(watch::Receiver::mark_unchanged);
            }
        }
    }

    pub(super) async fn keep_lookout(self: Arc<Self>) {
        loop {
            let trees: Vec<_> = {
                let mut watched = self.lookout.trees.lock();
                watched.retain(|_, seq| seq.receiver_count() > 0);
                watched.keys().copied().collect()
            };
            if trees.is_empty() {
                self.lookout.is_wanted.notified().await;
                continue;
            }
            match self.store.last_seqs(&trees).await {
                Ok(seqs) => {
                    let watched = self.lookout.trees.lock();
                    for (told, seq) in
                        trees.iter().zip(seqs).filter_map(|(tree, seq)| Some((watched.get(tree)?, seq)))
                    {
                        told.send_if_modified(|known| std::mem::replace(known, seq) != seq);
                    }
                }
                Err(error) => self.note_read_failure(error),
            }
            tokio::time::sleep(
                POLL_INTERVAL + SLOWING.saturating_mul(trees.len().try_into().unwrap_or(u32::MAX)),
            )
            .await;
        }
    }
}
