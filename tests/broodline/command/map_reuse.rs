//! Which items `map` reuses when it is run again.

use std::fs;

use serde_json::{Value, json};

use super::column;
use crate::support::model_server::{Answer, ModelServer, Seen};
use crate::support::project::{Project, UNATTENDED};

/// A task's first line is a tool and its arguments. The answer is what the call gave.
fn call_tool_in_task(seen: &Seen) -> Answer {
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
        r#"write {"path": "out/written", "content": "made"}"#,
        r#"pdf {"path": "c.md"}"#,
    ];
    project.write("list", tasks.join("\n"));
    let map = ["{}", "--from", "list"];
    assert_eq!(rerun_rows(&project, &map).await.len(), tasks.len());
    let changes: [(&str, &str, &[usize]); 10] = [
        ("unrelated", "", &[]),
        ("notes/one.txt", "needle\nstraw\n", &[]),
        ("a.md", "new", &[1]),
        ("absent", "here", &[2]),
        ("folder/two", "", &[3]),
        ("notes/two.txt", "a needle", &[4]),
        ("src/new.rs", "", &[5]),
        ("b.md", "new", &[6]),
        ("out/written", "spoilt", &[7]),
        ("c.md", "new", &[8]),
    ];
    for (name, content, expected) in changes {
        project.write(name, content);
        assert_eq!(rerun_rows(&project, &map).await, expected, "{name}");
    }
    assert_eq!(rows(&project, &map).await[0]["result"], "saw new");
}

