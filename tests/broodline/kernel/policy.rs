//! Which tools a session has.

use broodline::{Agent, Reply, ToolStatus};
use serde_json::json;

use crate::support::rig::*;

const NO_SUBAGENT_HAS: [&str; 8] = [
    "gateway",
    "agents_list",
    "whatsapp_login",
    "session_status",
    "cron",
    "memory_search",
    "memory_get",
    "sessions_send",
];
const NO_LEAF_HAS: [&str; 5] =
    ["sessions_spawn", "sessions_yield", "subagents", "sessions_list", "sessions_history"];

#[tokio::test(start_paused = true)]
async fn no_setting_lifts_the_two_deny_lists() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn_and_join(["middle"])),
        ("middle", 0) => (0, spawn_and_join(["leaf"])),
        ("leaf", 0) => {
            let denied = NO_SUBAGENT_HAS.iter().chain(&NO_LEAF_HAS);
            (0, denied.fold(Reply::default(), |reply, tool| reply.and_call(*tool, probe(tool, 0))))
        }
        _ => (0, Reply::text("done")),
    });
    let own = NO_SUBAGENT_HAS.iter().filter(|name| !name.starts_with("session") && **name != "agents_list");
    let agent = own.fold(Agent::new(rig.model.clone()), |agent, name| agent.tool(rig.probe(name, false)));
    let agent = agent.allow(NO_SUBAGENT_HAS.into_iter().chain(NO_LEAF_HAS));
    let rig = rig.tuned(move |builder| builder.agent("main", agent.clone()));
    let (process, root) = rig.begin().await;
    answer(&root).await;

    assert_eq!(rig.last_turn("root").tools.len(), NO_SUBAGENT_HAS.len() + NO_LEAF_HAS.len());
    assert_eq!(rig.last_turn("middle").tools, NO_LEAF_HAS);
    assert_eq!(rig.last_turn("leaf").tools, [""; 0]);
    assert_eq!(
        (statuses(&process.session("leaf").await).await, rig.ledger()),
        (vec![ToolStatus::Error; 13], vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn a_child_never_has_a_tool_that_an_ancestor_lacks() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, Reply::call("sessions_spawn", json!({"task": "middle", "agentId": "full"}))),
        ("middle", 0) => (0, spawn(["leaf"])),
        ("leaf", 0) => {
            (0, Reply::call("change", probe("forbidden", 0)).and_call("extra", probe("forbidden", 0)))
        }
        _ => (0, Reply::text("done")),
    });
    let (narrow, full) = (rig.agent().deny(["CH*"]), rig.agent().tool(rig.probe("extra", true)));
    let rig = rig.tuned(move |builder| builder.agent("main", narrow.clone()).agent("full", full.clone()));
    answer(&rig.begin().await.1).await;
    let mut inherited = rig.last_turn("root").tools;
    inherited.retain(|tool| !NO_SUBAGENT_HAS.contains(&tool.as_str()));
    assert_eq!(rig.last_turn("middle").tools, inherited);
    assert_eq!((rig.last_turn("leaf").tools, rig.ledger()), (vec!["look".into(), "ask".into()], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_recorded_call_is_checked_against_the_policy_of_the_moment_that_it_runs() {
    let rig = Rig::timed(|turn| match turn.replies() {
        0 => (0, Reply::call("look", probe("first", 10)).and_call("change", probe("second", 0))),
        _ => (0, Reply::text("done")),
    });
    let (process, _) = rig.begin().await;
    pass(1).await;
    process.crash().await;
    let stricter = rig.agent().allow(["look", "change"]).deny(["change"]);
    let rig = rig.tuned(move |builder| builder.agent("main", stricter.clone()));
    let root = rig.start().await.session("root").await;
    answer(&root).await;
    assert!(rig.last_turn("root").last().starts_with("The tool `change` is not available"));
    assert!(!rig.ledger().contains(&"start second".into()));
}
