//! Compaction, which makes a history fit the context window.

use std::time::Duration;

use broodline::testing::Turn;
use broodline::{
    Agent, CompactionCause, CompactionResult, ErrorClass, EventKind, Handle, ModelError, Reply, Status,
};
use serde_json::json;

use crate::support::assert_contains;
use crate::support::rig::*;

fn is_summary(turn: &Turn) -> bool {
    turn.system.starts_with("You summarise")
}

fn bytes(turn: &Turn) -> usize {
    turn.messages.iter().map(|message| message.text().len()).sum()
}

/// The number of the last step whose result the model has seen.
fn step(turn: &Turn) -> usize {
    let mut numbers =
        turn.messages.iter().filter_map(|message| message.text().strip_prefix("did ")?.get(..2));
    numbers.next_back().map_or(0, |number| number.parse().unwrap())
}

/// Takes the given number of steps, each with a result of `size` bytes, and then answers.
fn take_steps(turn: &Turn, steps: usize, size: usize) -> Reply {
    let reply = match step(turn) {
        _ if is_summary(turn) => Reply::text("THE SUMMARY"),
        done if done < steps => Reply::call("change", probe(&format!("{:02}", done + 1), 1)),
        _ => Reply::text("done"),
    };
    let text = if reply.calls.is_empty() { reply.text.clone() } else { "words ".repeat(size / 6) };
    let mut reply = reply.with_usage(bytes(turn) as u64 / 4 + 200, size as u64 / 4);
    reply.text = text;
    reply
}

struct LargeOutput;

#[broodline::async_trait]
impl broodline::Tool for LargeOutput {
    fn definition(&self) -> broodline::ToolDefinition {
        broodline::ToolDefinition::with_schema("dump", "", json!({}))
    }

    async fn call(
        &self,
        _: broodline::Arguments<'_>,
        _: &broodline::ToolContext,
    ) -> Result<String, broodline::BoxError> {
        Ok("x".repeat(50_000))
    }
}

async fn compactions(session: &Handle) -> Vec<(CompactionCause, CompactionResult)> {
    let (mut all, mut began) = (Vec::new(), None);
    for kind in kinds(session).await {
        match kind {
            EventKind::CompactionStart { cause, .. } => began = Some(cause),
            EventKind::CompactionEnd { result, .. } => all.push((began.take().unwrap(), result)),
            _ => {}
        }
    }
    all
}

#[tokio::test(start_paused = true)]
async fn near_the_window_a_summary_replaces_all_but_the_task_the_steer_and_the_last_turns() {
    let mut rig = Rig::timed(|turn| (0, take_steps(turn, 40, 2_000)));
    rig.model = rig.model.with_window(16_000);
    let (_process, root) = rig.begin().await;
    tokio::time::sleep(Duration::from_millis(2_500)).await;
    root.steer("THE STEER").await.unwrap();
    answer(&root).await;
    assert_eq!(compactions(&root).await, [(CompactionCause::Window, CompactionResult::Summarised)]);

    let after = rig.turns("root").into_iter().find(|turn| turn.heard("THE SUMMARY") == 1).unwrap();
    assert_eq!((after.heard("THE STEER"), after.replies()), (1, 3));
    assert!(rig.model.turns().iter().all(|turn| bytes(turn) / 4 < 16_000));
    let ran = results(&root).await.into_iter().filter(|(_, output)| output.starts_with("did "));
    assert_eq!(ran.count(), 40, "the log is whole");
}

#[tokio::test(start_paused = true)]
async fn old_large_results_are_trimmed_before_any_summary_is_paid_for() {
    let rig = Rig::new(|turn| async move {
        Ok(match turn.replies() {
            0 => Reply::call("dump", "{}"),
            1..5 => Reply::call("look", probe(&turn.replies().to_string(), 0)),
            _ if bytes(&turn) > 10_000 => {
                return Err(ModelError::new(ErrorClass::ContextOverflow, "too long"));
            }
            _ => Reply::text("done"),
        })
    });
    let (_process, root) = rig.shaped(|agent| agent.tool(LargeOutput)).begin().await;
    answer(&root).await;
    assert_eq!(compactions(&root).await, [(CompactionCause::Overflow, CompactionResult::Trimmed)]);
}

#[tokio::test(start_paused = true)]
async fn when_the_summary_overflows_too_each_attempt_is_smaller_and_the_log_is_kept() {
    const MAX: usize = 20_000;
    let rig = Rig::new(|turn| async move {
        match turn.heard("FOLLOW UP") > 0 || is_summary(&turn) {
            true if bytes(&turn) > MAX => Err(ModelError::new(ErrorClass::ContextOverflow, "too long")),
            true if !is_summary(&turn) => Ok(Reply::text("it fits")),
            _ if step(&turn) == 19 && !is_summary(&turn) => {
                Ok(Reply::call("look", probe(&format!("20{}", "x".repeat(MAX)), 0)))
            }
            _ => Ok(take_steps(&turn, 20, MAX / 8)),
        }
    });
    let process = rig.start().await;
    let chat = process.spawn("main", "root").session("chat").await.unwrap();
    answer(&chat).await;
    let before = rig.model.turns().len();
    assert!(bytes(&rig.last_turn("root")) > 3 * MAX);
    chat.send("FOLLOW UP").await.unwrap();
    assert_eq!(answer(&chat).await, "it fits");

    let turns = rig.model.turns().split_off(before);
    let sizes: Vec<_> = turns.iter().filter(|turn| !is_summary(turn)).map(bytes).collect();
    assert!(turns.len() <= 12 && sizes.is_sorted_by(|a, b| a > b), "{} requests: {sizes:?}", turns.len());
    assert!(results(&chat).await.last().unwrap().1.len() > MAX);
}

