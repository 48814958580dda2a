//! The two stages of a shutdown, and the supervision of the tasks that run until then.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

const RESTART_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(crate) struct Shutdown {
    /// This is cancelled first. New work is refused, while the calls in flight finish.
    pub(crate) draining: CancellationToken,
    /// This is cancelled once no supervisor runs. Streams and background tasks end.
    pub(crate) closed: CancellationToken,
}

impl Shutdown {
    pub(crate) fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }
}

/// Runs a task until it returns or `stop` is cancelled. After a panic, it logs that and starts the task again.
pub(crate) fn spawn_supervised<F>(
    name: &'static str,
    stop: &CancellationToken,
    task: impl Fn() -> F + Send + 'static,
) where
    F: Future<Output = ()> + Send + 'static,
{
    tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
        loop {
            let run = task();
            if catch_panic(name, run).await.is_some() {
                return;
            }
            tokio::time::sleep(RESTART_DELAY).await;
        }
    }));
}

/// Logs a panic of the task, and returns `None` after one.
pub(crate) async fn catch_panic<T>(name: &str, task: impl Future<Output = T>) -> Option<T> {
    let result = AssertUnwindSafe(task).catch_unwind().await;
    result.inspect_err(|_| tracing::error!("the gateway's {name} panicked")).ok()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_task_is_started_again_until_it_ends_without_a_panic() {
        let starts = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&starts);
        spawn_supervised("test", &CancellationToken::new(), move || {
            let earlier_starts = counter.fetch_add(1, Ordering::Relaxed);
            async move { assert!(earlier_starts >= 2) }
        });
        tokio::time::sleep(RESTART_DELAY * 10).await;
        assert_eq!(starts.load(Ordering::Relaxed), 3);
    }
}
