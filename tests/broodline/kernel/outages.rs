//! A store that is offline for a while.

use broodline::store::StoreError;
use broodline::{Error, Handle, Reply};

use crate::support::rig::{Process, Rig, answer, pass};

/// Returns a process whose root has a reply that cannot be stored.
async fn stuck() -> (Rig, Process, Handle) {
    let rig = Rig::timed(|_| (5, Reply::text("done")));
    let (process, root) = rig.begin().await;
    pass(1).await;
    process.faults.lock().is_read_only = true;
    pass(60).await;
    (rig, process, root)
}

#[tokio::test(start_paused = true)]
async fn a_read_does_not_end_an_outage_of_writes_and_no_reply_is_paid_for_twice() {
    let (rig, process, root) = stuck().await;
    assert!(root.row().await.unwrap().progress.outcome.is_none());
    assert_eq!(process.outage().as_deref(), Some("the test's store is read-only"));
    process.faults.lock().is_read_only = false;
    assert_eq!((answer(&root).await.as_str(), process.outage(), rig.turns("root").len()), ("done", None, 1));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_does_not_wait_for_the_store_and_leaves_the_tree_to_the_next_start() {
    let (rig, process, root) = stuck().await;
    assert!(matches!(process.shutdown().await, Err(Error::Store(StoreError::Offline(_)))));
    drop((process, root));
    assert_eq!(answer(&rig.start().await.session("root").await).await, "done");
}