#[tokio::test(start_paused = true)]
async fn a_history_that_can_never_fit_ends_in_one_clear_failure() {
    let rig = Rig::new(|_| async { Err(ModelError::new(ErrorClass::ContextOverflow, "too long")) });
    assert_contains(ended(&rig.begin().await.1).await, &["provider", "context_overflow", "too long"]);
    assert_eq!(rig.model.turns().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn after_a_compaction_a_parent_still_knows_each_live_child() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies(), turn.heard("THE SUMMARY")) {
        ("root", 0, 0) => (0, spawn(["alpha", "beta", "gamma"])),
        ("alpha" | "beta" | "gamma", ..) => (FOR_EVER, Reply::default()),
        _ => (0, take_steps(turn, 8, 3_000)),
    });
    let (_process, root) = rig.begin().await;
    pass(20).await;
    root.compact().await.unwrap();
    root.send("how is it going?").await.unwrap();
    pass(5).await;
    let last = rig.last_turn("root");
    let note = last.messages.iter().find(|message| message.text().contains("THE SUMMARY")).unwrap();
    for child in root.children().await.unwrap() {
        assert_contains(
            note.text(),
            &[&format!("{} {1:?} (running): {1:?}", child.spec.id, child.spec.task)],
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_summary_has_its_own_model_and_timeout() {
    for (seconds, expected) in [(1, CompactionResult::Summarised), (FOR_EVER, CompactionResult::Unchanged)] {
        let rig =
            Rig::timed(move |turn| (if is_summary(turn) { seconds } else { 0 }, take_steps(turn, 8, 3_000)));
        let cheap = Agent::new(rig.model.clone().named("cheap"));
        let rig = rig
            .tuned(move |builder| builder.agent("other", cheap.clone()))
            .shaped(|agent| agent.compaction_model("cheap").compaction_timeout(Duration::from_secs(30)));
        let chat = rig.start().await.spawn("main", "root").session("chat").await.unwrap();
        answer(&chat).await;
        chat.compact().await.unwrap();
        pass(35).await;
        assert_eq!(compactions(&chat).await, [(CompactionCause::Requested, expected)]);
        assert_eq!(rig.model.turns().pop().unwrap().model, "cheap");
        assert_eq!(chat.row().await.unwrap().status, Status::Idle);
    }
}

#[tokio::test(start_paused = true)]
async fn a_needed_summary_falls_back_to_truncation_which_keeps_the_previous_summary() {
    let mut rig = Rig::timed(|turn| {
        let is_later = is_summary(turn) && turn.heard("THE SUMMARY") > 0;
        (if is_later { FOR_EVER } else { 0 }, take_steps(turn, 40, 3_000))
    });
    rig.model = rig.model.with_window(12_000);
    let rig = rig.shaped(|agent| agent.compaction_timeout(Duration::from_secs(30)));
    let (_process, root) = rig.begin().await;
    assert_eq!(answer(&root).await, "done");
    let results: Vec<_> = compactions(&root).await.into_iter().map(|(_, result)| result).collect();
    assert_eq!(
        results[..3],
        [CompactionResult::Summarised, CompactionResult::Truncated, CompactionResult::Truncated]
    );
    let last = rig.last_turn("root");
    assert_eq!((last.heard("THE SUMMARY"), last.heard("have been dropped")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_compacts_only_a_large_prompt() {
    for (window, expected) in [(12_000, 1), (200_000, 0)] {
        let has_failed = std::sync::atomic::AtomicBool::new(false);
        let mut rig = Rig::new(move |turn| {
            let fails = step(&turn) == 11 && !has_failed.swap(true, std::sync::atomic::Ordering::Relaxed);
            std::future::ready(match fails {
                true => Err(ModelError::new(ErrorClass::Timeout, "silence")),
                false => Ok(take_steps(&turn, 11, 3_000)),
            })
        });
        rig.model = rig.model.with_window(window);
        let (_process, root) = rig.begin().await;
        answer(&root).await;
        let expected = vec![(CompactionCause::Timeout, CompactionResult::Summarised); expected];
        assert_eq!(compactions(&root).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_stays_on_its_own_model_through_a_steer_a_compaction_and_a_restart() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => {
            (0, Reply::call("sessions_spawn", json!({"task": "child", "label": "child", "agentId": "small"})))
        }
        ("root", _) => (0, Reply::text("done")),
        _ => (1, take_steps(turn, 20, 3_000)),
    });
    let small = Agent::new(rig.model.clone().named("small")).tool(rig.probe("change", false));
    let rig = rig.tuned(move |builder| builder.agent("small", small.clone()));
    let (process, _) = rig.begin().await;
    pass(12).await;
    let child = process.session("child").await;
    child.steer("go on").await.unwrap();
    child.compact().await.unwrap();
    pass(6).await;
    process.crash().await;
    let child = rig.start().await.session("child").await;
    answer(&child).await;
    assert_eq!(compactions(&child).await, [(CompactionCause::Requested, CompactionResult::Summarised)]);
    assert!(rig.model.turns().iter().all(|turn| (turn.session == child.id()) == (turn.model == "small")));
    assert_eq!(child.row().await.unwrap().spec.model, "small");
}
