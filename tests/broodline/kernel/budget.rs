//! Budgets of tokens, money and agents, for a tree, a subtree and several trees.

use broodline::testing::Turn;
use broodline::{
    Agent, Budget, ErrorClass, EventKind, FailureKind, Model, ModelError, Money, Price, Reply, Request,
    WaitReason, async_trait,
};
use serde_json::json;

use crate::support::assert_contains;
use crate::support::rig::*;

/// Bills four bytes a token, and uses all the output that it may, up to `max`.
fn billed(turn: &Turn, reply: Reply, max: u64) -> Reply {
    let bytes: usize = turn.messages.iter().map(|message| message.text().len()).sum();
    reply.with_usage(bytes as u64 / 4, turn.max_output_tokens.unwrap().min(max))
}

async fn spent(process: &Process) -> u64 {
    process.sessions().await.unwrap().iter().map(|row| row.progress.usage.total()).sum()
}

#[tokio::test(start_paused = true)]
async fn parallel_children_cannot_overshoot_together_nor_by_a_restart() {
    for (max_tokens, crashes) in [(3_000, false), (20_000, false), (50_000, false), (50_000, true)] {
        let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
            ("root", 0) => (0, billed(turn, spawn_and_join(["a", "b", "c", "d", "e"]), 100)),
            (_, step) => (2, billed(turn, Reply::call("look", probe(&step.to_string(), 0)), 2_000)),
        });
        let rig = rig.limits(|limits| limits.max_tokens(max_tokens));
        let (mut process, _) = rig.begin().await;
        if crashes {
            pass(5).await;
            process.crash().await;
            process = rig.start().await;
        }
        let outcome = process.outcome("root").await;
        assert_eq!(kind(&outcome), Some(FailureKind::Budget));
        assert_contains(outcome, &[&format!("max_tokens ({max_tokens})")]);
        let spent = spent(&process).await;
        assert!((max_tokens / 2..=max_tokens).contains(&spent), "{spent} of {max_tokens} were spent");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_blocked_by_reservations_waits_without_a_slot_and_gets_what_is_left() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, billed(turn, spawn_and_join(["a", "b", "c"]), 100)),
        _ => (5, billed(turn, Reply::text("done"), 1_000)),
    });
    let rig = rig.limits(|limits| limits.max_tokens(6_000));
    let (process, root) = rig.begin().await;
    answer(&root).await;
    assert_eq!(announcements(&root).await.iter().map(kind).collect::<Vec<_>>(), [None; 3]);
    let caps = ["a", "b", "c"].map(|task| rig.last_turn(task).max_output_tokens.unwrap());
    assert_eq!([caps[0] - caps[1], caps[1] - caps[2]], [1_000; 2]);
    let waited =
        |kind: &EventKind| matches!(kind, EventKind::Waiting(wait) if wait.reason == WaitReason::Budget);
    assert!(kinds(&process.session("c").await).await.iter().any(waited));
}

async fn aborted_calls_use_up_the_budget_too() {
    let rig = Rig::timed(|_| (FOR_EVER, Reply::default())).limits(|limits| limits.max_tokens(5_000));
    let (_process, root) = rig.begin().await;
    while root.steer("again").await.is_ok() {
        pass(1).await;
    }
    assert_eq!(kind(&ended(&root).await), Some(FailureKind::Budget));
    let progress = root.row().await.unwrap().progress;
    let (assumed, calls) = (progress.assumed.tokens, rig.turns("root").len() as u64);
    assert_eq!(progress.usage.total(), 0);
    // Less is left than one more call would need, with a history that has grown by a steer.
    assert!(assumed <= 5_000 && 5_000 - assumed < assumed / calls + 100, "{assumed} in {calls} calls");
}

/// Reports its prompt, and then thinks without a word.
struct Ponderer;

#[async_trait]
impl Model for Ponderer {
    fn name(&self) -> &str {
        "ponderer"
    }

