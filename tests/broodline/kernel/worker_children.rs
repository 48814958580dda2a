//! What a worker can do with its children, and the mistakes that are refused.

use broodline::{BoxError, Budget, Context, EndReason, Error, FailureKind, OnFailure, Reply, Restarts};
use futures_util::future::try_join_all;

use crate::support::assert_contains;
use crate::support::rig::*;

async fn following_a_child_and_waiting_for_its_question_hold_no_slot() {
    let rig = Rig::timed(|turn| match turn.replies() {
        0 | 1 => (1, Reply::call("ask", format!(r#"{{"question": "q{}"}}"#, turn.replies()))),
        _ => (1, Reply::text(format!("{} {}", turn.heard("a to q0"), turn.last()))),
    });
    let rig = rig.tuned(|builder| {
        builder.lane("main", 1).worker("host", async |cx: Context, (): ()| {
            let guest = cx.spawn("main", "guest").lane("main").attended().await?;
            while let Some(question) = guest.next_question().await? {
                guest.answer(format!("a to {question}")).await?;
            }
            let mut events = cx.spawn("main", "followed").lane("main").await?.events(0);
            while events.next().await?.is_some() {}
            Ok(guest.text().await?)
        })
    });
    assert_eq!(answer(&rig.start().await.spawn_worker("host", ()).await.unwrap()).await, r#""1 a to q1""#);
}

async fn retrying_one_child_leaves_its_failed_siblings_and_retrying_the_worker_does_not() {
    let rig = Rig::timed(|turn| (1, Reply::text(if turn.heard("more time") > 0 { "mended" } else { "" })));
    let rig = rig.tuned(|builder| {
        builder.worker("both", async |cx: Context, (): ()| {
            let mut ends = Vec::new();
            for name in ["a", "b"] {
                ends.push(cx.spawn("main", name).label(name).await?.wait().await?.is_complete());
            }
            Ok(ends)
        })
    });
    let process = rig.start().await;
    let root = process.spawn_worker("both", ()).key("job").await.unwrap();
    assert_eq!(answer(&root).await, "[false,false]");
    process.session("a").await.retry().await.unwrap();
    assert_eq!(answer(&root).await, "[true,false]");
    process.session("job").await.retry().await.unwrap();
    assert_eq!(answer(&root).await, "[true,true]");
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_passes_on_a_lack_of_budget_ends_as_budget_and_is_not_restarted() {
    let rig = Rig::timed(|_| (1, Reply::text("ok"))).tuned(|builder| {
        builder.worker("ask", async |cx: Context, (): ()| Ok(cx.spawn("main", "child").await?.text().await?))
    });
    let (process, budget) = (rig.start().await, Budget::default().max_tokens(10).max_agents(7));
    let root =
        process.spawn_worker("ask", ()).budget(budget).on_failure(OnFailure::Restart(Restarts::up_to(3)));
    let root = root.await.unwrap();
    assert_eq!(kind(&ended(&root).await), Some(FailureKind::Budget));
    assert_eq!(root.row().await.unwrap().progress.restarts, 0);
    root.retry().budget(Budget::default().max_tokens(100_000)).await.unwrap();
    assert_eq!(answer(&root).await, r#""ok""#);
    assert_eq!(root.row().await.unwrap().spec.budget, budget.max_tokens(100_000));
}

async fn the_winners_of_a_race_are_the_same_after_a_crash_and_a_failure_is_none() {
    let rig = Rig::timed(|turn| (name(turn).parse().unwrap(), Reply::text(name(turn).trim_matches('1'))));
    let rig = rig.tuned(|builder| {
        builder.worker("race", async |cx: Context, count: usize| {
            let runners =
                try_join_all(["40", "1", "30", "20"].map(|task| cx.spawn("main", task).into_future()))
                    .await?;
            let winners = cx.first_complete(count, &runners).await?;
            pass(100).await;
            Ok(try_join_all(winners.iter().map(|winner| winner.text())).await?)
        })
    });
    let process = rig.start().await;
    for count in [2, 4] {
        process.spawn_worker("race", count).key(format!("of {count}")).await.unwrap();
    }
    pass(60).await;
    process.crash().await;
    let process = rig.start().await;
    assert_eq!(answer(&process.session("of 2").await).await, r#"["20","30"]"#);
    assert_eq!(answer(&process.session("of 4").await).await, r#"["20","30","40"]"#);
}

async fn a_spawn_that_would_not_do_what_it_seems_to_is_refused() {
    let rig = Rig::timed(|_| (1, Reply::text("ok"))).tuned(|builder| {
        builder.worker("slips", async |cx: Context, (): ()| {
            cx.spawn("main", "same").await?;
            cx.spawn("main", "first").session("chat").await?;
            let slips = [
                cx.spawn("main", "same"),
                cx.spawn("main", "second").session("chat"),
                cx.spawn("slips", "null"),
                cx.spawn_worker("main", ()),
            ];
            let mut refusals = Vec::new();
            for slip in slips {
                refusals.push(slip.await.unwrap_err().to_string());
            }
            Ok(refusals)
        })
    });
    let process = rig.start().await;
    let refusals = answer(&process.spawn_worker("slips", ()).await.unwrap()).await;
    assert_contains(refusals, &["spawned twice", "with `send`", "is a worker", "is an agent"]);
    assert!(matches!(process.spawn("main", "root").disposable().await, Err(Error::Invalid(_))));
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_passes_the_schema_of_a_type_can_be_read_as_that_type() {
    let rig = Rig::timed(|turn| (1, Reply::text(["[4294967296]", "[7.0]"][turn.replies()])));
    let root = rig.start().await.spawn("main", "count").returning::<Vec<u32>>().await.unwrap();
    assert_eq!(root.output::<Vec<u32>>().await, Ok(vec![7]));
}

async fn an_error_keeps_its_causes_and_names_the_session() {
    #[derive(Debug, thiserror::Error)]
    #[error("the request failed")]
    struct Outer(#[source] BoxError);

    let rig = Rig::timed(|_| (1, Reply::default())).tuned(|builder| {
        builder.worker("fail", async |_, (): ()| Err::<(), _>(Outer("no route".into()).into()))
    });
    let root = rig.start().await.spawn_worker("fail", ()).await.unwrap();
    assert_eq!(ended(&root).await.end_reason, EndReason::Error);
    assert_contains(root.text().await.unwrap_err(), &[&root.id().short(), "the request failed: no route"]);
}

on_both_runtimes!(
    following_a_child_and_waiting_for_its_question_hold_no_slot,
    retrying_one_child_leaves_its_failed_siblings_and_retrying_the_worker_does_not,
    the_winners_of_a_race_are_the_same_after_a_crash_and_a_failure_is_none,
    a_spawn_that_would_not_do_what_it_seems_to_is_refused,
    an_error_keeps_its_causes_and_names_the_session,
);
