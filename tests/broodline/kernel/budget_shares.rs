//! How a budget is divided between calls: none is overspent, an ample one shortens no reply, and a modest one
//! leaves a wide tree parallel.

use std::sync::Arc;
use std::time::Duration;

use broodline::testing::Turn;
use broodline::{
    Arguments, BoxError, Budget, ErrorClass, FailureKind, Model, ModelError, Price, Reply, Tool, ToolContext,
    ToolDefinition, async_trait,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::support::rig::*;
use crate::support::threads::random;

const MODEL_LIMIT: u64 = 100_000;

fn names(count: u64) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("n{number}"))
}

/// Writes this many tokens, or is cut off.
fn write(turn: &Turn, mut reply: Reply, tokens: u64) -> Reply {
    let bytes: usize = turn.messages.iter().map(|message| message.text().len()).sum();
    let cap = turn.max_output_tokens.unwrap();
    reply.cut_off = tokens > cap;
    reply.with_usage(bytes as u64 / 4, tokens.min(cap))
}

fn wide(mut rig: Rig, width: usize, max_tokens: u64) -> Rig {
    rig.model = rig.model.with_max_output_tokens(MODEL_LIMIT);
    rig.limits(|limits| limits.max_children(100).max_tokens(max_tokens))
        .tuned(move |builder| builder.lane("subagent", width))
}

fn caps(rig: &Rig, task: &str) -> Vec<u64> {
    rig.turns(task).iter().map(|turn| turn.max_output_tokens.unwrap()).collect()
}

fn fan_out(children: u64, tokens: u64) -> Rig {
    Rig::timed(move |turn| match (name(turn), turn.replies()) {
        ("root", 0) => (0, write(turn, spawn_and_join(names(children)), 100)),
        ("root", _) => (0, write(turn, Reply::text("done"), 100)),
        _ => (10, write(turn, Reply::text("done"), tokens)),
    })
}

#[tokio::test(start_paused = true)]
async fn a_budget_with_room_to_spare_shortens_no_reply() {
    let rig = wide(fan_out(16, 90_000), 8, 5_000_000);
    answer(&rig.begin().await.1).await;
    assert_eq!(names(16).map(|name| caps(&rig, &name)).collect::<Vec<_>>(), [[MODEL_LIMIT]; 16]);

    // A session that works alone has nobody to leave a share to.
    let rig = wide(Rig::timed(|turn| (0, write(turn, Reply::text("done"), 90_000))), 64, 120_000);
    answer(&rig.begin().await.1).await;
    assert_eq!(caps(&rig, "root"), [MODEL_LIMIT]);
}

