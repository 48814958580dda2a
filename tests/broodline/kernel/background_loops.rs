//! A panic in one of the supervisor's background loops.

use broodline::{Error, Reply, Status};

use crate::support::rig::{FOR_EVER, Rig, answer, pass};

#[tokio::test(start_paused = true)]
async fn a_loop_that_panics_is_restarted_and_no_session_is_disturbed() {
    let rig = Rig::timed(|turn| (if turn.heard("now") == 0 { FOR_EVER } else { 0 }, Reply::text("done")));
    let (owner, root) = rig.begin().await;
    owner.faults.lock().mail_poll_panics = 3;
    pass(1).await;
    assert_eq!((owner.faults.lock().mail_poll_panics, rig.turns("root").len()), (0, 1));

    // Only the poll can tell the owner of mail from another process.
    let other = rig.start().await;
    other.session("root").await.steer("now").await.unwrap();
    pass(1).await;
    assert_eq!(root.row().await.unwrap().status, Status::Ended);
    assert_eq!(owner.shutdown().await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_keeps_panicking_halts_the_supervisor_and_the_tree_survives() {
    let rig = Rig::timed(|_| (60, Reply::text("done")));
    let (process, root) = rig.begin().await;
    process.faults.lock().mail_poll_panics = usize::MAX;
    let error = Error::Internal("the mail poll loop keeps panicking: the test's store panics".into());
    assert_eq!(process.stopped().await, Err(error.clone()));
    assert_eq!(root.wait().await, Err(error));
    assert_eq!(answer(&rig.start().await.session("root").await).await, "done");
}