#[tokio::test]
async fn an_item_that_ran_commands_depends_on_the_whole_workspace_as_the_batch_left_it() {
    let server = ModelServer::start(call_tool_in_task).await;
    let project = with_files(&server);
    project.write(".gitignore", "ignored*\n");
    project.write("ignored-input", "");
    project.write("helper", "one");
    project.write("litter.sh", "echo $$ >> litter");
    fs::create_dir(project.path("out")).unwrap();
    let task = r#"exec {"command": "echo more >> {}; cat ignored-input; sh litter.sh"}"#;
    let map = [task, "--each", "*.md", "--check", "cp {} out/{}.txt"];
    assert_eq!(rerun_rows(&project, &map).await, [1, 2, 3]);
    let changes: [(&str, &str, &[usize]); 9] = [
        ("helper", "one", &[]),
        ("__pycache__/helper.pyc", "", &[]),
        ("ignored-other", "", &[1, 2, 3]),
        ("b.md", "new", &[1, 2, 3]),
        ("out/c.md.txt", "spoilt", &[1, 2, 3]),
        ("d.md", "added", &[1, 2, 3, 4]),
        ("ignored-input", "new", &[1, 2, 3, 4]),
        ("helper", "two", &[1, 2, 3, 4]),
        ("helper", "two", &[]),
    ];
    for (name, content, expected) in changes {
        project.write(name, content);
        assert_eq!(rerun_rows(&project, &map).await, expected, "{name}");
    }
    project.write("saved", project.run(&[&["map"], &map[..]].concat()).await.succeeded());
    assert_eq!(rerun_rows(&project, &map).await, [0; 0]);
    fs::remove_file(project.path("helper")).unwrap();
    assert_eq!(rerun_rows(&project, &map).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_command_in_a_subdirectory_is_run_again_when_the_rest_of_the_repository_changes() {
    let server = ModelServer::start(call_tool_in_task).await;
    let project = Project::new(&server, UNATTENDED);
    project.write("broodline.toml", format!("workspace = \"repo/src\"\n{}", project.read("broodline.toml")));
    project.write("repo/src/show.sh", "cat ../version");
    project.write("repo/version", "one");
    project.write("list", r#"exec {"command": "sh show.sh"}"#);
    project.git("repo", "git init -q").await;
    let map = ["{}", "--from", "list", "--input-format", "lines"];
    assert_eq!(rerun_rows(&project, &map).await, [1]);
    assert_eq!(rerun_rows(&project, &map).await, [0; 0]);
    project.write("repo/version", "two");
    assert_eq!(rerun_rows(&project, &map).await, [1]);
}

#[tokio::test]
async fn a_command_is_run_again_when_any_file_that_it_read_without_naming_it_changes() {
    let server = ModelServer::start(call_tool_in_task).await;
    let project = with_files(&server);
    project.write(".gitignore", "local.cfg\n");
    project.write("local.cfg", "one");
    project.write("show.sh", "cat b.md local.cfg made");
    let write = r#"write {"path": "made", "content": "made"}"#;
    project.write("list", [write, "say b", r#"exec {"command": "sh show.sh"}"#].join("\n"));
    let map = ["{}", "--from", "list", "--jobs", "1"];
    assert_eq!(rows(&project, &map).await[2]["result"], "saw fineonemade");
    for (name, expected) in [("b.md", "saw newonemade"), ("local.cfg", "saw newnewmade")] {
        assert_eq!(rerun_rows(&project, &map).await, [0; 0]);
        project.write(name, "new");
        let rows = rows(&project, &map).await;
        assert_eq!(column(&rows, "reused"), json!([true, true, false]), "{name}");
        assert_eq!(rows[2]["result"], expected);
    }
    project.write("made", "edited");
    assert_eq!(rerun_rows(&project, &map).await, [1, 3]);
}

#[tokio::test]
async fn an_edit_while_a_command_runs_is_not_taken_for_its_output() {
    for (script, expected) in [("cat {}", ["saw new", "saw fine"]), ("sh show.sh", ["saw new", "saw new"])] {
        let server = ModelServer::start(call_tool_in_task).await;
        let project = with_files(&server);
        project.write("show.sh", "cat a.md");
        let command = format!("{script}; touch {{}}.began; until test -e go; do sleep 0.05; done");
        let task = format!("exec {}", json!({"command": command}));
        let map = [&task, "--each", "[ab].md"];
        let run = project.start(&[&["map"], &map[..]].concat());
        let both_began = async {
            while !(project.path("a.md.began").exists() && project.path("b.md.began").exists()) {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        };
        crate::support::eventually("both commands", both_began).await;
        project.write("a.md", "new");
        project.write("go", "");
        assert_eq!(column(&run.finish().await.printed(0, &[]), "result"), json!(["saw fine", "saw fine"]));
        assert_eq!(column(&rows(&project, &map).await, "result"), json!(expected));
        assert_eq!(rerun_rows(&project, &map).await, [0; 0]);
    }
}

#[tokio::test]
async fn a_change_during_an_interruption_is_left_to_the_run_after_the_one_that_finishes() {
    let (server, gate) = ModelServer::gated(|seen| seen.task().contains("b.md"), call_tool_in_task).await;
    let project = with_files(&server);
    project.write("helper", "old");
    project.write("show.sh", "cat helper; touch $1.out");
    let map = [r#"exec {"command": "sh show.sh {}"}"#, "--each", "[ab].md", "--jobs", "1"];
    let run = project.start(&[&["map"], &map[..]].concat());
    server.asked_in_all(3).await;
    run.kill_9().await;
    gate.open();
    project.write("helper", "new");
    assert_eq!(column(&rows(&project, &map).await, "result"), json!(["saw old", "saw new"]));
    assert_eq!(column(&rows(&project, &map).await, "result"), json!(["saw new", "saw new"]));
    assert_eq!(rerun_rows(&project, &map).await, [0; 0]);
}

#[tokio::test]
async fn a_column_that_the_template_does_not_use_redoes_nothing() {
    let server = ModelServer::start(call_tool_in_task).await;
    let project = with_files(&server);
    project.write("list.csv", "id,note\n1,a\n2,b\n");
    let map = ["say {id}", "--from", "list.csv", "--check", "test -n {id}"];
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
async fn finishing_a_killed_batch_redoes_only_the_items_whose_own_file_changed() {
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
    for name in ["shared", "b.md", "c.md"] {
        project.write(name, "new");
    }
    let finished = rows(&project, &map).await;
    assert_eq!(column(&finished, "result"), json!(["fine", "new", "new"]));
    assert_eq!(column(&finished, "reused"), json!([true, false, false]));
    assert_eq!(server.requests().len(), 10);
    assert_eq!(rerun_rows(&project, &map).await, [1]);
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
