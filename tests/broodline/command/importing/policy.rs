//! An imported agent never gains a tool that it lacked in OpenClaw.

use serde_json::{Value, json};

use super::state::{NOWHERE, import};
use crate::support::assert_contains;
use crate::support::project::Project;

const WATCHED: [&str; 8] =
    ["apply_patch", "exec", "grep", "pdf", "read", "sessions_spawn", "web_fetch", "write"];

fn with(tools: Value, agents: Value) -> Project {
    let (project, defaults) =
        (Project::empty(), json!({"model": "home/big", "subagents": {"maxSpawnDepth": 2}}));
    let config = json!({"models": {"providers": {"home": {"baseUrl": NOWHERE}}}, "tools": tools,
        "agents": {"defaults": defaults, "list": agents}});
    project.write("claw/openclaw.json", config.to_string());
    project
}

async fn kept(project: &Project, depth: &str) -> String {
    let listed = project.run(&["tools", "--json", "--depth", depth]).await;
    let tools: Vec<Value> = serde_json::from_str(listed.succeeded()).unwrap();
    let has = |name: &&str| tools.iter().any(|tool| tool["name"] == *name && tool["removed_by"].is_null());
    WATCHED.into_iter().filter(has).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn the_policy_comes_over_as_it_was_or_narrower() {
    let main = |tools: Value| json!([{"id": "main", "tools": tools}]);
    let boxed = |access: &str| json!([{"id": "main", "sandbox": {"mode": "all", "workspaceAccess": access}}]);
    let none = json!([]);
    let cases = [
        (json!({}), none.clone(), "apply_patch exec grep pdf read sessions_spawn web_fetch write"),
        (
            json!({"Deny": ["READ", "Bash", "a_plugin", "apply-patch"]}),
            none.clone(),
            "pdf sessions_spawn web_fetch write",
        ),
        (json!({"deny": "group:openclaw, write"}), none.clone(), "exec grep read"),
        (json!({"deny": ["group:media", "group:fs"]}), none.clone(), "exec sessions_spawn web_fetch"),
        (json!({"allow": ["a_plugin"]}), none.clone(), ""),
        (json!({"allow": ["g*", "re?d", "exec"]}), none.clone(), "exec"),
        (
            json!({"profile": "minimal", "alsoAllow": ["exec", "pdf"]}),
            main(json!({"alsoAllow": ["pdf"]})),
            "pdf",
        ),
        (
            json!({"byProvider": {"home": {"allow": ["read", "pdf"]}, "HOME": {"allow": ["read", "exec"]}}}),
            none.clone(),
            "read",
        ),
        (json!({"byProvider": {"home/big": {"profile": "messaging"}}}), none.clone(), ""),
        (
            json!({"exec": {"mode": "deny"}, "web": {"fetch": {"enabled": false}}}),
            main(json!({"deny": ["group:fs"]})),
            "pdf sessions_spawn",
        ),
        (json!({}), json!([{"id": "only", "tools": {"allow": ["read"]}}]), "read"),
        (json!({}), boxed("rw"), "apply_patch exec grep read sessions_spawn write"),
        (json!({}), boxed("ro"), "grep read sessions_spawn"),
        (json!({}), boxed("none"), "sessions_spawn"),
        (json!({"sandbox": {"tools": {"allow": ["exec", "pdf"], "deny": ["pdf"]}}}), boxed("rw"), "exec"),
    ];
    let checks = cases.map(async |(tools, agents, expected)| {
        let (case, project) = (format!("{tools} {agents}"), with(tools, agents));
        import(&project).await.succeeded();
        assert_eq!(kept(&project, "0").await, expected, "{case}");
    });
    futures_util::future::join_all(checks).await;

    let project = with(json!({"subagents": {"tools": {"allow": ["read"]}}}), none);
    import(&project).await.succeeded();
    assert_eq!(kept(&project, "1").await, "read");
}

#[tokio::test]
async fn approvals_take_the_strictest_of_all_agents() {
    let project = with(json!({}), json!([{"id": "main"}, {"id": "other"}, {"id": "mute"}]));
    let list = |more: &str| json!([{"pattern": "/bin/ls"}, {"pattern": "/opt/*"}, {"pattern": more}]);
    let agents = json!({"main": {"allowlist": list("/bin/rm")}, "other": {"allowlist": list("/bin/cp")},
        "mute": {"security": "deny"}});
    project.write(
        "claw/exec-approvals.json",
        json!({"defaults": {"security": "allowlist"}, "agents": agents}).to_string(),
    );
    assert_contains(
        import(&project).await.succeeded(),
        &["the allowed command /bin/rm", "the allowed command /opt/*"],
    );
    let parts = [
        "[exec]\nask = \"on-miss\"\nallow = [\"/bin/ls\"]\n",
        "[agents.mute.tools]\ndeny = [\"exec\", \"process\"]\n",
    ];
    assert_contains(project.read("broodline.toml"), &parts);
}

#[tokio::test]
async fn a_policy_that_cannot_be_read_stops_the_import() {
    for (tools, cause) in [
        (json!({"deny": {"exec": true}}), "`tools.deny` must be a list of names"),
        (json!({"profile": "careful"}), "`tools.profile` must be one of minimal, messaging"),
        (json!({"exec": "deny"}), "`tools.exec` must be an object"),
    ] {
        let project = with(tools, json!([]));
        import(&project).await.failed(2, &["openclaw.json, line 1", cause]);
        assert!(!project.path("broodline.toml").exists());
    }
}
