//! Sleeps, signals and questions, and what becomes of a run that is resumed or retried.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use broodline::{EndReason, Status};
use serde_json::json;

use super::*;

#[tokio::test(start_paused = true)]
async fn sleeps_signals_and_questions_outlive_a_crash_and_hold_no_slot() {
    let rig = rig();
    let process = rig.start().await;
    let source = "log('began'); await sleep('2h'); const early = await receive('pay')
        const timer = new Promise((resolve) => setTimeout(resolve, 10, 'timer'))
        return [early, await receive('pay', {timeout: 1000}), await timer, await ask('Ship it?')]";
    let run = script(&process, source).await.label("run").await.unwrap();
    run.signal("pay", json!({"cents": 5})).await.unwrap();
    pass(3_600).await;
    assert_eq!(process.status("run").await, Status::Waiting);
    process.crash().await;

    let process = rig.start().await;
    let run = process.session("run").await;
    pass(3_590).await;
    assert_eq!(run.question().await.unwrap(), None);
    pass(20).await;
    assert_eq!(run.question().await.unwrap().as_deref(), Some("Ship it?"));
    run.answer("yes").await.unwrap();
    assert_eq!(returned(&run).await, json!([{"cents": 5}, null, "timer", "yes"]));
    assert_eq!(logged(&run).await, ["began"]);
}

#[tokio::test(start_paused = true)]
async fn agents_that_outlive_the_script_are_killed_and_waiting_ones_never_start() {
    let process = rig().start().await;
    let source =
        "return Promise.race([1, 500, 500, 500, 500, 500, 500, 500].map((s, n) => agent(`${s} n${n}`)))";
    let run = start(&process, source).await;
    assert_eq!(returned(&run).await, "n0");
    let children = run.children().await.unwrap();
    let is_killed =
        |row: &broodline::Row| row.progress.outcome.as_ref().unwrap().end_reason == EndReason::Killed;
    assert!(children.len() < 8 && children[1..].iter().all(is_killed), "{children:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_retry_runs_only_the_agents_that_failed_and_what_depends_on_them() {
    let is_down = Arc::new(AtomicBool::new(true));
    let down = Arc::clone(&is_down);
    let rig = Rig::new(move |turn| {
        let fails = name(&turn) == "flaky" && down.load(Ordering::SeqCst);
        async move { if fails { Err(ModelError::new(ErrorClass::BadRequest, "no")) } else { echo(turn).await } }
    });
    let rig = rig.tuned(with_workflows);
    let process = rig.start().await;
    let source = "let count = 0
        const all = await pipeline(['flaky', '5 b', '2 c'], (task) => agent(task),
            (answer) => agent(answer === 'flaky' ? 'mended' : `${answer}${++count}`))
        return all";
    let run = start(&process, source).await;
    assert_eq!(returned(&run).await, json!([null, "b2", "c1"]));
    let before = rig.model.turns().len();
    is_down.store(false, Ordering::SeqCst);
    run.retry().await.unwrap();
    assert_eq!(returned(&run).await, json!(["mended", "b2", "c1"]));
    assert_eq!(rig.model.turns()[before..].iter().map(name).collect::<Vec<_>>(), ["flaky", "mended"]);
}
