//! A worker's stored sleeps.

use std::time::Duration;

use broodline::{Context, EndReason, EventKind, Status, Timestamp, WaitReason};
use futures_util::future::try_join_all;
use tokio::time::Instant;

use crate::support::rig::*;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn rounded(span: Duration) -> u64 {
    (span + Duration::from_millis(500)).as_secs()
}

#[tokio::test(start_paused = true)]
async fn a_sleep_holds_no_slot_and_ends_at_its_first_time_whatever_the_restarts() {
    let rig = Rig::of_worker(|cx: Context, _| async move {
        for _ in 0..3 {
            cx.sleep(seconds(20)).await?;
        }
        Ok(())
    });
    let (mut process, mut root) = rig.begin_worker().await;
    let start = Instant::now();
    for _ in 0..7 {
        pass(7).await;
        assert_eq!(wait_reason(&root).await, Some(WaitReason::Sleep));
        // The lane has one slot.
        assert_eq!(answer(&process.spawn("main", "other").await.unwrap()).await, "done");
        process.crash().await;
        (process, root) = rig.begin_worker().await;
    }
    answer(&root).await;
    assert_eq!(rounded(start.elapsed()), 60);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_a_rerun_repeats_does_not_restart_the_sleep_after_it() {
    let rig = Rig::of_worker(|cx: Context, _| async move {
        for round in cx.last_checkpoint()?.unwrap_or(0)..2 {
            cx.checkpoint(&round).await?;
            cx.sleep(seconds(20)).await?;
        }
        Ok(())
    });
    let (process, _) = rig.begin_worker().await;
    let start = Instant::now();
    pass(30).await;
    process.crash().await;
    answer(&rig.begin_worker().await.1).await;
    assert_eq!(rounded(start.elapsed()), 40);
}

#[tokio::test(start_paused = true)]
async fn a_sleep_that_is_open_at_a_checkpoint_keeps_its_time() {
    let rig = Rig::of_worker(|cx: Context, _| async move {
        let mut ticks = cx.last_checkpoint()?.unwrap_or(0);
        let mut deadline = cx.sleep(seconds(35)).into_future();
        loop {
            tokio::select! {
                over = &mut deadline => break over?,
                tick = cx.sleep(seconds(10)) => tick?,
            }
            ticks += 1;
            cx.checkpoint(&ticks).await?;
        }
        Ok(ticks)
    });
    let (process, _) = rig.begin_worker().await;
    let start = Instant::now();
    pass(25).await;
    process.crash().await;
    assert_eq!(answer(&rig.begin_worker().await.1).await, "3");
    assert_eq!(rounded(start.elapsed()), 35);
}

#[tokio::test(start_paused = true)]
async fn keyed_sleeps_are_found_in_any_order_and_with_any_duration() {
    let rig = Rig::of_worker(|cx: Context, probe: Probe| async move {
        let naps = match cx.instruction() {
            None => [("short", 10), ("long", 30)],
            Some(_) => [("long", 1), ("short", 500)],
        };
        let (cx, probe) = (&cx, &probe);
        try_join_all(naps.map(|(key, length)| async move {
            cx.sleep(seconds(length)).key(key).await.map(|()| probe.note(key.into()))
        }))
        .await?;
        Ok(())
    });
    let (_process, root) = rig.begin_worker().await;
    let start = Instant::now();
    pass(5).await;
    root.steer("again").await.unwrap();
    answer(&root).await;
    assert_eq!((rig.ledger(), rounded(start.elapsed())), (vec!["short".into(), "long".into()], 30));
}

#[tokio::test(start_paused = true)]
async fn a_time_that_has_passed_ends_a_sleep_at_once_and_one_that_never_comes_can_be_killed() {
    let rig = Rig::of_worker(|cx: Context, probe: Probe| async move {
        cx.sleep_until(Timestamp::from_millis(0)).await?;
        cx.sleep(Duration::ZERO).await?;
        probe.note("awake".into());
        Ok(cx.sleep(Duration::MAX).await?)
    });
    let (_process, root) = rig.begin_worker().await;
    pass(1).await;
    assert_eq!((rig.ledger().len(), root.row().await.unwrap().status), (1, Status::Waiting));
    root.kill().await.unwrap();
    assert_eq!(ended(&root).await.end_reason, EndReason::Killed);
}

#[tokio::test(start_paused = true)]
async fn concurrent_sleeps_share_their_commits_and_write_nothing_meanwhile() {
    let rig = Rig::of_worker(|cx: Context, _| async move {
        Ok(try_join_all((0..2_000).map(|_| cx.sleep(seconds(30)).into_future())).await?.len())
    });
    let (process, root) = rig.begin_worker().await;
    pass(1).await;
    let writes = process.faults.lock().writes;
    pass(28).await;
    assert_eq!(process.faults.lock().writes, writes);
    assert_eq!(answer(&root).await, "2000");
    assert!(process.faults.lock().writes < 100, "{}", process.faults.lock().writes);
}

#[tokio::test(start_paused = true)]
async fn a_loop_with_checkpoints_forgets_every_wait_that_it_has_done_with() {
    let rig = Rig::of_worker(|cx: Context, _| async move {
        for _ in 0..5 {
            cx.receive::<()>("tick").timeout(seconds(2)).await?;
            cx.checkpoint(&()).await?;
        }
        Ok(())
    });
    let (_process, root) = rig.begin_worker().await;
    for _ in 0..2 {
        root.signal("tick", ()).await.unwrap();
    }
    answer(&root).await;
    let count = |kind| if let EventKind::Forgotten { count, .. } = kind { Some(count) } else { None };
    assert_eq!(kinds(&root).await.into_iter().filter_map(count).collect::<Vec<_>>(), [2, 2, 1, 1, 1]);
}
