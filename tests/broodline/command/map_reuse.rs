//! Which items `map` reuses when it is run again.

use serde_json::{Value, json};

use super::column;
use crate::support::assert_contains;
use crate::support::model_server::{Answer, ModelServer, Seen};
use crate::support::project::{Project, UNATTENDED};

/// A task's first line is a tool and its arguments. The answer is what the call gave.
pub(super) fn call_tool_in_task(seen: &Seen) -> Answer {
    let (tool, arguments) = seen.task().lines().next().unwrap().split_once(' ').unwrap();
    match (seen.replies(), tool) {
        (_, "say") | (1.., _) => Answer::text(&format!("saw {}", seen.last())),
        (0, "delegate") => {
            Answer::calls(&[("sessions_spawn", json!({"task": arguments})), ("sessions_yield", json!({}))])
        }
        (0, _) => Answer::calls(&[(tool, serde_json::from_str(arguments).unwrap())]),
    }
}

const READ: &str = r#"read {"path": "{}"}"#;

async fn rows(project: &Project, arguments: &[&str]) -> Vec<Value> {
    project.run(&[&["map"], arguments].concat()).await.printed(0, &[])
}

/// Returns the numbers of the rows that were not reused, counted from 1.
async fn rerun_rows(project: &Project, arguments: &[&str]) -> Vec<usize> {
    let rows = rows(project, arguments).await;
    (1..).zip(rows).filter(|(_, row)| row["reused"] == false).map(|(place, _)| place).collect()
}

/// The lines that a dry run prints.
async fn plan(project: &Project, arguments: &[&str]) -> Vec<String> {
    let run = project.run(&[&["map", "--dry-run"], arguments].concat()).await;
    run.succeeded().lines().map(String::from).collect()
}

fn with_files(server: &ModelServer) -> Project {
    let project = Project::new(server, UNATTENDED);
    for name in ["a.md", "b.md", "c.md"] {
        project.write(name, "fine");
    }
    project
}

#[tokio::test]
async fn an_item_is_redone_when_the_file_that_it_names_changes_and_not_when_that_is_only_touched() {
    let server = ModelServer::start(call_tool_in_task).await;
    let project = with_files(&server);
    project.write("list", "a.md\n./b.md\n");
    project.write("list.csv", "n,file\n1,a.md\n2,b.md\n");
    let sources = [["--each", "[ab].md"], ["--from", "list"], ["--from", "list.csv"]];
    for (round, [flag, source]) in sources.into_iter().enumerate() {
        let map = ["say {}", flag, source];
        assert_eq!(rerun_rows(&project, &map).await, [1, 2]);
        project.write("a.md", "fine");
        project.write("b.md", format!("changed {round}"));
        assert_eq!(rerun_rows(&project, &map).await, [2]);
        assert_eq!(rerun_rows(&project, &map).await, [0; 0]);
    }
}

#[tokio::test]
async fn an_item_is_redone_when_anything_that_its_tree_looked_at_changes() {
    let server = ModelServer::start(call_tool_in_task).await;
    let project = with_files(&server);
    project.write("folder/one", "");
    project.write("notes/one.txt", "needle\nhay\n");
    let tasks = [
        r#"read {"path": "a.md"}"#,
        r#"read {"path": "absent"}"#,
        r#"read {"path": "folder"}"#,
        r#"grep {"pattern": "needle", "path": "notes"}"#,
        r#"find {"pattern": "*.rs"}"#,
        r#"delegate read {"path": "b.md"}"#,
        r#"pdf {"path": "c.md"}"#,
    ];
    project.write("list", tasks.join("\n"));
    let map = ["{}", "--from", "list"];
    assert_eq!(rerun_rows(&project, &map).await.len(), tasks.len());
    let changes: [(&str, &str, &[usize]); 9] = [
        ("unrelated", "", &[]),
        ("notes/one.txt", "needle\nstraw\n", &[]),
        ("a.md", "new", &[1]),
        ("absent", "here", &[2]),
        ("folder/two", "", &[3]),
        ("notes/two.txt", "a needle", &[4]),
        ("src/new.rs", "", &[5]),
        ("b.md", "new", &[6]),
        ("c.md", "new", &[7]),
    ];
    for (name, content, expected) in changes {
        project.write(name, content);
        assert_eq!(rerun_rows(&project, &map).await, expected, "{name}");
    }
    assert_eq!(rows(&project, &map).await[0]["result"], "saw new");
}

