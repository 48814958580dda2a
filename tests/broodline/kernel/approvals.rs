//! Calls that wait for the user's approval.

use broodline::{
    Arguments, BoxError, Consent, Delivery, Error, EventKind, FailureKind, Reply, Status, Tool, ToolContext,
    ToolDefinition, ToolStatus, WaitReason, async_trait,
};
use serde_json::{Value, json};

use crate::support::assert_contains;
use crate::support::rig::*;

/// A tool named `exec`, which asks for approval and then writes its command in the ledger.
struct Guarded(Probe);

#[async_trait]
impl Tool for Guarded {
    fn definition(&self) -> ToolDefinition {
        self.0.definition()
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let command = arguments.parse::<Value>()?["command"].as_str().unwrap().to_owned();
        cx.ask_approval("run", &command).await?;
        Ok(self.0.note(command))
    }
}

fn guarded(rig: Rig) -> Rig {
    let probe = rig.probe("exec", false);
    rig.shaped(move |agent| agent.tool(Guarded(probe.clone()))).tuned(|builder| builder.lane("subagent", 1))
}

fn run(command: &str) -> Reply {
    Reply::call("exec", json!({"command": command}))
}

#[tokio::test(start_paused = true)]
async fn a_grandchild_asks_once_waits_without_a_slot_through_a_crash_and_repeats_nothing() {
    let rig = guarded(Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn_and_join(["middle"])),
        ("middle", 0) => (0, spawn_and_join(["leaf", "sibling"])),
        ("leaf", 0) => {
            (0, Reply::call("change", probe("line", 0)).and_call("exec", json!({"command": "risky"})))
        }
        _ => (0, Reply::text("done")),
    }));
    let (process, root) = rig.begin().await;
    let asked = root.next_approval().await.unwrap().unwrap();
    pass(1).await;
    let waiting = process.session("leaf").await.row().await.unwrap().progress.waiting.unwrap();
    assert_eq!((waiting.reason, process.status("sibling").await), (WaitReason::Approval, Status::Ended));
    process.crash().await;

    let process = rig.start().await;
    let root = process.session("root").await;
    pass(1).await;
    assert_eq!(
        (root.approvals().await.unwrap(), asked.permission.detail.as_str()),
        (vec![asked.clone()], "risky")
    );
    let receipt = rig.passive_supervisor().await.answer_approval(&asked, Consent::Once).await.unwrap();
    assert!(matches!(process.answer_approval(&asked, Consent::Deny).await, Err(Error::Forbidden(_))));
    answer(&root).await;
    assert_eq!(
        (rig.ledger(), receipt.delivery().await),
        (vec!["start line".into(), "end line".into(), "risky".into()], Ok(Delivery::Applied))
    );
    let log = kinds(&process.session("leaf").await).await;
    assert_eq!(log.iter().filter(|kind| matches!(kind, EventKind::ApprovalAsked { .. })).count(), 1);
}

async fn once_is_for_one_call_and_always_for_the_same_request_anywhere_until_it_is_revoked() {
    let rig = guarded(Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0..=1) | ("a" | "b" | "later", 0) => (0, run("same")),
        ("root", 2) => (0, spawn_and_join(["a", "b"])),
        _ => (0, Reply::text("done")),
    }));
    let (process, root) = rig.begin().await;
    for consent in [Consent::Once, Consent::Deny, Consent::Always] {
        pass(1).await;
        process.answer_approval(&root.approvals().await.unwrap()[0], consent).await.unwrap();
    }
    answer(&root).await;
    assert_contains(&outputs(&root).await[1], &["the user said no"]);
    answer(&process.spawn("main", "later").await.unwrap()).await;
    assert_eq!(rig.ledger(), ["same"; 4]);

    process.revoke_approval(&process.standing_approvals().await.unwrap()[0]).await.unwrap();
    assert!(process.spawn("main", "later").await.unwrap().next_approval().await.unwrap().is_some());
}

async fn a_steer_withdraws_a_request_and_its_answer_does_not_pass_for_the_next() {
    let rig = guarded(Rig::timed(|turn| (0, run(["first", "second", "third"][turn.replies()]))));
    let (process, root) = rig.begin().await;
    let first = root.next_approval().await.unwrap().unwrap();
    root.steer("otherwise").await.unwrap();
    pass(1).await;
    assert!(matches!(process.answer_approval(&first, Consent::Once).await, Err(Error::Forbidden(_))));
    assert_eq!(root.approvals().await.unwrap()[0].permission.detail, "second");
    root.kill().await.unwrap();
    ended(&root).await;
    assert_eq!(
        (statuses(&root).await, rig.ledger(), root.approvals().await),
        (vec![ToolStatus::NotStarted; 2], vec![], Ok(vec![]))
    );
}

async fn a_check_waits_for_approval_too_and_a_denied_one_ends_the_session() {
    let rig = guarded(Rig::timed(|_| (0, Reply::text("done"))));
    let process = rig.start().await;
    for (consent, failure) in [(Consent::Deny, Some(FailureKind::CheckFailed)), (Consent::Once, None)] {
        let root = process.spawn("main", "task").check("tests").await.unwrap();
        process.answer_approval(&root.next_approval().await.unwrap().unwrap(), consent).await.unwrap();
        assert_eq!(kind(&ended(&root).await), failure);
    }
    assert_eq!((rig.ledger(), rig.model.turns().len()), (vec!["tests".into()], 2));
}

on_both_runtimes!(
    once_is_for_one_call_and_always_for_the_same_request_anywhere_until_it_is_revoked,
    a_steer_withdraws_a_request_and_its_answer_does_not_pass_for_the_next,
    a_check_waits_for_approval_too_and_a_denied_one_ends_the_session,
);
