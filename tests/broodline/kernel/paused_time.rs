//! Days on a paused clock cost few wake-ups, and supervisors on that clock still hear each other at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use broodline::{Context, FailureKind, Reply, Status};

use crate::support::rig::*;

const THREE_DAYS: u64 = 3 * 24 * 3_600;

fn patient(open: Opener) -> Rig {
    let rig = Rig::timed(|turn| (if turn.heard("now") == 0 { FOR_EVER } else { 0 }, Reply::text("done")));
    let mut rig = rig.tuned(|builder| {
        builder.worker("parent", async |cx: Context, (): ()| {
            let child = cx.spawn("main", "slow").timeout(Duration::from_secs(THREE_DAYS)).await?;
            Ok(kind(&child.wait().await?))
        })
    });
    rig.open = open;
    rig
}

/// The runtime parks each time that it has nothing to do but advance the clock, so this counts every timer of any kind.
#[test]
fn three_days_take_a_few_thousand_wake_ups_and_store_calls_at_most() {
    for open in [in_memory(), on_disk()] {
        let parks = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&parks);
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).on_thread_park(move || {
            counter.fetch_add(1, Ordering::Relaxed);
        });
        let polls = builder.build().unwrap().block_on(async {
            let rig = patient(open);
            let (process, watcher) = (rig.start().await, rig.passive_supervisor().await);
            let root = process.spawn_worker("parent", ()).label("job").await.unwrap();
            let watched = watcher.find("job").await.unwrap();
            let (here, there) = tokio::join!(root.output(), watched.output());
            assert_eq!((here, there), (Ok(FailureKind::Timeout), Ok(FailureKind::Timeout)));
            process.faults.lock().polls
        });
        let parks = parks.load(Ordering::Relaxed);
        assert!(polls < 1_500 && parks < 10_000, "{polls} polls and {parks} wake-ups");
    }
}

#[tokio::test(start_paused = true)]
async fn after_three_quiet_days_mail_and_a_takeover_are_as_quick_as_ever() {
    let rig = patient(in_memory());
    let (owner, root) = rig.begin().await;
    owner.spawn("main", "left").label("left").await.unwrap();
    let other = rig.start().await;
    pass(THREE_DAYS).await;
    other.session("root").await.steer("now").await.unwrap();
    pass(1).await;
    assert_eq!(root.row().await.unwrap().status, Status::Ended);

    pass(THREE_DAYS).await;
    owner.crash().await;
    pass(2).await;
    assert!(other.session("left").await.is_local());
}
