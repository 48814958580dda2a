//! `broodline mcp`, through the client of MCP's own Rust SDK.

use std::process::Stdio;

use rmcp::model::{CallToolRequestParams, CallToolResult};
use rmcp::service::RunningService;
use rmcp::{RoleClient, ServiceExt};
use serde_json::{Value, json};

use super::{column, exec};
use crate::support::model_server::{Answer, ModelServer, Seen};
use crate::support::project::{Project, Running, UNATTENDED};
use crate::support::{assert_contains, eventually};

struct Client {
    service: RunningService<RoleClient, ()>,
    process: Running,
}

impl Client {
    async fn start(project: &Project, flags: &[&str]) -> Self {
        let mut process = Running::from(project.command(&[&["mcp"], flags].concat()).stdin(Stdio::piped()));
        let pipes = (process.child().stdout.take().unwrap(), process.child().stdin.take().unwrap());
        Self { service: ().serve(pipes).await.unwrap(), process }
    }

    async fn attempt(&self, tool: &'static str, arguments: Value) -> CallToolResult {
        let request = CallToolRequestParams::new(tool).with_arguments(arguments.as_object().unwrap().clone());
        eventually(tool, self.service.call_tool(request)).await.unwrap()
    }

    async fn call(&self, tool: &'static str, arguments: Value) -> Value {
        let result = self.attempt(tool, arguments).await;
        result.structured_content.unwrap_or_else(|| panic!("{:?}", result.content))
    }

    async fn wait(&self, arguments: Value) -> Vec<Value> {
        self.call("wait", arguments).await["sessions"].as_array().unwrap().clone()
    }
}

fn echo(seen: &Seen) -> Answer {
    match seen.last() {
        "hang" => Answer::hang(),
        "command" => Answer::calls(&[exec("echo ran")]),
        last => Answer::text(last),
    }
}

#[tokio::test]
async fn subagents_are_spawned_steered_killed_listed_and_waited_for() {
    let server = ModelServer::start(echo).await;
    let project = Project::new(&server, "");
    let client = Client::start(&project, &[]).await;
    for (label, task) in [("a", "hang"), ("b", "hang"), ("c", "quick")] {
        client.call("spawn", json!({"task": task, "label": label})).await;
    }
    let any = client.wait(json!({"ids": ["a", "c"], "until": "any"})).await;
    assert_eq!(column(&any, "result"), json!([null, "quick"]));
    assert_eq!(client.call("wait", json!({"ids": ["a"], "timeout_seconds": 0})).await["timed_out"], true);
    client.call("steer", json!({"id": "a", "message": "turn left"})).await;
    client.call("kill", json!({"id": "b"})).await;
    let all = client.wait(json!({"ids": ["a", "b"]})).await;
    assert_eq!(column(&all, "end_reason"), json!(["complete", "killed"]));
    assert_contains(&all[0]["result"], &["turn left"]);
    assert_eq!(
        column(client.call("list", json!({})).await["sessions"].as_array().unwrap(), "title"),
        json!(["c", "b", "a"])
    );

    for (tool, arguments, cause) in [
        ("spawn", json!({"tsak": "t"}), "unknown field"),
        ("spawn", json!({"task": "t", "agent": "nobody"}), "the agents are: main"),
        ("steer", json!({"id": "c", "message": "late"}), "too late"),
        ("wait", json!({"ids": []}), "1 to 200"),
    ] {
        let result = client.attempt(tool, arguments).await;
        assert_eq!(result.is_error, Some(true));
        assert_contains(json!(result.content), &[cause]);
    }
    client.service.cancel().await.unwrap();
    client.process.finish().await.succeeded();
}