#[tokio::test(start_paused = true)]
async fn a_wide_tree_under_a_modest_budget_runs_all_at_once_also_after_a_crash() {
    for crashes in [false, true] {
        let rig = wide(fan_out(40, 500), 40, 600_000);
        let (mut process, _) = rig.begin().await;
        let mut start = Instant::now();
        if crashes {
            pass(5).await;
            process.crash().await;
            start = Instant::now();
            process = rig.start().await;
        }
        answer(&process.session("root").await).await;
        assert_eq!(start.elapsed().as_secs(), 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_under_a_modest_shared_budget_runs_all_at_once() {
    let rig = fan_out(0, 500).tuned(|builder| builder.lane("main", 10));
    let processes = [rig.start().await, rig.start().await];
    processes[0].set_shared_budget("batch", Budget::default().max_tokens(500_000)).await.unwrap();
    let (start, mut trees) = (Instant::now(), Vec::new());
    for (name, process) in names(20).zip(processes.iter().cycle()) {
        trees.push(process.spawn("main", name).shared_budget("batch").await.unwrap());
    }
    for tree in &trees {
        answer(tree).await;
    }
    assert_eq!(start.elapsed().as_secs(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_session_that_its_share_cut_off_waits_for_more_room_and_keeps_it() {
    let rig = Rig::timed(|turn| match (name(turn), turn.replies()) {
        ("root", 0) => (0, write(turn, spawn_and_join(names(20)), 100)),
        ("n0", step @ ..3) => {
            let reply = Reply::text("so far").and_call("look", probe(&step.to_string(), 0));
            (1, write(turn, reply, 20_000))
        }
        (_, _) => (10, write(turn, Reply::text("done"), 100)),
    });
    let rig = wide(rig, 20, 300_000);
    let (process, root) = rig.begin().await;
    answer(&root).await;
    answer(&process.session("n0").await).await;
    let caps = caps(&rig, "n0");
    assert!(caps[0] < 20_000 && caps[1..].iter().all(|cap| *cap >= 32_768), "{caps:?}");
}

#[tokio::test(start_paused = true)]
async fn a_second_try_at_a_summary_does_not_wait_for_the_first_ones_reservation() {
    let is_summary = |turn: &Turn| turn.system.starts_with("You summarise");
    let summaries = Mutex::new(vec!["THE GIST", ""]);
    let rig = Rig::new(move |turn| {
        let result = match turn.replies() {
            _ if is_summary(&turn) => Ok(Reply::text(summaries.lock().pop().unwrap())),
            _ if turn.heard("THE GIST") > 0 => Ok(Reply::text("done")),
            step @ ..8 => Ok(Reply::text("x".repeat(3_000)).and_call("look", probe(&step.to_string(), 0))),
            _ => Err(ModelError::new(ErrorClass::ContextOverflow, "too long")),
        };
        async { result }
    });
    let rig = wide(rig, 1, 100_000);
    assert_eq!(answer(&rig.begin().await.1).await, "done");
}

/// Asks its model twice at once.
struct Pollster(Arc<dyn Model>);

#[async_trait]
impl Tool for Pollster {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::with_schema("poll", "Asks twice.", json!({"type": "object", "properties": {}}))
    }

    async fn call(&self, _: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let ask = || cx.consult(&self.0, "Well?", Vec::new());
        let (first, second) = tokio::try_join!(ask(), ask())?;
        Ok(first.text + &second.text)
    }
}

#[tokio::test(start_paused = true)]
async fn a_sessions_own_calls_run_together_except_on_its_one_hold_of_a_shared_budget() {
    for (is_shared, seconds) in [(false, 10), (true, 20)] {
        let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
            ("root", 0) => (0, Reply::call("poll", "{}")),
            ("root", _) => (0, Reply::text(turn.last())),
            _ => (10, Reply::text("yes")),
        });
        let model: Arc<dyn Model> = Arc::new(rig.model.clone());
        let process = rig.shaped(move |agent| agent.tool(Pollster(Arc::clone(&model)))).start().await;
        let budget = Budget::default().max_tokens(60_000);
        process.set_shared_budget("batch", budget).await.unwrap();
        let (start, spawn) = (Instant::now(), process.spawn("main", "root"));
        let root = if is_shared { spawn.shared_budget("batch") } else { spawn.budget(budget) }.await.unwrap();
        assert_eq!((answer(&root).await.as_str(), start.elapsed().as_secs()), ("yesyes", seconds));
    }
}

/// The provider's account, in the unit of the budget.
#[derive(Default)]
struct Bill {
    charged: u64,
    /// What the calls in flight would cost if each used its whole cap.
    at_risk: u64,
    /// The most that `charged` and `at_risk` have ever come to.
    worst: u64,
    calls: u64,
}

/// Takes a call out of `at_risk`, however it ends.
struct InFlight(Arc<Mutex<Bill>>, u64);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.lock().at_risk -= self.1;
    }
}

/// A model whose replies take any time, have any length and sometimes fail. `rates` prices input and output.
fn unpredictable(seed: u64, children: u64, rates: (u64, u64), bill: Arc<Mutex<Bill>>) -> Rig {
    Rig::new(move |turn| {
        let mut account = bill.lock();
        account.calls += 1;
        let call = account.calls;
        let pick = |what: &str, below: u64| random((seed, call, what)) % below;
        let reply = match (name(&turn), turn.replies()) {
            ("root", 0) => spawn_with("middle", json!({"maxTokens": 400_000})).and_join(),
            ("middle", 0) => spawn_and_join(names(children)),
            (_, step @ ..3) => Reply::call("look", probe(&step.to_string(), pick("tool", 2))),
            _ => Reply::text("done"),
        };
        let reply = write(&turn, reply, 1 + pick("length", 1 << (8 + pick("scale", 10))));
        let input = reply.usage.input_tokens * rates.0;
        let at_risk = input + turn.max_output_tokens.unwrap() * rates.1;
        account.at_risk += at_risk;
        account.worst = account.worst.max(account.charged + account.at_risk);
        let in_flight = InFlight(Arc::clone(&bill), at_risk);
        let (seconds, fails) = (1 + pick("time", 3), pick("failure", 10) == 0);
        async move {
            pass(seconds).await;
            if fails {
                return Err(ModelError::new(ErrorClass::Server, "no").retry_after(Duration::from_secs(1)));
            }
            in_flight.0.lock().charged += input + reply.usage.output_tokens * rates.1;
            Ok(reply)
        }
    })
}

#[tokio::test(start_paused = true)]
async fn whatever_calls_write_they_could_not_pass_a_budget_even_by_using_every_cap() {
    let (mut finished, mut exhausted, mut close) = (0, 0, 0);
    for seed in 0..40 {
        let pick = |what: &str, below: u64| random((seed, what)) % below;
        let (is_money, is_shared) = (seed % 2 == 0, seed % 4 < 2);
        let rates = if is_money { (3, 15) } else { (1, 1) };
        let max = (20_000 << pick("budget", 8)) * rates.1;
        let budget = match is_money {
            true => Budget::default().max_cost(max as f64 / 1e6),
            false => Budget::default().max_tokens(max),
        };
        let bill = Arc::<Mutex<Bill>>::default();
        let width = 1 + pick("width", 12) as usize;
        let mut rig = unpredictable(seed, 1 + pick("children", 10), rates, Arc::clone(&bill))
            .limits(|limits| limits.max_children(10))
            .tuned(move |builder| builder.lane("subagent", width));
        rig.model = rig.model.with_price(Price::new(3.0, 15.0));
        if pick("limit", 2) == 0 {
            rig.model = rig.model.with_max_output_tokens(16_000 << pick("size", 4));
        }

        let (doomed, other) = (rig.start().await, rig.start().await);
        other.set_shared_budget("batch", budget).await.unwrap();
        let labels = if is_shared { &["a", "b", "c"][..] } else { &["a"] };
        for (label, process) in labels.iter().zip([&doomed, &other, &doomed]) {
            let spawn = process.spawn("main", "root").label(*label);
            if is_shared { spawn.shared_budget("batch") } else { spawn.budget(budget) }.await.unwrap();
        }
        // Replies end on whole seconds. One that a crash kept from the store would be charged only its estimate.
        tokio::time::sleep(Duration::from_millis(900 + 1_000 * pick("crash", 12))).await;
        doomed.crash().await;
        let next = rig.start().await;
        for label in labels {
            match kind(&next.outcome(label).await) {
                None => finished += 1,
                Some(FailureKind::Budget) => exhausted += 1,
                Some(_) => {}
            }
        }
        let worst = bill.lock().worst;
        assert!(worst <= max, "seed {seed}: {worst} of {max} could have been spent");
        close += u32::from(worst > max / 10 * 8);
        other.shutdown().await.unwrap();
        next.shutdown().await.unwrap();
    }
    assert!(
        finished.min(exhausted).min(close) >= 4,
        "{finished} finished, {exhausted} ran out, {close} came close"
    );
}
