//! What a script cannot reach, and how much it may take.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use broodline::workflow::limits::{MAX_LOG_BYTES, MAX_SCRIPT_BYTES};
use broodline::{
    Advice, BoxError, Budget, EndReason, FailureKind, Hook, HookContext, HookPoint, Moment, async_trait,
};
use serde_json::json;

use super::*;
use crate::support::{assert_contains, eventually};

#[tokio::test(start_paused = true)]
async fn a_script_reaches_nothing_but_its_functions() {
    let process = rig().start().await;
    let source = "const names = ['require', 'process', 'fetch', 'std', 'os', 'performance', 'WeakRef', 'crypto', 'print']
        return [names.filter((name) => name in globalThis), await import('os').then(() => 'loaded', () => 'refused')]";
    assert_eq!(output(&process, source).await, json!([[], "refused"]));
}

#[tokio::test(start_paused = true)]
async fn a_script_that_computes_for_ever_is_stopped_whatever_it_catches() {
    let workflows = Workflows::default().max_cpu(Duration::from_millis(50));
    let process = rig().tuned(move |builder| workflows.clone().register(builder)).start().await;
    for source in [
        "for (;;) try { for (;;); } catch {}",
        "for (;;) await null",
        "await parallel([() => { for (;;); }])",
        "/(a+)+b/.test('a'.repeat(99))",
        "for (;;) new Promise(() => { for (;;); })",
    ] {
        assert_contains(failure(&process, source).await, &["test.js", "computed for over 50ms"]);
    }
    assert_contains(failure(&process, "log(1)\n\nlog(2); for (;;);").await, &["test.js:3: "]);
}

#[tokio::test(start_paused = true)]
async fn a_script_that_no_interrupt_stops_is_given_up() {
    let workflows =
        Workflows::default().max_cpu(Duration::from_secs(3600)).max_stall(Duration::from_millis(50));
    let process = rig().tuned(move |builder| workflows.clone().register(builder)).start().await;
    assert_eq!(failure(&process, "for (;;);").await, "test.js: it did not come to wait for anything in 50ms");
}

#[tokio::test(start_paused = true)]
async fn a_script_that_outgrows_its_memory_or_its_stack_fails_alone() {
    let process = rig().start().await;
    let hoard = "const all = []; for (;;) all.push(new ArrayBuffer(1 << 24))";
    assert_contains(failure(&process, hoard).await, &["out of memory"]);
    assert_contains(
        failure(&process, &format!("await parallel([() => {{ {hoard} }}])")).await,
        &["out of memory"],
    );
    assert_contains(failure(&process, "const f = () => f() + 1; f()").await, &["test.js:1", "stack"]);
    assert_contains(failure(&process, "JSON.parse('['.repeat(1e6))").await, &["test.js:1", "stack"]);
    assert_eq!(output(&process, "const f = (n) => n && f(n - 1) + 1; return f(200)").await, 200);

    let large = Script::new("test.js", &" ".repeat(MAX_SCRIPT_BYTES + 1));
    assert_contains(Input::new(large, None).await.unwrap_err(), &["at most 1048576 bytes"]);
}

#[tokio::test(start_paused = true)]
async fn a_promise_that_can_never_settle_is_an_error() {
    let process = rig().start().await;
    let message = failure(&process, "\nawait agent('a')\nawait new Promise(() => {})").await;
    assert_eq!(
        message,
        "test.js:2: after this call returned, it waits for a promise that nothing is left to settle"
    );
}

#[tokio::test(start_paused = true)]
async fn the_log_is_cut_at_its_limit() {
    let process = rig().start().await;
    let run = start(&process, "const line = 'x'.repeat(9000); for (let n = 0; n < 300; n++) log(line)").await;
    answer(&run).await;
    let mut lines = logged(&run).await;
    assert_contains(lines.pop().unwrap(), &["later lines are dropped"]);
    assert_eq!(lines.len(), MAX_LOG_BYTES / 9001);
}

