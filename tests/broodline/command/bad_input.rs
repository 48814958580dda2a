//! Each mistake gets one message that names the cause and the next step.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::support::assert_contains;
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::{Project, Running};

#[tokio::test]
async fn a_bad_config_is_named_by_its_line_and_starts_nothing() {
    let cases: [(&[u8], &[&str]); 25] = [
        (b"modle = \"a/b\"", &["line 1", "`modle`", "did you mean `model`"]),
        (b"\r\n[limits]\r\nmax_childs = 3", &["line 3", "did you mean `max_children`"]),
        (b"[providers.x]\nkey = \"sk-do-not-show\"", &["line 2", "did you mean `keys`"]),
        (b"[providers.x]\nkeys = [sk-do-not-show]", &["line 2"]),
        (b"[providers.x]\napi = \"smoke\"", &["line 2", "`smoke`", "openai-chat"]),
        (b"[limits]\nstore = \"x\"", &["line 2", "belongs above the first [table]"]),
        (b"[gateway]\nport = 1", &["unknown key `port`. The keys here are"]),
        (b"[limits]\nmax_concurrency = 1", &["`subagent` in [lanes]"]),
        (b"[limits]\nmax_retries = 1", &["retries cannot be set"]),
        (b"[agents.a]\nsystem_prompt = \"x\"", &["did you mean `prompt`"]),
        (
            b"[limits]\nmax_turns = 1\n\n[limits]",
            &["line 4: [limits] appears twice, on lines 1 and 4; merge them"],
        ),
        (b"[providers.x]\n[agents.x]\n[providers.\"x\"]", &["[providers.x] appears twice, on lines 1 and 3"]),
        (b"model = \"a/b\"\nmodel = \"a/c\"", &["`model` appears twice, on lines 1 and 2; keep one"]),
        (
            b"[providers.x]\nkeys = \"sk-do\"\n[providers.y]\nkeys = \"sk-do\"\nkeys = \"sk-do\"",
            &["`providers.y.keys` appears twice, on lines 4 and 5"],
        ),
        (
            b"[[hooks]]\nname = \"a\"\n[[hooks]]\nname = \"b\"\nname = \"c\"",
            &["`hooks.name` appears twice, on lines 4 and 5"],
        ),
        (b"[limits]\ndepth = 1", &["did you mean `max_spawn_depth`"]),
        (b"limits = 3", &["line 1", "expected a table"]),
        (b"browser = true", &["line 1", "expected a table"]),
        (b"hooks = 3", &["line 1", "expected a list"]),
        (b"[channels.bot]\nkind = \"embedded\"\nagent = \"main\"", &["line 1", "has only `kind`"]),
        (b"[tools.channels.suport]\ndeny = [\"exec\"]", &["line 1", "there is no channel `suport`"]),
        (b"[lanes]\nsubagent = 0", &["line 2", "positive"]),
        (b"[limits]\nrun_timeout = \"soon\"", &["line 2", "\"10m\""]),
        (b"[exec]\nask = \"sometimes\"", &["line 2", "`never`"]),
        (b"\xFF\xFEm\0", &["broodline.toml", "UTF-8"]),
    ];
    for (config, parts) in cases {
        let project = Project::empty();
        project.write("broodline.toml", config);
        let run = project.run(&["run", "task"]).await;
        run.failed(2, parts);
        assert!(run.stderr.lines().count() == 1 && !run.stderr.contains("sk-do") && !project.has_state());
    }
    Project::empty()
        .run(&["run", "--config", "gone.toml", "task"])
        .await
        .failed(2, &["gone.toml", "No such file"]);
}

#[tokio::test]
async fn a_model_that_cannot_be_used_is_refused_before_anything_is_stored() {
    let project = Project::empty();
    let cases: [(&[&str], &[&str]); 6] = [
        (&[], &["no model is set", "broodline init", "--model"]),
        (&["--model", "gpt"], &["PROVIDER/MODEL"]),
        (&["--model", "nowhere/m"], &["`nowhere`", "--base-url", "ollama"]),
        (&["--model", "openai/m"], &["no key", "OPENAI_API_KEY"]),
        (&["--model", "p/m", "--base-url", "localhost:80"], &["base URL", "http://"]),
        (&["--model", "p/m", "--base-url", "http://me:pw@127.0.0.1/"], &["cannot hold a password"]),
    ];
    for (flags, parts) in cases {
        project.run(&[&["run", "task"], flags].concat()).await.failed(2, parts);
    }
    assert_eq!(project.rows().await.len(), 0);
}

#[tokio::test]
async fn a_task_that_is_empty_huge_or_not_text_is_refused() {
    let server = ModelServer::start(|_| Answer::text("done")).await;
    let project = Project::new(&server, "");
    for (input, cause) in
        [(&b" \n"[..], "task is empty"), (&vec![b'x'; 5 << 20], "over the limit"), (b"caf\xE9", "not UTF-8")]
    {
        project.run_with_stdin(&["run", "-"], input).await.failed(2, &[cause]);
    }
    assert_eq!(project.run_with_stdin(&["run", "-"], &vec![b'x'; 4 << 20]).await.succeeded(), "done");
}

