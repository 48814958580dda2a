//! Messages, answers and steers that arrive during a task pass the guards of a task.

use std::sync::Arc;

use broodline::{
    Advice, BoxError, Context, Delivery, Error, FailureKind, Hook, HookContext, HookPoint, Moment,
    PromptPart, Reply, async_trait,
};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::assert_contains;
use crate::support::rig::*;

const KEY: &str = "sk-0123456789abcdef";

/// Refuses text with `BAD` in it, takes three seconds for text with `SLOW`, and records what it sees during a task.
#[derive(Clone)]
struct Guard {
    point: HookPoint,
    seen: Arc<Mutex<Vec<String>>>,
}

#[async_trait]
impl Hook for Guard {
    fn name(&self) -> &str {
        "guard"
    }

    fn points(&self) -> Vec<HookPoint> {
        vec![self.point]
    }

    async fn call(&self, moment: &Moment, _: &HookContext) -> Result<Advice, BoxError> {
        let moment = json!(moment);
        let text = moment["task"].as_str().unwrap();
        if moment["mid_task"] == true {
            self.seen.lock().push(text.into());
        }
        if text.contains("SLOW") {
            pass(3).await;
        }
        Ok(if text.contains("BAD") {
            Advice::refuse("no")
        } else {
            Advice::default().part(PromptPart::new("", text))
        })
    }
}

fn guarded(rig: Rig, point: HookPoint) -> (Rig, Arc<Mutex<Vec<String>>>) {
    let guard = Guard { point, seen: Arc::default() };
    let seen = Arc::clone(&guard.seen);
    let obey = async |cx: Context, (): ()| {
        if cx.instruction().is_none() {
            pass(FOR_EVER).await;
        }
        Ok(cx.instruction().map(String::from))
    };
    (rig.tuned(move |builder| builder.hook(guard.clone()).secret(KEY).worker("obey", obey)), seen)
}

/// Its model makes a change that takes ten seconds, and then answers with the last thing that it was told.
fn working() -> Rig {
    Rig::timed(|turn| match turn.replies() {
        0 => (0, Reply::call("change", probe("old", 10))),
        _ => (0, Reply::text(turn.last())),
    })
}

#[track_caller]
fn assert_never_sent(rig: &Rig, task: &str) {
    assert!(rig.turns(task).iter().all(|turn| turn.heard("BAD") == 0));
}

async fn a_refused_message_never_reaches_the_model_and_the_task_goes_on() {
    for point in [HookPoint::BeforeModelResolve, HookPoint::BeforeSnapshot, HookPoint::BeforePromptBuild] {
        let (rig, seen) = guarded(working(), point);
        let (_process, root) = rig.begin().await;
        pass(1).await;
        let refused = root.send("BAD").await.unwrap();
        let passed = root.send(format!("use {KEY}")).await.unwrap();
        assert!(matches!(root.send("x".repeat(5 << 20)).await, Err(Error::TooLarge { .. })));

        assert_eq!(answer(&root).await, "use [redacted]");
        assert_eq!(
            [refused.delivery().await, passed.delivery().await],
            [Ok(Delivery::Refused), Ok(Delivery::Applied)]
        );
        assert_eq!(*seen.lock(), ["BAD", "use [redacted]"]);
        assert_eq!(rig.last_turn("root").system, rig.turns("root")[0].system);
        assert_never_sent(&rig, "root");
    }
}

async fn a_steer_stops_the_old_work_before_its_guard_has_spoken_and_a_refused_one_ends_the_task() {
    for (steer, failure) in [("SLOW fine", None), ("SLOW BAD", Some(FailureKind::Hook))] {
        let (rig, _) = guarded(working(), HookPoint::BeforePromptBuild);
        let process = rig.start().await;
        let root = process.spawn("main", "root").session("desk").await.unwrap();
        pass(8).await;
        root.steer(steer).await.unwrap();
        assert_eq!(kind(&ended(&root).await), failure);

        root.send("next").await.unwrap();
        assert_eq!(answer(&root).await, "next");
        assert_eq!(rig.ledger(), ["start old"]);
        assert_never_sent(&rig, "root");
    }
}