#[tokio::test]
async fn a_busy_script_holds_up_nothing_and_a_kill_stops_it() {
    let workflows = Workflows::default().max_cpu(Duration::from_secs(3600));
    let process = rig().tuned(move |builder| workflows.clone().register(builder)).start().await;
    let busy = start(&process, "for (;;);").await;
    assert_eq!(eventually("the other script", output(&process, "return agent('a')")).await, "a");
    busy.kill().await.unwrap();
    assert_eq!(eventually("the kill", ended(&busy)).await.end_reason, EndReason::Killed);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_agents_wait_for_room_under_the_default_limits() {
    let process = rig().start().await;
    let source = "const all = await pipeline([...Array(1000).keys()], (n) => agent(`1 ${n}`))
        return all.reduce((sum, n) => sum + Number(n), 0)";
    let began = tokio::time::Instant::now();
    assert_eq!(output(&process, source).await, 499_500);
    assert_eq!(began.elapsed().as_secs() / 10, 20, "five agents run at a time");
}

/// A guard that takes five seconds, and counts its calls.
struct SlowGuard(Arc<AtomicUsize>);

#[async_trait]
impl Hook for SlowGuard {
    fn name(&self) -> &str {
        "slow"
    }

    fn points(&self) -> Vec<HookPoint> {
        vec![HookPoint::SubagentSpawning]
    }

    async fn call(&self, _: &Moment, _: &HookContext) -> Result<Advice, BoxError> {
        self.0.fetch_add(1, Ordering::SeqCst);
        tokio::time::sleep(Duration::from_secs(5)).await;
        Ok(Advice::default())
    }
}

#[tokio::test(start_paused = true)]
async fn a_wide_script_does_not_run_the_guards_of_all_its_spawns_at_once() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&calls);
    let rig = rig().tuned(move |builder| with_workflows(builder).hook(SlowGuard(Arc::clone(&counted))));
    let process = rig.start().await;
    let source =
        "return (await pipeline([...Array(40).keys()], (n) => agent(`n${n}`))).filter(Boolean).length";
    let run = start(&process, source).await;
    pass(1).await;
    assert_eq!(calls.load(Ordering::SeqCst), 32);
    assert_eq!(returned(&run).await, 40);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_quotes_only_the_start_of_a_long_argument() {
    let source = "return agent('a', {agent: 'x'.repeat(9000)}).catch((error) => error.message.length)";
    assert_eq!(output(&rig().start().await, source).await, 2000);
}

#[tokio::test(start_paused = true)]
async fn a_loop_cannot_catch_its_way_past_max_agents() {
    let workflows = Workflows::default().max_agents(3);
    let rig = rig().tuned(move |builder| workflows.clone().register(builder));
    let message = failure(&rig.start().await, "for (;;) await agent('a').catch(() => {})").await;
    assert_eq!(
        (message.as_str(), rig.turns("a").len()),
        ("test.js:1: after this call returned, it asked for more than 3 agents (max_agents)", 3)
    );
}

#[tokio::test(start_paused = true)]
async fn an_agents_own_budget_gives_null_and_the_runs_ends_it_until_a_retry() {
    let rig = rig();
    let process = rig.start().await;
    let unlimited = "return [await agent('a', {budget: 1}), await agent('a'), budget.total, budget.spent(), `${budget.remaining()}`]";
    assert_eq!(output(&process, unlimited).await, json!([null, "a", null, 1000, "Infinity"]));

    let source = "const left = []
        for (let n = 0; n < 9; n++) left.push(await agent(`n${n}`, {tools: []}) && budget.remaining())
        return left";
    let run = script(&process, source).await.budget(Budget::default().max_tokens(3_000)).await.unwrap();
    assert_eq!(kind(&ended(&run).await), Some(FailureKind::Budget));
    run.retry().budget(Budget::default().max_tokens(20_000)).await.unwrap();
    assert_eq!(returned(&run).await, json!([2000, 1000, 0, 16000, 15000, 14000, 13000, 12000, 11000]));
    assert!((0..9).all(|n| rig.turns(&format!("n{n}")).len() == 1));
}
