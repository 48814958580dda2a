//! Runs at most one task for each key, and only while the key has work.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::gateway::background::catch_panic;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(300);

pub(super) struct KeyedTasks<K> {
    name: &'static str,
    running: Arc<Mutex<HashMap<K, Arc<Notify>>>>,
    stop: CancellationToken,
}

/// Says when the work for a key is to run again.
pub(super) enum Next {
    /// It runs again only when it is woken.
    Done,
    /// It runs again after this time, or sooner if it is woken.
    Within(Duration),
    /// It runs again after this time, and no sooner.
    After(Duration),
    /// It failed, and runs again after a backoff that a wake does not shorten.
    Retry,
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> KeyedTasks<K> {
    /// The tasks end when `stop` is cancelled. A panic is logged under `name`, and counts as [`Next::Retry`].
    pub(super) fn new(name: &'static str, stop: CancellationToken) -> Self {
        Self { name, running: Arc::default(), stop }
    }

    /// Makes sure that `work` starts at least once after this call.
    pub(super) fn wake<F: Future<Output = Next> + Send>(
        &self,
        key: K,
        work: impl Fn(K) -> F + Send + 'static,
    ) {
        let mut running = self.running.lock();
        if let Some(woken) = running.get(&key) {
            return woken.notify_one();
        }
        let woken = Arc::clone(running.entry(key.clone()).or_default());
        let running = Arc::clone(&self.running);
        let name = self.name;
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(async move {
            let mut backoff = Backoff::default();
            loop {
                let run = work(key.clone());
                match catch_panic(name, run).await.unwrap_or(Next::Retry) {
                    Next::Done => {
                        // The lock keeps a wake from falling between this check and the removal.
                        let mut running = running.lock();
                        if woken.notified().now_or_never().is_none() {
                            running.remove(&key);
                            return;
                        }
                    }
                    Next::Within(time) => drop(tokio::time::timeout(time, woken.notified()).await),
                    Next::After(time) => tokio::time::sleep(time).await,
                    Next::Retry => {
                        backoff.wait().await;
                        continue;
                    }
                }
                backoff = Backoff::default();
            }
        }));
    }
}

/// A pause that doubles each time that it is taken.
pub(super) struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(FIRST_BACKOFF)
    }
}

impl Backoff {
    pub(super) async fn wait(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = MAX_BACKOFF.min(self.0 * 2);
    }
}
