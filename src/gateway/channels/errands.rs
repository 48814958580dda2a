//! At most one task for each key, which exists only while there is something to do.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(super) struct Errands<K>(Arc<Mutex<HashMap<K, Arc<Notify>>>>);

pub(super) enum Next {
    Done,
    /// Or sooner, on a nudge.
    Within(Duration),
    /// It failed, and is to be tried again later each time. A nudge changes nothing.
    Retry,
}

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

impl<K> Default for Errands<K> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> Errands<K> {
    /// Has `work` start at least once after this call.
    pub(super) fn nudge<F: Future<Output = Next> + Send>(
        &self,
        key: K,
        work: impl Fn(K) -> F + Send + 'static,
    ) {
        let mut running = self.0.lock();
        if let Some(nudged) = running.get(&key) {
            return nudged.notify_one();
        }
        let (all, nudged) = (Arc::clone(&self.0), Arc::clone(running.entry(key.clone()).or_default()));
        tokio::spawn(async move {
            let mut backoff = FIRST_BACKOFF;
            loop {
                match work(key.clone()).await {
                    Next::Done => {
                        let mut running = all.lock();
                        if nudged.notified().now_or_never().is_none() {
                            running.remove(&key);
                            return;
                        }
                    }
                    Next::Within(time) => drop(tokio::time::timeout(time, nudged.notified()).await),
                    Next::Retry => {
                        tokio::time::sleep(backoff).await;
                        backoff = LONGEST_BACKOFF.min(backoff * 2);
                        continue;
                    }
                }
                backoff = FIRST_BACKOFF;
            }
        });
    }
}
