//! Tool policy: which tools a session has.

use broodline::store::Memory;
use broodline::{Agent, Error, Reply, Supervisor, ToolRule, ToolStatus};
use serde_json::json;

use crate::support::assert_contains;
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
    assert_eq!(
        (rig.last_turn("leaf").tools, rig.ledger()),
        (vec!["look".into(), "ask".into(), "wait".into()], vec![])
    );
}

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

async fn a_session_that_goes_on_for_a_guest_loses_the_owners_tools_and_so_do_its_children() {
    let rig = Rig::timed(|turn| match turn.last() {
        "theirs" => (0, spawn_and_join(["child"])),
        _ => (0, Reply::text("done")),
    });
    let cron = rig.probe("cron", false);
    let rig = rig.shaped(move |agent| {
        agent
            .tool(cron.clone())
            .allow(["cron", "change", "sessions_spawn", "sessions_yield"])
            .rule(ToolRule::new("chat").for_channel("Chat").deny(["change"]))
    });
    let process = rig.start().await;
    answer(&process.spawn("main", "mine").session("s").await.unwrap()).await;
    assert_eq!(rig.last_turn("mine").tools, ["change", "cron", "sessions_spawn", "sessions_yield"]);
    answer(&process.spawn("main", "theirs").session("s").channel("chat").guest().await.unwrap()).await;
    assert_eq!(
        [rig.last_turn("mine").tools, rig.last_turn("child").tools],
        [["sessions_spawn", "sessions_yield"]; 2]
    );
}

async fn a_child_on_another_model_is_held_to_the_rules_of_its_parents() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn_with("child", json!({"model": "big/one"})).and_join()),
        _ => (0, Reply::text("done")),
    });
    let agent = Agent::new(rig.model.clone().named("small/one")).tool(rig.probe("change", false));
    let agent = agent.rule(ToolRule::new("small").for_provider("small").deny(["change"]));
    let big = Agent::new(rig.model.clone().named("big/one"));
    let rig = rig.tuned(move |builder| builder.agent("main", agent.clone()).agent("big", big.clone()));
    let (process, root) = rig.begin().await;
    answer(&root).await;
    answer(&process.spawn("main", "other").model("big/one").await.unwrap()).await;
    assert_eq!(
        ["root", "child", "other"].map(|task| rig.last_turn(task).tools.contains(&"change".into())),
        [false, false, true]
    );
}

#[cfg(feature = "tools")]
async fn a_spawn_is_refused_that_would_leave_a_sandbox_or_lacks_one_that_it_requires() {
    use broodline::sandbox::{Sandbox, Ssh};
    use broodline::tools::{Exec, Workspace};

    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => {
            let children = [("open", "inherit"), ("open", "require"), ("boxed", "require")];
            (
                0,
                children.iter().fold(Reply::default(), |reply, (agent, sandbox)| {
                    reply.and_spawn("child", json!({"agentId": agent, "sandbox": sandbox}))
                }),
            )
        }
        _ => (0, Reply::text("done")),
    });
    let with = |sandbox| Agent::new(rig.model.clone()).tool(Exec::new(Workspace::new(".").sandbox(sandbox)));
    let (open, boxed) = (with(Sandbox::none()), with(Sandbox::ssh(Ssh::new("unused.invalid", "."))));
    let process = rig
        .tuned(move |builder| builder.agent("open", open.clone()).agent("boxed", boxed.clone()))
        .start()
        .await;
    for (parent, expected) in [
        ("open", ["accepted", "a sandbox is required", "accepted"]),
        ("boxed", ["works in the sandbox ssh", "forbidden", "accepted"]),
    ] {
        let root = process.spawn(parent, "root").await.unwrap();
        answer(&root).await;
        outputs(&root).await.iter().zip(expected).for_each(|(output, part)| assert_contains(output, &[part]));
    }
}

#[tokio::test]
async fn an_entry_that_matches_no_tool_is_an_error_unless_it_is_a_standard_name() {
    let start = async |entry| {
        Supervisor::builder(Memory::new()).agent("main", Agent::default().deny([entry])).start().await.err()
    };
    for entry in ["browser", "Group:FS", "bash", "web_*"] {
        assert_eq!(start(entry).await, None);
    }
    for entry in ["wirte", "group:nothing", "x*y", ""] {
        assert!(
            matches!(start(entry).await, Some(Error::Invalid(fault)) if fault.contains("matches no tool")),
            "{entry}"
        );
    }
}

async fn a_later_task_cannot_count_on_fewer_tools_or_a_sandbox_than_its_session_has() {
    let rig = Rig::timed(|_| (0, Reply::text("done")));
    let agent = Agent::new(rig.model.clone()).tool(rig.probe("look", true)).tool(rig.probe("act", false));
    let supervisor = Supervisor::builder(Memory::new()).agent("main", agent).start().await.unwrap();
    let task = |name| supervisor.spawn("main", "task").session(name);
    task("wide").await.unwrap().wait().await.unwrap();
    for narrower in [task("wide").tools(["look"]), task("wide").require_sandbox()] {
        assert_contains(narrower.await.unwrap_err(), &["its tools and sandbox cannot be changed"]);
    }
    for _ in 0..2 {
        task("narrow").tools(["look"]).await.unwrap().wait().await.unwrap();
    }
    let preview = task("other").tools(["look"]).preview(&[]).await.unwrap();
    assert_eq!(preview.tools.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["look"]);
}

on_both_runtimes!(
    no_setting_lifts_the_two_deny_lists,
    a_child_never_has_a_tool_that_an_ancestor_lacks,
    a_recorded_call_is_checked_against_the_policy_of_the_moment_that_it_runs,
    a_session_that_goes_on_for_a_guest_loses_the_owners_tools_and_so_do_its_children,
    a_child_on_another_model_is_held_to_the_rules_of_its_parents,
    a_later_task_cannot_count_on_fewer_tools_or_a_sandbox_than_its_session_has,
);
#[cfg(feature = "tools")]
on_both_runtimes!(a_spawn_is_refused_that_would_leave_a_sandbox_or_lacks_one_that_it_requires);