#[tokio::test]
async fn an_item_that_ran_a_command_or_wrote_runs_again_once_its_batch_has_finished() {
    let server = ModelServer::start(call_tool_in_task).await;
    let project = with_files(&server);
    let tasks = [
        r#"exec {"command": "cat a.md"}"#,
        r#"write {"path": "made", "content": "made"}"#,
        r#"delegate exec {"command": "true"}"#,
        "session_status {}",
        "say nothing",
    ];
    project.write("list", tasks.join("\n"));
    let map = ["{}", "--from", "list"];
    assert_eq!(rerun_rows(&project, &map).await, [1, 2, 3, 4, 5]);
    assert_eq!(rerun_rows(&project, &map).await, [1, 2, 3, 4]);
    let checked = ["say {}", "--each", "a.md", "--check", "true"];
    assert_eq!(rerun_rows(&project, &checked).await, [1]);
    assert_eq!(plan(&project, &checked).await, ["a.md: its check is a command"]);
}

#[tokio::test]
async fn continuing_a_batch_repeats_a_command_only_if_the_items_own_file_has_changed_since() {
    let (server, gate) = ModelServer::gated(|seen| seen.task().contains("c.md"), call_tool_in_task).await;
    let project = with_files(&server);
    let map = [r#"exec {"command": "echo ran >> {}"}"#, "--each", "*.md", "--jobs", "1"];
    let run = project.start(&[&["map"], &map[..]].concat());
    server.asked_in_all(5).await;
    run.kill_9().await;
    gate.open();
    project.write("b.md", "new");
    assert_eq!(plan(&project, &map).await, ["b.md: b.md changed", "c.md: it has not finished"]);
    assert_eq!(rerun_rows(&project, &map).await, [2, 3]);
    assert_eq!(
        ["a.md", "b.md", "c.md"].map(|name| project.read(name)),
        ["fineran\n", "newran\n", "fineran\n"]
    );
    assert_eq!(rerun_rows(&project, &map).await, [1, 2, 3]);
}

#[tokio::test]
async fn retry_failed_repeats_no_command_of_a_run_that_had_failures_even_on_another_model() {
    let server = ModelServer::start(call_tool_in_task).await;
    let project = with_files(&server);
    let map = ["say {}", "--each", "[ab].md", "--name", "ours", "--check", "test {} = a.md -o -e mended"];
    project.run(&[&["map"], &map[..]].concat()).await.printed(1, &["1 of 2"]);
    project.write("mended", "");
    let retry = [&map[..], &["--retry-failed", "--model", "local/other"]].concat();
    assert_eq!(rerun_rows(&project, &retry).await, [2]);
    assert_eq!(rerun_rows(&project, &retry).await, [1, 2]);
}

#[tokio::test]
async fn a_fresh_run_reuses_nothing_but_goes_on_after_a_kill() {
    let is_held = |seen: &Seen| seen.last() == "held";
    let (server, gate) = ModelServer::gated(is_held, call_tool_in_task).await;
    let project = with_files(&server);
    let map = [READ, "--each", "*.md", "--jobs", "1"];
    let fresh = [&map[..], &["--fresh"]].concat();
    assert_eq!(rerun_rows(&project, &map).await, [1, 2, 3]);
    assert_eq!(rerun_rows(&project, &fresh).await, [1, 2, 3]);
    project.write("b.md", "held");
    let run = project.start(&[&["map"], &fresh[..]].concat());
    server.asked_in_all(16).await;
    run.kill_9().await;
    gate.open();
    assert_eq!(rerun_rows(&project, &fresh).await, [2, 3]);
    assert_eq!(server.requests().len(), 19);
    assert_eq!(rerun_rows(&project, &map).await, [0; 0]);
}

#[tokio::test]
async fn a_dry_run_says_what_would_run_and_why_and_changes_nothing() {
    let server = ModelServer::start(call_tool_in_task).await;
    let project = with_files(&server);
    project.write("list", [r#"read {"path":"a.md"}"#, r#"find {"pattern":"*.rs"}"#, "say it"].join("\n"));
    let map = ["{}", "--from", "list", "--reduce", "say all", "--name", "ours"];
    assert_eq!(plan(&project, &map).await.len(), 4);
    assert!(!project.has_state());
    rows(&project, &map).await;
    let sessions = project.rows().await;
    let unchanged = project.run(&[&["map", "--dry-run"], &map[..]].concat()).await;
    assert_eq!(unchanged.succeeded(), "");
    assert_contains(unchanged.stderr, &["0 would run, and 4 would be reused"]);

    project.write("a.md", "new");
    project.write("new.rs", "");
    let expected = [
        r#"read {"path":"a.md"}: a.md changed"#,
        r#"find {"pattern":"*.rs"}: the result of find {"pattern":"*.rs"} changed"#,
        "the reducer: it is given results that may change",
    ];
    assert_eq!(plan(&project, &map).await, expected);
    let config = project.read("broodline.toml");
    let changes = [
        ("[models.\"local/big\"]\ntemperature = 0.5", "its model's options or thinking level changed"),
        ("[agents.main]\nmodel = \"local/other\"", "its model changed from local/big to local/other"),
        ("[tools]\ndeny = [\"edit\"]", "its tools changed"),
    ];
    for (table, reason) in changes {
        project.write("broodline.toml", format!("{config}{table}\n"));
        assert_eq!(plan(&project, &map).await[2], format!("say it: {reason}"));
    }
    assert_eq!((server.requests().len(), project.rows().await), (6, sessions));
}

#[tokio::test]
async fn a_change_that_keeps_a_files_size_and_time_is_seen_and_so_are_a_new_link_and_a_new_rule() {
    let server = ModelServer::start(call_tool_in_task).await;
    let project = with_files(&server);
    project.write("other", "else");
    std::os::unix::fs::symlink("b.md", project.path("link")).unwrap();
    let tasks = ["a.md", "link", "c.md"].map(|path| READ.replace("{}", path));
    project.write("list", tasks.join("\n"));
    let map = ["{}", "--from", "list"];
    assert_eq!(rerun_rows(&project, &map).await, [1, 2, 3]);

    let modified = project.path("a.md").metadata().unwrap().modified().unwrap();
    project.write("a.md", "FINE");
    std::fs::File::open(project.path("a.md")).unwrap().set_modified(modified).unwrap();
    std::fs::remove_file(project.path("link")).unwrap();
    std::os::unix::fs::symlink("other", project.path("link")).unwrap();
    assert_eq!(column(&rows(&project, &map).await, "result"), json!(["saw FINE", "saw else", "saw fine"]));
    project.write("broodline.toml", project.read("broodline.toml") + "hide = [\"c.md\"]\n");
    assert_eq!(rerun_rows(&project, &map).await, [3]);
}

#[tokio::test]
async fn what_a_hook_adds_to_one_task_is_an_input_of_that_task_alone() {
    let server = ModelServer::start(call_tool_in_task).await;
    for (point, field) in [("before_prompt_build", "context"), ("before_snapshot", "prompt")] {
        let project = with_files(&server);
        project.write("hook.sh", "if grep -q b.md; then cat advice; fi");
        project.write("advice", "");
        let hook = format!("[[hooks]]\non = \"{point}\"\ncommand = \"sh hook.sh\"\n");
        project.write("broodline.toml", project.read("broodline.toml") + &hook);
        let map = ["say {}", "--each", "[ab].md", "--jobs", "1"];
        assert_eq!(rerun_rows(&project, &map).await, [1, 2]);
        project.write("advice", json!({field: "Be brief."}).to_string());
        assert_eq!(rerun_rows(&project, &map).await, [2], "{point}");
        assert_eq!(rerun_rows(&project, &map).await, [0; 0], "{point}");
    }
}

#[tokio::test]
async fn an_item_that_was_steered_runs_again() {
    let brain = |seen: &Seen| Answer::text(seen.last());
    let (server, gate) = ModelServer::gated(|seen| seen.last() == "a.md", brain).await;
    let project = with_files(&server);
    let map = ["{}", "--each", "a.md"];
    let run = project.start(&[&["map"], &map[..]].concat());
    server.asked_in_all(1).await;
    project.run(&["steer", project.rows().await[0]["id"].as_str().unwrap(), "otherwise"]).await.succeeded();
    run.finish().await.succeeded();
    gate.open();
    assert_eq!(plan(&project, &map).await, ["a.md: it was steered or sent a message"]);
    assert_eq!(rows(&project, &map).await[0]["result"], "a.md");
}

#[tokio::test]
async fn a_column_that_the_template_does_not_use_redoes_nothing() {
    let server = ModelServer::start(call_tool_in_task).await;
    let project = with_files(&server);
    project.write("list.csv", "id,note\n1,a\n2,b\n");
    let map = ["say {id}", "--from", "list.csv"];
    assert_eq!(rerun_rows(&project, &map).await, [1, 2]);
    project.write("list.csv", "id,note,more\n1,edited,x\n3,b,y\n");
    let rows = rows(&project, &map).await;
    assert_eq!(column(&rows, "reused"), json!([true, false]));
    assert_eq!(rows[0]["item"], json!({"id": "1", "note": "edited", "more": "x"}));
}

#[tokio::test]
async fn a_changed_system_prompt_redoes_every_item_but_another_git_branch_or_limit_does_not() {
    let server = ModelServer::start(call_tool_in_task).await;
    let project = with_files(&server);
    project.git("", "git init -q -b one").await;
    let map = ["say {}", "--each", "[ab].md"];
    assert_eq!(rerun_rows(&project, &map).await, [1, 2]);
    project.git("", "git symbolic-ref HEAD refs/heads/two").await;
    project.write("broodline.toml", project.read("broodline.toml") + "[limits]\nmax_children = 3\n");
    assert_eq!(rerun_rows(&project, &map).await, [0; 0]);
    let config = project.read("broodline.toml") + "[agents.main]\nprompt = \"Be brief.\"\n";
    let changes = [
        ("AGENTS.md", "## Environment\nOne rule."),
        ("AGENTS.md", "## Environment\nAnother rule."),
        ("broodline.toml", &config),
    ];
    for (name, content) in changes {
        project.write(name, content);
        assert_eq!(rerun_rows(&project, &map).await, [1, 2], "{content}");
        assert_eq!(rerun_rows(&project, &map).await, [0; 0], "{content}");
    }
}

#[tokio::test]
async fn the_reducer_is_redone_when_a_result_or_a_file_that_it_read_changes() {
    let server = ModelServer::start(call_tool_in_task).await;
    let project = with_files(&server);
    let map = [READ, "--each", "[ab].md", "--reduce", r#"read {"path": "c.md"}"#];
    assert_eq!(rerun_rows(&project, &map).await, [1, 2, 3]);
    assert_eq!(rerun_rows(&project, &map).await, [0; 0]);
    project.write("a.md", "new");
    assert_eq!(rerun_rows(&project, &map).await, [1, 3]);
    project.write("c.md", "new");
    assert_eq!(rerun_rows(&project, &map).await, [3]);
}

#[tokio::test]
async fn finishing_a_killed_batch_redoes_only_the_items_whose_inputs_changed() {
    let brain = |seen: &Seen| match seen.replies() {
        0 => Answer::calls(&[("read", json!({"path": "shared"})), ("read", json!({"path": seen.task()}))]),
        _ => Answer::text(seen.last()),
    };
    let (server, gate) = ModelServer::gated(|seen| seen.task() == "c.md" && seen.replies() == 1, brain).await;
    let project = with_files(&server);
    project.write("shared", "one");
    let map = ["{}", "--each", "*.md", "--jobs", "1"];
    let run = project.start(&[&["map"], &map[..]].concat());
    server.asked_in_all(6).await;
    run.kill_9().await;
    gate.open();
    for name in ["b.md", "c.md"] {
        project.write(name, "new");
    }
    let finished = rows(&project, &map).await;
    assert_eq!(column(&finished, "result"), json!(["fine", "new", "new"]));
    assert_eq!(column(&finished, "reused"), json!([true, false, false]));
    assert_eq!(server.requests().len(), 10);
    assert_eq!(rerun_rows(&project, &map).await, [0; 0]);
    project.write("shared", "new");
    assert_eq!(rerun_rows(&project, &map).await, [1, 2, 3]);
}

#[tokio::test]
async fn a_file_that_changes_while_its_item_runs_or_before_that_is_recorded_is_not_taken_as_seen() {
    let (server, gate) = ModelServer::gated(|seen| seen.replies() == 1, call_tool_in_task).await;
    let project = with_files(&server);
    let map = [READ, "--each", "*.md"];
    let run = project.start(&[&["map"], &map[..]].concat());
    server.asked_in_all(6).await;
    project.write("a.md", "new");
    run.kill_9().await;
    gate.open();
    // `resume` ends the trees, and knows nothing of the batch.
    project.run(&["resume"]).await.succeeded();
    project.write("b.md", "new");
    let finished = rows(&project, &map).await;
    assert_eq!(column(&finished, "result"), json!(["saw new", "saw new", "saw fine"]));
    assert_eq!(column(&finished, "reused"), json!([false, false, true]));
}

#[tokio::test]
async fn two_processes_redo_a_changed_item_once_and_neither_prints_the_old_result() {
    let (server, gate) = ModelServer::gated(|seen| seen.last() == "new", call_tool_in_task).await;
    let project = with_files(&server);
    project.write("list", "1\n2\n");
    let map = ["map", r#"read {"path": "a.md"}"#, "--from", "list", "--jobs", "1"];
    project.run(&map).await.succeeded();
    project.write("a.md", "new");
    let first = project.start(&map);
    server.asked_in_all(6).await;
    let second = project.start(&map);
    server.asked_in_all(8).await;
    gate.open();
    for run in [first, second] {
        assert_eq!(column(&run.finish().await.printed(0, &[]), "result"), json!(["saw new", "saw new"]));
    }
    assert_eq!(server.requests().len(), 8);
}

#[tokio::test]
async fn items_and_the_reducer_get_a_childs_network() {
    let server = ModelServer::start(call_tool_in_task).await;
    let project = Project::new(&server, "");
    let port = server.url.rsplit(':').next().unwrap().split('/').next().unwrap();
    let command =
        format!("bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port}' 2>/dev/null && echo open || echo closed");
    let task = format!("exec {}", json!({"command": command}));
    if !project.run(&["doctor"]).await.stdout.contains("ok      sandbox") {
        return crate::support::skip("no sandbox works here");
    }
    assert_eq!(project.run(&["run", &task]).await.succeeded(), "saw open");
    let rows =
        project.run_with_stdin(&["map", "{}", "--reduce", &task], task.as_bytes()).await.printed(0, &[]);
    assert_eq!(column(&rows, "result"), json!(["saw closed\n", "saw closed\n"]));
}