    async fn call(&self, request: Request<'_>) -> Result<Reply, ModelError> {
        request.report_usage(Reply::default().with_usage(700, 1).usage);
        pass(100).await;
        Err(ModelError::new(ErrorClass::BadRequest, "no"))
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_call_is_charged_what_was_reported_and_an_estimate_of_its_hidden_thinking() {
    let rig = Rig::timed(|_| unreachable!()).shaped(|_| Agent::new(Ponderer));
    let (_process, root) = rig.begin().await;
    ended(&root).await;
    let progress = root.row().await.unwrap().progress;
    assert_eq!((progress.usage.total(), progress.assumed.tokens), (701, 5_000));
}

#[tokio::test(start_paused = true)]
async fn a_long_thought_that_a_crash_interrupts_is_charged_too() {
    let rig = Rig::timed(|_| unreachable!()).shaped(|_| Agent::new(Ponderer));
    let rig = rig.limits(|limits| limits.max_tokens(1_000_000));
    let (process, _) = rig.begin().await;
    pass(95).await;
    process.crash().await;
    let process = rig.start().await;
    pass(1).await;
    let charged = process.session("root").await.row().await.unwrap().progress.assumed.tokens;
    assert!((4_500..8_000).contains(&charged), "{charged}");
}

async fn without_a_budget_the_output_has_no_cap() {
    let rig = Rig::timed(|_| (0, Reply::text("done").with_usage(7, 3)));
    let (process, root) = rig.begin().await;
    answer(&root).await;
    assert_eq!((rig.last_turn("root").max_output_tokens, spent(&process).await), (None, 10));
}

fn spend_all(turn: &Turn) -> (u64, Reply) {
    let reply = Reply::text("so far").and_call("look", probe(&turn.replies().to_string(), 0));
    (2, billed(turn, reply, 2_000))
}

#[tokio::test(start_paused = true)]
async fn a_subtree_keeps_its_own_budget_across_a_crash_and_hands_over_its_partial_results() {
    let rig = Rig::timed(|turn| match (name(turn), turn.replies()) {
        ("root", 0) => (0, spawn_with("middle", json!({"maxTokens": 40_000, "maxAgents": 3})).and_join()),
        ("root", _) => (0, Reply::text(turn.last())),
        ("middle", 0) => (0, billed(turn, spawn_and_join(["quick", "a", "b", "one too many"]), 100)),
        ("quick", _) => (0, billed(turn, Reply::text("EARLY FINDING"), 10)),
        _ => spend_all(turn),
    });
    let (process, _) = rig.begin().await;
    pass(5).await;
    process.crash().await;
    let process = rig.start().await;
    let heard = answer(&process.session("root").await).await;
    assert_contains(heard, &["(budget)", "subtree's max_tokens (40000)", "This is partial", "EARLY FINDING"]);
    let middle = process.session("middle").await;
    assert_contains(&outputs(&middle).await[3], &["subtree has started max_agents (3)"]);
    let rows = process.sessions().await.unwrap();
    let spent: u64 =
        rows[1..].iter().map(|row| row.progress.usage.total() + row.progress.assumed.tokens).sum();
    assert!((30_000..=40_000).contains(&spent), "{spent} were spent");
}

#[tokio::test(start_paused = true)]
async fn money_is_a_budget_too_and_a_model_with_no_price_cannot_run_under_it() {
    let script = |turn: &Turn| match (name(turn), turn.replies()) {
        ("root", 0) => (0, billed(turn, spawn_and_join(["a", "b", "c"]), 100)),
        _ => spend_all(turn),
    };
    let mut rig = Rig::timed(script).limits(|limits| limits.max_cost(0.5));
    assert_contains(rig.start().await.spawn("main", "root").await.unwrap_err(), &["no price", "max_cost"]);
    rig.model = rig.model.with_price(Price::new(3.0, 15.0));
    let (process, root) = rig.begin().await;
    assert_contains(ended(&root).await, &["(budget)", "max_cost"]);
    let rows = process.sessions().await.unwrap();
    let cost = rows.iter().fold(Money::default(), |sum, row| sum + row.progress.cost().unwrap());
    assert!((Money::from(0.45)..=Money::from(0.5)).contains(&cost), "{cost} was spent");
}

#[tokio::test(start_paused = true)]
async fn trees_in_two_processes_cannot_overshoot_a_shared_budget_and_a_dead_one_holds_none_of_it() {
    for open in [in_memory, on_disk] {
        let mut rig = Rig::timed(spend_all).tuned(|builder| builder.restore(false));
        rig.open = open();
        let (first, second, doomed) = (rig.start().await, rig.start().await, rig.start().await);
        first.set_shared_budget("batch", Budget::default().max_tokens(40_000)).await.unwrap();
        let mut trees = Vec::new();
        for process in [&doomed, &first, &second, &first, &second] {
            trees.push(process.spawn("main", "item").shared_budget("batch").await.unwrap());
        }
        pass(1).await;
        doomed.crash().await;
        for tree in &trees[1..] {
            assert_contains(ended(tree).await, &["(budget)", "the shared max_tokens"]);
        }
        let (_, charged) = second.shared_budget("batch").await.unwrap().unwrap();
        assert!(
            (37_000..=40_000).contains(&charged.tokens) && charged.tokens == spent(&first).await,
            "{charged:?}"
        );
    }
}

async fn under_a_roomy_budget_a_long_answer_gets_a_higher_cap() {
    let rig = Rig::timed(|turn| {
        let mut reply = Reply::text("long");
        reply.cut_off = turn.max_output_tokens < Some(40_000);
        (0, reply)
    });
    let rig = rig.limits(|limits| limits.max_tokens(1_000_000));
    assert_eq!(answer(&rig.begin().await.1).await, "long");
}

on_both_runtimes!(
    aborted_calls_use_up_the_budget_too,
    without_a_budget_the_output_has_no_cap,
    under_a_roomy_budget_a_long_answer_gets_a_higher_cap,
);
