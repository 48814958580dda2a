//! Races between a session that settles and whoever gives it more work, on the multi-thread runtime.

use broodline::{Handle, Reply};

use crate::support::rig::*;
use crate::support::{Gate, eventually};

#[derive(Clone, Copy, Debug)]
enum Order {
    Send,
    Steer,
    Retry,
    Spawn,
}

const ORDERS: [Order; 4] = [Order::Send, Order::Steer, Order::Retry, Order::Spawn];

async fn give(order: Order, process: &Process, root: &Handle, text: &str) {
    match order {
        Order::Send => drop(root.send(text).await.unwrap()),
        Order::Steer => drop(root.steer(text).await.unwrap()),
        Order::Retry => root.retry().message(text).await.unwrap(),
        Order::Spawn => drop(process.spawn("main", text).session("desk").await.unwrap()),
    }
}

/// The root's actor is held between its last commit and its exit, until the tree has been claimed again.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_root_that_is_woken_before_its_old_actor_has_left_is_run() {
    for order in ORDERS {
        let [asked, may_reply, may_leave] = [(); 3].map(|()| Gate::default());
        let gates = (asked.clone(), may_reply.clone());
        let rig = Rig::new(move |turn| {
            let (asked, may_reply) = gates.clone();
            async move {
                asked.open();
                may_reply.opened().await;
                Ok(Reply::text(turn.last()))
            }
        });
        let process = rig.start().await;
        let root = process.spawn("main", "first").session("desk").await.unwrap();
        asked.opened().await;
        process.faults.lock().after_commit = Some(may_leave.clone());
        may_reply.open();
        assert_eq!(answer(&root).await, "first");

        give(order, &process, &root, "second").await;
        process.resume(vec![root.row().await.unwrap()]).await.pop().unwrap().unwrap();
        may_leave.open();
        let heard = eventually(&format!("the {order:?} to be run"), answer(&root)).await;
        assert!(heard.ends_with("second"), "{order:?}: {heard}");
        process.shutdown().await.unwrap();
    }
}

async fn every_order_to_a_root_that_has_just_settled_is_run() {
    let rig = Rig::timed(|turn| (0, Reply::text(turn.last())));
    let process = rig.start().await;
    let root = process.spawn("main", "first").session("desk").await.unwrap();
    answer(&root).await;
    for (round, order) in ORDERS.into_iter().cycle().take(100).enumerate() {
        let text = format!("round {round}");
        give(order, &process, &root, &text).await;
        assert!(answer(&root).await.ends_with(&text), "{order:?} in {text}");
    }
}

async fn every_message_to_a_child_that_has_just_settled_is_run_and_announced() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn_with("child", serde_json::json!({"mode": "session"})).and_join()),
        ("root", _) => (0, Reply::text("heard")),
        _ => (0, Reply::text(turn.last())),
    });
    let process = rig.start().await;
    let root = process.spawn("main", "root").session("desk").await.unwrap();
    answer(&root).await;
    let child = process.session("child").await;
    for round in 0..50 {
        let text = format!("round {round}");
        child.send(&text).await.unwrap();
        assert_eq!(answer(&child).await, text);
        if round % 2 == 0 {
            answer(&root).await;
        }
    }
    answer(&root).await;
    assert_eq!(announcements(&root).await.len(), 51);
}

on_both_runtimes!(
    every_order_to_a_root_that_has_just_settled_is_run,
    every_message_to_a_child_that_has_just_settled_is_run_and_announced,
);
