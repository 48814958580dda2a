//! Supervises the background loops. One that panics is restarted, and one that keeps panicking halts the supervisor.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::restart_limit::RestartLimit;
use crate::Error;
use crate::runtime::components::Runtime;
use crate::runtime::ownership::node::claim_loop;
use crate::runtime::panics::catch_panic;

const RESTART_DELAY: Duration = Duration::from_millis(100);

/// The loops run until their handles are dropped.
pub(super) fn start_loops(runtime: &Runtime) -> Vec<AbortOnDropHandle<()>> {
    let Runtime { store, router, recovery, sweep_signal, remote_trees, claims, calls, .. } = runtime;
    let takeover = (recovery.clone(), sweep_signal.clone());
    let mail = (router.clone(), store.clone());
    let lease = (claims.clone(), store.clone(), calls.clone());
    vec![
        supervise(runtime, "timer", router.clone(), |router| router.timer_loop()),
        supervise(runtime, "mail poll", mail, |(router, store)| router.mail_poll_loop(store)),
        if claims.is_node {
            supervise(runtime, "claim", takeover, |(recovery, signal)| claim_loop(recovery, signal))
        } else {
            supervise(runtime, "sweep", takeover, |(recovery, signal)| recovery.sweep_loop(signal))
        },
        supervise(runtime, "remote watch", remote_trees.clone(), |watcher| watcher.poll_loop()),
        supervise(runtime, "lease", lease, |(claims, store, calls)| claims.lease_loop(store, calls)),
    ]
}

/// Each run of the loop gets a clone of `components`.
fn supervise<C, F>(
    runtime: &Runtime,
    name: &'static str,
    components: C,
    run: fn(C) -> F,
) -> AbortOnDropHandle<()>
where
    C: Clone + Send + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    let lifecycle = Arc::clone(&runtime.lifecycle);
    let secrets = Arc::clone(&runtime.catalog.secrets);
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut limit = RestartLimit::default();
        while let Err(panic) = catch_panic(run(components.clone())).await {
            let cause = secrets.redacted(panic);
            if !limit.try_restart() {
                return lifecycle.halt(Error::Internal(format!("the {name} loop keeps panicking: {cause}")));
            }
            tracing::warn!(cause, "restarting the {name} loop");
            tokio::time::sleep(RESTART_DELAY).await;
        }
    }))
}
