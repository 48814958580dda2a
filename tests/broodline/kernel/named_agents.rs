//! Agents by name, and what a session can see of others.

use broodline::{Agent, Reply, Status, Visibility};
use serde_json::json;

use crate::support::assert_contains;
use crate::support::rig::*;

async fn a_child_gets_its_agents_model_prompt_and_deny_list_and_only_listed_agents_can_be_spawned() {
    let rig = Rig::timed(|turn| match (name(turn), turn.replies()) {
        ("root", 0) => {
            let reply = Reply::call("agents_list", "{}").and_spawn("refused", json!({"agentId": "admin"}));
            (
                0,
                reply
                    .and_spawn("review", json!({"agentId": "critic"}))
                    .and_spawn("plain", json!({}))
                    .and_join(),
            )
        }
        ("review", 0) => (10, Reply::call("change", probe("forbidden", 0))),
        _ => (0, Reply::text("done")),
    });
    let critic = Agent::new(rig.model.clone().named("own")).prompt("Find faults.").description("reviews");
    let critic = critic.tool(rig.probe("change", false)).deny(["change"]);
    let admin = Agent::new(rig.model.clone().named("small"));
    let rig = rig.shaped(|main| main.spawns(["main", "critic"]).subagent_model("small"));
    let rig = rig.tuned(move |builder| builder.agent("critic", critic.clone()).agent("admin", admin.clone()));
    let (process, _) = rig.begin().await;
    pass(1).await;
    process.crash().await;

    let process = rig.start().await;
    let root = process.session("root").await;
    answer(&root).await;
    let told = outputs(&root).await;
    assert!(told.iter().any(|listed| listed.contains("reviews") && !listed.contains("admin")));
    assert_contains(told.iter().find(|told| told.contains("forbidden")).unwrap(), &["critic, main"]);
    let review = rig.last_turn("review");
    assert!(review.system.starts_with("Find faults.") && review.last().contains("not available"));
    assert_eq!(
        [review.model, rig.last_turn("plain").model, rig.last_turn("root").model],
        ["own", "small", "scripted"]
    );
    assert!(rig.ledger().is_empty() && !review.tools.contains(&"change".into()));
}

async fn a_session_sees_only_its_own_tree_unless_its_agent_says_more() {
    for (visibility, count) in
        [(Visibility::Own, 1), (Visibility::Tree, 2), (Visibility::Agent, 3), (Visibility::All, 4)]
    {
        let rig = Rig::timed(|turn| match (name(turn), turn.replies()) {
            ("root", 0) => (1, spawn_and_join(["child"])),
            ("root", 1) => {
                let reply = Reply::call("sessions_list", "{}").and_call("session_status", "{}");
                let reply = reply.and_call("sessions_history", json!({"sessionKey": "child"}));
                let reply = reply.and_call("sessions_history", json!({"sessionKey": "stranger"}));
                (
                    0,
                    reply.and_call(
                        "sessions_send",
                        json!({"sessionKey": "stranger", "message": "hello there"}),
                    ),
                )
            }
            (name, _) => (0, Reply::text(format!("RESULT[{name}] {}", turn.heard("hello there")))),
        });
        let other = rig.agent();
        let rig = rig
            .shaped(move |main| main.visibility(visibility))
            .tuned(move |builder| builder.agent("other", other.clone()));
        let (process, root) = rig.begin().await;
        process.spawn("main", "cousin").await.unwrap();
        let stranger = process.spawn("other", "stranger").session("s").label("stranger").await.unwrap();
        answer(&root).await;

        let last = rig.last_turn("root");
        assert_eq!((last.heard(&format!(r#""count":{count}"#)), last.heard(r#""usage""#)), (1, 1));
        let sees_all = usize::from(visibility == Visibility::All);
        assert_eq!(last.heard("RESULT[child]"), 1 + usize::from(visibility != Visibility::Own));
        assert_eq!(last.heard("RESULT[stranger]"), sees_all);
        assert_eq!(answer(&stranger).await, format!("RESULT[stranger] {sees_all}"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_agents_own_lane_holds_up_no_other_and_the_wait_is_kept() {
    let rig = Rig::timed(|turn| match (name(turn), turn.replies()) {
        ("root", 0) => {
            let slow = || json!({"agentId": "heavy"});
            (
                0,
                spawn_with("first", slow())
                    .and_spawn("second", slow())
                    .and_spawn("light", json!({}))
                    .and_join(),
            )
        }
        _ => (10, Reply::text("done")),
    });
    let heavy = rig.agent().lane("gpu");
    let rig = rig.tuned(move |builder| builder.agent("heavy", heavy.clone()).lane("gpu", 1));
    let (process, root) = rig.begin().await;
    pass(1).await;
    assert_eq!(
        [process.status("second").await, process.status("light").await],
        [Status::Queued, Status::Running]
    );
    answer(&root).await;
    let waits = root
        .children()
        .await
        .unwrap()
        .into_iter()
        .map(|row| (row.time_queued().as_secs_f64().round() as u64, row.spec.lane().to_owned()));
    assert_eq!(waits.collect::<Vec<_>>(), [(0, "gpu".into()), (10, "gpu".into()), (0, "subagent".into())]);
}

on_both_runtimes!(
    a_child_gets_its_agents_model_prompt_and_deny_list_and_only_listed_agents_can_be_spawned,
    a_session_sees_only_its_own_tree_unless_its_agent_says_more,
);