#[tokio::test]
async fn a_server_that_is_down_or_refuses_ends_the_run_with_the_next_step() {
    // Bound and not listening, so that no other server can have the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/v1", socket.local_addr().unwrap());
    let project = Project::empty();
    project
        .run(&["run", "--model", "p/m", "--base-url", &url, "task"])
        .await
        .failed(1, &["cannot reach", &url, "check the base URL"]);
    let row = project.rows().await.remove(0);
    assert_eq!(
        json!([row["task"], row["end_reason"], row["error"]["kind"]]),
        json!(["task", "error", "provider"])
    );

    for (status, step) in [(404, "check the model's name"), (401, "check the key")] {
        let server = ModelServer::start(move |_| Answer::error(status, "No")).await;
        Project::new(&server, "").run(&["run", "task"]).await.failed(1, &["local/big", step]);
    }
}

#[tokio::test]
async fn a_damaged_store_is_reported_by_every_command_and_left_as_it_is() {
    let server = ModelServer::start(|_| Answer::text("done")).await;
    let project = Project::new(&server, "");
    project.run(&["run", "--session", "chat", "task"]).await.succeeded();
    let store = project.state("store.db");
    rusqlite::Connection::open(&store).unwrap().execute_batch("UPDATE log SET records = '[{\"torn'").unwrap();
    for command in [&["log", "chat"][..], &["run", "--session", "chat", "more"]] {
        project.run(command).await.failed(1, &["damaged", "backup"]);
    }

    rusqlite::Connection::open(&store).unwrap().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let mut bytes = fs::read(&store).unwrap();
    bytes[4096..].fill(0xA5);
    fs::write(&store, &bytes).unwrap();
    for command in [&["tree"][..], &["resume"], &["run", "task"], &["kill", "chat"]] {
        project.run(command).await.failed(1, &["store.db is damaged", "backup"]);
    }
    assert_eq!(fs::read(&store).unwrap(), bytes);
}

#[tokio::test]
async fn when_the_store_cannot_grow_the_run_stops_and_nothing_is_lost() {
    let requests = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&requests);
    let server = ModelServer::start(move |seen| {
        counted.fetch_add(1, Ordering::SeqCst);
        match seen.replies() {
            step @ 0..20 => Answer::calls(&[("read", json!({"path": "big.txt", "offset": step + 1}))]),
            _ => Answer::text("done"),
        }
    })
    .await;
    let project = Project::new(&server, "");
    project.write("big.txt", "a line of text\n".repeat(3_000));
    let mut limited = project.program("sh");
    limited.args(["-c", "ulimit -f 1000; exec \"$0\" run task", env!("CARGO_BIN_EXE_broodline")]);
    Running::from(&mut limited).finish().await.failed(1, &["store.db", "disk is full", "broodline resume"]);
    assert!((1..20).contains(&requests.load(Ordering::SeqCst)));
    assert_eq!(project.run(&["resume"]).await.succeeded(), "done");
    assert!(requests.load(Ordering::SeqCst) <= 22, "more than the one unrecorded call was made again");
}

#[tokio::test]
async fn where_there_is_no_store_looking_makes_none() {
    let project = Project::empty();
    assert_eq!(project.run(&["tree", "--json"]).await.succeeded(), "[]");
    assert_eq!(project.run(&["resume"]).await.succeeded(), "");
    project.run(&["log", "x"]).await.failed(1, &["no session"]);
    project.run(&["steer", "x"]).await.failed(2, &["MESSAGE"]);
    assert_eq!(fs::read_dir(project.path("")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_variable_without_its_braces_is_never_taken_for_the_secret_itself() {
    let server = ModelServer::start(|_| Answer::text("")).await;
    let project = Project::new(
        &server,
        &format!("[channels.desk]\nsecret = \"$THE_DESKS_LONG_SECRET\"\nreply_url = \"{}\"\n", server.url),
    );
    let cause = "[channels.desk]: `secret` names a variable as $NAME; write ${NAME}";
    project.run(&["serve", "--listen", "127.0.0.1:0"]).await.failed(2, &[cause]);
    assert_contains(project.run(&["doctor"]).await.stdout, &[cause]);
}

#[tokio::test]
async fn a_list_is_read_as_it_was_meant_or_refused() {
    let server = ModelServer::start(|seen| Answer::text(seen.task())).await;
    let project = Project::new(&server, "");
    for (name, cause) in [("list.XLSX", "save the sheet"), ("list.txt", "--input-format json")] {
        project.write(name, "[\n1,\n2\n]");
        project.run(&["map", "{}", "--from", name]).await.failed(2, &[cause]);
    }
    project.write("list.jsonl", r#"{"first name": "Ada"}"#);
    let rows =
        project.run(&["map", "Greet {first name} {as is}", "--from", "list.jsonl"]).await.printed(0, &[]);
    assert_eq!((&rows[0]["result"], server.requests().len()), (&json!("Greet Ada {as is}"), 1));
}

#[tokio::test]
async fn a_path_in_the_config_may_begin_at_home_and_an_agent_may_have_its_own_workspace() {
    let server = ModelServer::start(|_| Answer::text("")).await;
    let project = Project::new(&server, "[agents.own]\nworkspace = \"~/b\"\n");
    let config = project.read("broodline.toml").replace("\"${TEST_KEY}\"", "{ file = \"~/key\" }");
    project.write("etc/broodline.toml", format!("workspace = \"~/a\"\n{config}"));
    for (name, text) in [("a/AGENTS.md", "Of A."), ("b/AGENTS.md", "Of B."), ("key", "sk-from-home")] {
        project.write(name, text);
    }
    for (agent, text) in [("main", "Of A."), ("own", "Of B.")] {
        project.run(&["run", "--config", "etc/broodline.toml", "--agent", agent, agent]).await;
        let seen = &server.requests_of(agent)[0];
        assert_eq!(seen.key, "sk-from-home");
        assert_contains(&seen.messages()[0], &[text]);
    }
}
