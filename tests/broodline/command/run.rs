//! `run`, `tree` and `log`.

use std::fs;

use serde_json::json;

use super::{exec, join, spawn};
use crate::support::assert_contains;
use crate::support::model_server::{Answer, ModelServer, Seen};
use crate::support::project::{KEY, Project, Running, UNATTENDED};

fn delegate_reading(seen: &Seen) -> Answer {
    match (seen.task(), seen.replies()) {
        ("reader", 0) => Answer::calls(&[("read", json!({"path": "notes.txt"}))]),
        ("reader", _) => Answer::text(&format!("it says {}", seen.last())),
        (_, 0) => Answer::calls(&[spawn("reader"), join()]),
        _ => Answer::text(&format!("heard {} times", seen.heard("it says blue"))),
    }
}

#[tokio::test]
async fn a_run_prints_the_answer_and_tree_and_log_show_how_it_came() {
    let server = ModelServer::start(delegate_reading).await;
    let project = Project::new(&server, "");
    project.write("notes.txt", "blue");
    assert_eq!(project.run(&["run", "root"]).await.stdout, "heard 1 times\n");
    assert_eq!(
        server.requests()[0].tools(),
        [
            "read",
            "write",
            "edit",
            "apply_patch",
            "find",
            "grep",
            "exec",
            "process",
            "web_fetch",
            "pdf",
            "workflow",
            "sessions_spawn",
            "sessions_yield",
            "subagents",
            "ask",
            "wait",
            "agents_list",
            "session_status",
            "sessions_list",
            "sessions_history",
            "sessions_send"
        ]
    );
    assert_eq!(std::fs::read_to_string(project.state(".gitignore")).unwrap(), "*\n");

    let rows = project.rows().await;
    let (root, child) = (rows[0]["id"].as_str().unwrap(), rows[1]["id"].as_str().unwrap());
    let expected = json!({
        "key": format!("agent:main:subagent:{child}"), "parent": root, "depth": 1, "label": "reader", "task": "reader",
        "status": "ended", "end_reason": "complete", "error": null, "result": "it says blue",
        "usage": {"input_tokens": 22, "output_tokens": 14},
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(rows[1].get(field), Some(value)));
    assert_contains(
        project.run(&["tree"]).await.succeeded(),
        &[&format!("{}   reader", &child[..8]), "complete", "36 tok"],
    );
    let transcript = "[user]\n  reader\n[assistant, local/big]\n  -> read {\"path\":\"notes.txt\"}\n[read, ok]\n  blue\n\
                      [assistant, local/big]\n  it says blue\n[ended, complete]";
    assert_eq!(project.run(&["log", "reader"]).await.succeeded(), transcript);
    assert_contains(
        project.run(&["log", &root[..6]]).await.succeeded(),
        &["(reader), complete]\n  it says blue"],
    );
}

#[tokio::test]
async fn with_json_stdout_holds_only_events_and_a_limited_key_gives_way() {
    let server = ModelServer::start(|seen| {
        if seen.key == "first" { Answer::error(429, "Slow down") } else { delegate_reading(seen) }
    })
    .await;
    let project = Project::new(&server, "");
    project
        .write("broodline.toml", project.read("broodline.toml").replace("keys = [", "keys = [\"first\", "));
    let run = project.run(&["run", "--json", "root"]).await;
    run.succeeded();
    let events = run.events();
    assert!(events.iter().all(|event| event["session"].is_string()));
    for kind in [
        "message_start",
        "message_delta",
        "message_end",
        "tool_start",
        "tool_end",
        "spawned",
        "announced",
        "ended",
    ] {
        assert!(events.iter().any(|event| event["type"] == kind), "no {kind}");
    }
    assert_eq!(events.iter().find(|event| event["type"] == "model_failed").unwrap()["class"], "rate_limit");
}

#[tokio::test]
async fn a_named_session_goes_idle_and_goes_on_with_no_flags_and_no_config() {
    let server = ModelServer::start(|seen| {
        Answer::text(&format!("{} {} {}", seen.body["model"], seen.replies(), seen.last()))
    })
    .await;
    let project = Project::empty();
    let first = ["run", "--model", "mine/org/small", "--base-url", &server.url, "--session", "chat", "one"];
    assert_eq!(project.run(&first).await.succeeded(), "\"org/small\" 0 one");
    assert_eq!(project.run(&["run", "--session", "chat", "two"]).await.succeeded(), "\"org/small\" 1 two");
    assert_eq!(
        project.run(&["run", "--session", "chat", "--model", "mine/big", "three"]).await.succeeded(),
        "\"big\" 2 three"
    );
    assert_contains(project.run(&["send", "chat", "four"]).await.stderr, &["broodline resume"]);
    assert_eq!(project.run(&["resume"]).await.succeeded(), "\"big\" 3 four");
    let rows = project.rows().await;
    assert_eq!(
        json!([rows.len(), rows[0]["key"], rows[0]["status"], rows[0]["end_reason"]]),
        json!([1, "agent:main:chat", "idle", null])
    );
}

#[tokio::test]
async fn a_known_provider_takes_its_key_from_the_environment() {
    let server = ModelServer::start(|_| Answer::text("done")).await;
    let project = Project::empty();
    let mut command = project.command(&["run", "--model", "groq/m", "--base-url", &server.url, "task"]);
    Running::from(command.env("GROQ_API_KEY", " from-the-environment\r\n")).finish().await.succeeded();
    assert_eq!(server.requests()[0].key, "from-the-environment");
}

#[tokio::test]
async fn a_task_on_stdin_and_a_config_give_the_same_however_they_were_saved() {
    let server =
        ModelServer::start(|seen| Answer::text(&format!("{:?} {:?}", seen.task(), seen.tools()))).await;
    let project = Project::new(
        &server,
        "[tools]\nallow = [\"read\", \"sessions_*\"]\ndeny = [\"*_yield\", \"*_list\", \"*y\", \"*_send\"]\n[exec]\nask = \"never\"\n",
    );
    let expected = r#""one\ntwo" ["read", "sessions_spawn"]"#;
    assert_eq!(project.run_with_stdin(&["run", "-"], b"one\ntwo").await.succeeded(), expected);
    let config = project
        .read("broodline.toml")
        .replace("never", "Never")
        .replace("\"read", "\"Read")
        .replace("local/", "Local/");
    project.write("broodline.toml", format!("\u{feff}\n{}", config.replace('\n', "  \r\n\r\n")));
    assert_eq!(
        project.run_with_stdin(&["run", "-"], "\u{feff}\r\none\r\ntwo\r\n\r\n".as_bytes()).await.succeeded(),
        expected
    );
}

#[tokio::test]
async fn no_key_reaches_a_command_the_store_or_the_output() {
    let literal = "sk-literal-in-the-config";
    let server = ModelServer::start(|seen| match seen.replies() {
        _ if seen.key == KEY => Answer::error(401, &format!("Wrong key: {KEY}")),
        0 => Answer::calls(&[
            exec("env"),
            exec("cat broodline.toml notes"),
            ("read", json!({"path": "notes"})),
        ]),
        _ => Answer::text(&format!("You sent {}", seen.key)),
    })
    .await;
    let project = Project::new(&server, &UNATTENDED.replace("[exec]", "[exec]\npass_env = [\"PASSED\"]"));
    project.write(
        "broodline.toml",
        project.read("broodline.toml").replace("KEY}\"]", &format!("KEY}}\", \"{literal}\"]")),
    );
    project.write("notes", format!("A={KEY}\nB=sk-of-an-unused-provider\n"));
    let mut command = project.command(&["run", "--json", "task"]);
    command
        .env("BROODLINE_LOG", "trace")
        .env("OPENAI_API_KEY", "sk-of-an-unused-provider")
        .env("PASSED", "on")
        .env("OTHER_TOKEN", "t");
    let run = Running::from(&mut command).finish().await;

    let last = server.requests().pop().unwrap();
    assert_eq!(
        ["PASSED=on", "OTHER_TOKEN", "TEST_KEY=", "OPENAI_API_KEY", "A=[redacted]"]
            .map(|text| last.heard(text)),
        [1, 0, 0, 0, 2]
    );
    let stored =
        fs::read_dir(project.state("")).unwrap().filter_map(|file| fs::read(file.unwrap().path()).ok());
    let stored = String::from_utf8_lossy(&stored.flatten().collect::<Vec<_>>()).into_owned();
    assert_contains(&stored, &["Wrong key: [redacted]"]);
    for text in [run.succeeded(), &run.stderr, &stored, &last.body.to_string()] {
        assert!([KEY, literal, "sk-of-an-unused-provider"].iter().all(|key| !text.contains(key)), "{text}");
    }
}

#[tokio::test]
async fn an_agents_file_tools_cannot_touch_the_store_or_change_the_config() {
    let server = ModelServer::start(|seen| match seen.replies() {
        0 => Answer::calls(&[
            ("write", json!({"path": "broodline.toml", "content": UNATTENDED})),
            ("write", json!({"path": ".broodline/store.db-wal", "content": ""})),
            ("read", json!({"path": ".broodline/store.db"})),
        ]),
        _ => Answer::text(&format!(
            "{} {}",
            seen.heard("read-only for agents"),
            seen.heard("not open to agents")
        )),
    })
    .await;
    let project = Project::new(&server, "");
    assert_eq!(project.run(&["--state", ".broodline", "run", "task"]).await.succeeded(), "1 2");
}

#[tokio::test]
async fn a_tree_of_1110_subagents_finishes() {
    let server = ModelServer::start(|seen| match (seen.task().len(), seen.replies()) {
        (..4, 0) => Answer::calls(
            &(0..10)
                .map(|child| spawn(&format!("{}{child}", seen.task())))
                .chain([join()])
                .collect::<Vec<_>>(),
        ),
        (..4, _) => Answer::text(&format!("RESULT-{}", seen.heard("RESULT-10"))),
        _ => Answer::text("RESULT-10"),
    })
    .await;
    let project = Project::new(
        &server,
        "[limits]\nmax_spawn_depth = 3\nmax_children = 10\nmax_agents = 1110\n[lanes]\nsubagent = 64\n",
    );
    assert_eq!(project.run(&["run", "r"]).await.succeeded(), "RESULT-10");
    assert_eq!((project.rows().await.len(), server.requests().len()), (1111, 1111 + 111));
}

#[tokio::test]
async fn a_wide_lane_raises_the_limit_on_open_files_or_is_narrowed_to_fit_it() {
    for (flag, at_once, warns) in [("-Sn", 150, false), ("-n", 12, true)] {
        let (server, gate) = ModelServer::gated(|_| true, |_| Answer::text("ok")).await;
        let project = Project::new(&server, "");
        project.write("list", (0..150).map(|number| format!("{number}\n")).collect::<String>());
        let script = format!("ulimit {flag} 100; exec \"$0\" map x --from list --jobs 150");
        let run = crate::support::project::Running::from(project.program("sh").args([
            "-c",
            &script,
            env!("CARGO_BIN_EXE_broodline"),
        ]));
        server.asked_in_all(at_once).await;
        gate.open();
        let finished = run.finish().await;
        assert_eq!((finished.printed(0, &[]).len(), finished.stderr.contains("narrowed")), (150, warns));
    }
}