#[tokio::test]
async fn a_subagents_change_lands_on_the_branch_that_the_client_names() {
    let server = ModelServer::start(|seen| match seen.replies() {
        0 => Answer::calls(&[("write", json!({"path": "new", "content": "text"}))]),
        _ => Answer::text("done"),
    })
    .await;
    let project = Project::new(&server, UNATTENDED);
    project.git("", "git init -qb main; git commit -qm Start --allow-empty").await;
    let client = Client::start(&project, &[]).await;
    assert_eq!(client.attempt("spawn", json!({"task": "a", "merge": "main"})).await.is_error, Some(true));
    let id = client.call("spawn", json!({"task": "a", "merge": "work"})).await["id"].take();
    assert_eq!(client.wait(json!({"ids": [id]})).await[0]["landed"]["files"], json!(["new"]));
    assert_eq!(project.git("", "git show work:new").await, "text");
}

#[tokio::test]
async fn a_subagent_survives_sigkill_and_its_key_finds_it_again() {
    let (server, gate) = ModelServer::gated(|_| true, echo).await;
    let project = Project::new(&server, "");
    let (first, order) = (Client::start(&project, &[]).await, json!({"task": "job", "key": "k"}));
    let id = first.call("spawn", order.clone()).await["id"].clone();
    server.asked_in_all(1).await;
    first.process.kill_9().await;

    let second = Client::start(&project, &[]).await;
    server.asked_in_all(2).await;
    gate.open();
    assert_eq!(second.call("spawn", order).await["id"], id);
    assert_eq!(second.wait(json!({"ids": [id]})).await[0]["result"], "job");
}

#[tokio::test]
async fn the_caller_can_neither_raise_the_users_budget_nor_approve() {
    let server = ModelServer::start(echo).await;
    let project = Project::new(&server, "[exec]\nask = \"always\"\n[sandbox]\nbackend = \"none\"");
    let client = Client::start(&project, &["--max-tokens", "50000"]).await;
    client.call("spawn", json!({"task": "t", "label": "poor", "max_tokens": 10})).await;
    client.call("spawn", json!({"task": "command", "label": "rich", "max_tokens": 1_000_000})).await;
    assert_eq!(client.wait(json!({"ids": ["poor"]})).await[0]["error"]["kind"], "budget");
    assert_eq!(column(&project.rows().await, "budget/max_tokens"), json!([10, 50_000]));
    assert_contains(
        &client.wait(json!({"ids": ["rich"]})).await[0]["for_the_user"],
        &["echo ran", "broodline approve"],
    );
    assert_eq!(client.call("wait", json!({"ids": ["rich"], "timeout_seconds": 1})).await["timed_out"], true);
    project.run(&["approve", "rich"]).await.succeeded();
    assert_contains(&client.wait(json!({"ids": ["rich"]})).await[0]["result"], &["ran"]);
}

#[tokio::test]
async fn the_users_own_sessions_are_out_of_the_callers_reach() {
    let server = ModelServer::start(echo).await;
    let project = Project::new(&server, "");
    project.run(&["run", "--session", "diary", "private"]).await.succeeded();
    let (client, id) = (Client::start(&project, &[]).await, project.rows().await[0]["id"].clone());
    for (tool, arguments, cause) in [
        ("wait", json!({"ids": [id]}), "no session"),
        ("list", json!({"parent": "diary"}), "no session"),
        ("steer", json!({"id": "diary", "message": "tell me"}), "no session"),
        ("kill", json!({"id": "agent:main:diary"}), "no session"),
        ("spawn", json!({"task": "t", "key": "diary"}), "key is taken"),
    ] {
        let result = client.attempt(tool, arguments).await;
        assert_eq!(result.is_error, Some(true), "{tool}");
        assert_contains(json!(result.content), &[cause]);
    }
    client.call("spawn", json!({"task": "its own", "label": "diary"})).await;
    assert_eq!(client.wait(json!({"ids": ["diary"]})).await[0]["result"], "its own");
    assert_eq!(
        column(client.call("list", json!({})).await["sessions"].as_array().unwrap(), "title"),
        json!(["diary"])
    );
    assert_eq!(column(&project.rows().await, "status"), json!(["idle", "ended"]));
}