async fn no_message_bypasses_a_guard_that_is_busy_with_another() {
    for (first, is_steer) in [("root", true), ("SLOW root", true), ("SLOW root", false)] {
        let (rig, _) = guarded(working(), HookPoint::BeforePromptBuild);
        let root = rig.start().await.spawn("main", first).await.unwrap();
        pass(1).await;
        if is_steer {
            root.steer("SLOW BAD").await.unwrap();
            pass(1).await;
            root.steer("fine").await.unwrap();
        } else {
            root.send("BAD").await.unwrap();
        }
        assert_eq!(kind(&ended(&root).await), is_steer.then_some(FailureKind::Hook));
        assert_never_sent(&rig, first);
    }
}

#[tokio::test(start_paused = true)]
async fn mail_from_a_process_without_hooks_is_guarded_by_the_owner_even_across_a_crash() {
    for is_steer in [false, true] {
        let (rig, seen) = guarded(working(), HookPoint::BeforePromptBuild);
        let (process, _) = rig.begin().await;
        pass(9).await;
        let outside = rig.passive_supervisor().await.find("root").await.unwrap();
        if is_steer {
            outside.steer("SLOW BAD").await.unwrap();
        } else {
            outside.send("SLOW BAD").await.unwrap();
        }
        pass(2).await;
        process.crash().await;
        assert_eq!(kind(&rig.start().await.outcome("root").await), is_steer.then_some(FailureKind::Hook));
        assert_eq!(*seen.lock(), ["SLOW BAD"; 2]);
        assert_never_sent(&rig, "root");
    }
}

async fn what_a_parent_sends_steers_or_answers_passes_its_childs_guards() {
    for (action, failure) in [("send", None), ("answer", None), ("steer", Some(FailureKind::Hook))] {
        let rig = Rig::timed(move |turn| match (turn.task(), turn.replies()) {
            ("root", 0) => (0, spawn_and_join(["child"])),
            ("root", 1) => (0, Reply::default().and_order(action, "child", "BAD").and_join()),
            ("child", 0) => (0, Reply::call("ask", json!({"question": "Which?"}))),
            _ => (0, Reply::text("done")),
        });
        let (rig, seen) = guarded(rig, HookPoint::BeforePromptBuild);
        let (process, root) = rig.begin().await;
        answer(&root).await;
        assert_eq!(kind(&process.outcome("child").await), failure);
        assert_eq!(seen.lock()[0], "BAD");
        assert_never_sent(&rig, "child");
        if action == "answer" {
            assert_contains(rig.last_turn("child").last(), &["A guard refused the answer"]);
        }
    }
}

async fn a_worker_is_never_given_a_refused_instruction_even_by_a_retry() {
    let (rig, _) = guarded(working(), HookPoint::BeforeSnapshot);
    let worker = rig.start().await.spawn_worker("obey", ()).await.unwrap();
    pass(1).await;
    worker.steer("BAD").await.unwrap();
    assert_eq!(kind(&ended(&worker).await), Some(FailureKind::Hook));
    for retry in [worker.retry(), worker.retry().message("BAD again")] {
        retry.await.unwrap();
        assert_eq!(kind(&ended(&worker).await), Some(FailureKind::Hook));
    }
    worker.retry().message("fine").await.unwrap();
    assert_eq!(worker.output::<String>().await.unwrap(), "fine");
}

on_both_runtimes!(
    a_refused_message_never_reaches_the_model_and_the_task_goes_on,
    a_steer_stops_the_old_work_before_its_guard_has_spoken_and_a_refused_one_ends_the_task,
    no_message_bypasses_a_guard_that_is_busy_with_another,
    what_a_parent_sends_steers_or_answers_passes_its_childs_guards,
    a_worker_is_never_given_a_refused_instruction_even_by_a_retry,
);
