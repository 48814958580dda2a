//! Secrets stay private after an import, and whatever is not imported is reported.

use serde_json::{Value, json};

use super::state::{
    DONE, NOWHERE, SESSIONS, calls, config, entries, files, import, in_databases, in_files, lines, result,
    says, user,
};
use crate::support::assert_contains;
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::{Project, Running};

#[tokio::test]
async fn a_secret_in_any_usual_place_reaches_neither_the_store_nor_the_config() {
    let mut config = config(NOWHERE);
    config["models"]["providers"]["corp"] = json!({"baseUrl": format!("{NOWHERE}?key=query-0123456789"), "apiKey": "${CORP_KEY}",
        "headers": {"X-Tenant": "${GH_PAT}", "Authorization": "Bearer literal-0123456789 ${MORE}"}});
    config["mcp"] = json!({"args": ["--token", "flag-0123456789"], "env": {"DB_PASS": "nested-0123456789"}});
    config["gateway"] = json!({"auth": {"password": "openclaw"}});
    let project = in_files(&config);
    project.write("claw/.env", "GH_PAT=pat-0123456789\nOPENAI_API_KEYS=one-0123456789,two-0123456789\nDB=pg://me:url-0123456789@db/x\n");
    project.write("claw/credentials/oauth.json", r#"{"x": {"access": "login-0123456789"}}"#);
    let leak = ["query", "flag", "outer", "pat", "one", "two", "url", "login", "nested"]
        .map(|name| format!("{name}-0123456789"));
    project.write(&format!("{SESSIONS}/leak.jsonl"), lines(&entries([user(&leak.join(" "))])));

    let done =
        Running::from(project.command(&["import", "openclaw", "claw"]).env("CORP_KEY", "outer-0123456789"))
            .finish()
            .await;
    assert_contains(done.succeeded(), &["the variable DB", "2 session(s)"]);
    let written = project.read("broodline.toml");
    assert_contains(&written, &["from-openclaw/workspace", "OPENAI_API_KEYS-2"]);
    let stored = project.run(&["export", "leak"]).await.succeeded().to_owned() + &written;
    assert!(!stored.contains("0123456789"), "{stored}");
}

#[tokio::test]
async fn an_agent_keeps_to_its_own_workspace_and_a_session_to_its_own_tools() {
    let server = ModelServer::start(|_| Answer::text("Aye.")).await;
    let project = in_files(&config(&server.url));
    project.write("claw/workspace/MEMORY.md", "The owner's secret.");
    std::fs::rename(project.path("claw/workspace-scout"), project.path("claw/workspace/scout")).unwrap();
    let name = format!("{SESSIONS}/sessions.json");
    let mut index: Value = serde_json::from_str(&project.read(&name)).unwrap();
    index[DONE]["inheritedToolAllow"] = json!(["read", "write"]);
    index[DONE]["inheritedToolDeny"] = json!(["write"]);
    index["agent:main:main"]["execSecurity"] = json!("deny");
    project.write(&name, index.to_string());
    import(&project).await.succeeded();

    project.run(&["run", "--agent", "scout", "Look."]).await.succeeded();
    project.run(&["run", "--session", "main", "When?"]).await.succeeded();
    project.run(&["retry", "boat", "Again."]).await.succeeded();
    let asked = server.requests();
    let prompt = asked[0].messages()[0].to_string();
    assert!(prompt.contains("Keep a lookout.") && !prompt.contains("owner's secret"), "{prompt}");
    assert!(asked[1].tools().contains(&"read") && !asked[1].tools().contains(&"exec"));
    assert_eq!(asked[2].tools(), ["read"]);
}

#[tokio::test]
async fn a_subagent_that_no_index_names_is_no_root() {
    let (project, [_state, agent]) = in_databases(&config(NOWHERE));
    agent
        .execute_batch(&format!(
            "DELETE FROM session_nodes WHERE current_session_id = 's1';
         CREATE TABLE session_windows (session_id, session_key, spawned_by);
         INSERT INTO session_windows VALUES ('s1', '{DONE}', 'agent:main:main');"
        ))
        .unwrap();
    assert_contains(import(&project).await.succeeded(), &["1 session(s), with 2 subagent(s)"]);
    assert_contains(project.run(&["log", "boat"]).await.succeeded(), &["The Heron."]);
}

#[tokio::test]
async fn keys_are_found_in_a_folder_that_was_moved_and_are_not_copied_with_a_workspace() {
    let mut config = config(NOWHERE);
    config["agents"]["list"][0]["agentDir"] = json!("workspace/private");
    let project = in_files(&config);
    std::fs::rename(project.path("claw/agents/main/agent"), project.path("claw/workspace/private")).unwrap();
    assert_contains(import(&project).await.succeeded(), &["the key /", "/keys/home-work"]);
    assert_eq!(files(&project.path("from-openclaw/workspace")).len(), 1);
}

#[tokio::test]
async fn no_transcript_is_passed_over_without_a_word() {
    let project = in_files(&config(NOWHERE));
    let mirror = |text: &str| json!({"role": "assistant", "model": "delivery-mirror", "content": text});
    let sent = [
        user("Tell them."),
        calls(&["a"]),
        mirror("Ahoy."),
        result("a", "It was sent."),
        says("Done."),
        mirror("Done."),
    ];
    for name in ["old.jsonl.reset.1", "old.jsonl.reset.2", "plain.ndjson", "s0.jsonl.bak-1"] {
        project.write(&format!("{SESSIONS}/{name}"), lines(&entries(sent.clone())));
    }
    project.write(&format!("{SESSIONS}/s0.jsonl"), r#"{"type": "sess"#);
    let whole = project.read(&format!("{SESSIONS}/s1.jsonl"));
    project.write(&format!("{SESSIONS}/s1.jsonl"), "no\nJSON\n");
    assert_contains(
        import(&project).await.succeeded(),
        &["4 session(s), with 1 subagent(s)", "s0.jsonl.bak-1"],
    );
    let log = project.run(&["log", "plain"]).await;
    assert_contains(log.succeeded(), &["It was sent.", "Ahoy."]);
    assert_eq!(log.stdout.matches("Done.").count(), 1, "{log:?}");

    project.write(&format!("{SESSIONS}/s1.jsonl"), whole);
    assert_contains(import(&project).await.succeeded(), &[&format!("{DONE}: its root is here already")]);
}

#[tokio::test]
async fn a_workspace_that_is_an_agents_own_folder_comes_without_its_keys() {
    let mut config = config(NOWHERE);
    config["agents"]["defaults"]["workspace"] = json!("agents/main/agent");
    let project = in_files(&config);
    project.write("claw/agents/main/agent/SOUL.md", "Be brief.");
    assert_contains(import(&project).await.succeeded(), &["auth-profiles.json: it may hold keys"]);
    let copied = std::fs::read_dir(project.path("from-openclaw/agents/main/agent")).unwrap();
    assert_eq!(copied.map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>(), ["SOUL.md"]);
}

#[tokio::test]
async fn a_workspace_that_is_passed_over_for_the_folders_own_is_listed() {
    let mut config = config(NOWHERE);
    config["agents"]["defaults"]["workspace"] = json!("~/.openclaw/workspace");
    let project = in_files(&config);
    project.write(".openclaw/workspace/MEMORY.md", "");
    assert_contains(
        import(&project).await.succeeded(),
        &[".openclaw/workspace: the directory to import has its own"],
    );
}

#[tokio::test]
async fn a_key_may_be_a_variable_without_braces_and_a_path_or_a_placeholder_is_no_secret() {
    let mut config = config(NOWHERE);
    config["models"]["providers"]["corp"] = json!({"baseUrl": NOWHERE, "apiKey": "$CORP"});
    let project = in_files(&config);
    project.write(
        "claw/.env",
        "CORP=corp-0123456789\nDB=pg://postgres:postgres@db/x\nSSH_KEY_PATH=/keys/of/mine\n",
    );
    project
        .write(&format!("{SESSIONS}/plain.jsonl"), lines(&[user("postgres /keys/of/mine corp-0123456789")]));
    assert_contains(import(&project).await.succeeded(), &["`Tides` held a secret"]);
    assert_eq!(std::fs::read_to_string(project.state("keys/corp")).unwrap(), "corp-0123456789\n");
    assert_contains(project.run(&["log", "plain"]).await.succeeded(), &["postgres /keys/of/mine [redacted]"]);
}

#[tokio::test]
async fn a_session_with_its_own_limits_on_commands_runs_none() {
    let server = ModelServer::start(|_| Answer::text("Aye.")).await;
    let project = in_files(&config(&server.url));
    let index = json!({
        "agent:main:free": {"execAsk": "off"},
        "agent:main:asks": {"execAsk": "always"},
        "agent:main:listed": {"execSecurity": "allowlist"},
        "agent:main:denied": {"execMode": "deny"},
        "agent:main:away": {"execHost": "node"},
    });
    project.write(&format!("{SESSIONS}/sessions.json"), index.to_string());
    assert_contains(import(&project).await.succeeded(), &["agent:main:asks had its own limits on commands"]);
    for name in ["free", "asks", "listed", "denied", "away"] {
        project.run(&["run", "--session", name, "Next."]).await.succeeded();
        assert_eq!(server.requests().last().unwrap().tools().contains(&"exec"), name == "free", "{name}");
    }
}

#[tokio::test]
async fn beside_a_config_of_the_users_own_a_session_goes_on_with_its_model() {
    let server = ModelServer::start(|_| Answer::text("Aye.")).await;
    let project = in_files(&config(NOWHERE));
    project.write("broodline.toml", Project::new(&server, "").read("broodline.toml"));
    assert_contains(import(&project).await.succeeded(), &["need [agents.scout] in your config"]);
    assert_eq!(project.run(&["run", "--session", "main", "Next."]).await.succeeded(), "Aye.");
}
