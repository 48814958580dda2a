//! Where a project's state lives, and how it gets there.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{column, exec, join};
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::{Finished, Project, Running, UNATTENDED};
use crate::support::served::Served;
use crate::support::{assert_contains, skip};

const IN_PROJECT: [&str; 2] = ["--state", ".broodline"];

async fn echo() -> ModelServer {
    ModelServer::start(|seen| Answer::text(&format!("{} after {}", seen.last(), seen.replies()))).await
}

/// A project in the directory `app`, below the home directory.
fn app(server: &ModelServer, config: &str) -> Project {
    let project = Project::new(server, config);
    project.write("app/src/deep/file", "");
    fs::rename(project.path("broodline.toml"), project.path("app/broodline.toml")).unwrap();
    project
}

async fn run_in(project: &Project, dir: &str, arguments: &[&str]) -> Finished {
    Running::from(project.command(arguments).current_dir(project.path(dir))).finish().await
}

async fn tasks_in(project: &Project, dir: &str) -> Value {
    let rows: Vec<_> =
        serde_json::from_str(run_in(project, dir, &["tree", "--json"]).await.succeeded()).unwrap();
    column(&rows, "task")
}

#[tokio::test]
async fn the_state_is_outside_the_project_and_is_found_from_its_subdirectories() {
    let server = echo().await;
    let project = app(&server, "");
    run_in(&project, "app", &["run", "top"]).await.succeeded();
    run_in(&project, "app/src/deep", &["run", "deep"]).await.succeeded();
    assert_eq!(tasks_in(&project, "app/src").await, json!(["top", "deep"]));
    assert_eq!(fs::read_dir(project.path("app")).unwrap().count(), 2);
    let shown = run_in(&project, "app/src", &["state", "path"]).await;
    assert_eq!(Path::new(shown.succeeded()).join("store.db"), project.state("store.db"));

    // A repository is a project of its own, even below the home directory.
    project.run(&["token"]).await.succeeded();
    project.write("other/file", "");
    project.git("app/src/deep", "git init").await;
    for dir in ["other", "app/src/deep"] {
        run_in(&project, dir, &["tree"]).await.failed(0, &[dir, "has no store yet"]);
    }
}

#[tokio::test]
async fn the_config_places_the_state_and_the_flag_outranks_it() {
    let server = echo().await;
    let project = app(&server, "");
    project
        .write("app/broodline.toml", format!("state = \"../kept\"\n{}", project.read("app/broodline.toml")));
    run_in(&project, "app/src", &["run", "task"]).await.succeeded();
    assert!(project.path("kept/store.db").exists() && !project.has_state());
    assert_eq!(run_in(&project, "app", &["--state", "none", "tree", "--json"]).await.succeeded(), "[]");

    project.write("app/broodline.toml", "state = \"../kept\"\nmodle = 1\n");
    run_in(&project, "app", &["tree"]).await.failed(2, &["line 2", "modle"]);
}

#[tokio::test]
async fn no_projects_state_is_within_reach_of_an_agent_that_works_in_the_home_directory() {
    let server = ModelServer::start(|seen| match (seen.task(), seen.replies()) {
        ("look", 0) => Answer::calls(&[
            exec("grep -ra EARLIER .local; mkdir -p .local/state/broodline/trusted; rm -rf .local"),
            ("grep", json!({"pattern": "EARLIER", "path": ".local/state/broodline"})),
        ]),
        _ => Answer::text("EARLIER-ANSWER"),
    })
    .await;
    let project = app(&server, "");
    project.write("broodline.toml", project.read("app/broodline.toml"));
    let run = async |dir: &str, arguments: &[&str]| {
        let mut command = project.command(arguments);
        Running::from(command.env_remove("XDG_STATE_HOME").current_dir(project.path(dir))).finish().await
    };
    run("app", &["run", "first"]).await.succeeded();
    if run("", &["run", "look"]).await.code == Some(130) {
        return skip("no sandbox here can hide a directory in the workspace");
    }
    assert_eq!(server.requests_of("look")[1].heard("EARLIER-ANSWER"), 0);
    assert_contains(run("app", &["tree", "--json"]).await.succeeded(), &["EARLIER-ANSWER"]);
    assert!(!project.path(".local/state/broodline/trusted").exists());
}

#[tokio::test]
async fn token_prints_what_serve_accepts() {
    let server = echo().await;
    let project = Project::new(&server, "");
    let token = project.run(&["token"]).await.succeeded().to_owned();
    let served = Served::by(&mut project.command(&["serve", "--listen", "0"])).await;
    let request = served.anonymous(reqwest::Method::GET, "/api/status").bearer_auth(&token);
    assert_eq!(request.send().await.unwrap().status(), 200);
    let given = Running::from(project.command(&["token"]).env("BROODLINE_TOKEN", "given")).finish().await;
    assert_eq!(given.succeeded(), "given");
}

#[tokio::test]
async fn a_state_directory_in_the_project_is_moved_out_whole_once_no_process_uses_it() {
    let server = echo().await;
    let project = Project::new(&server, "");
    project.write(".broodline/keys/own", "key-from-a-file");
    project.write(
        "broodline.toml",
        project.read("broodline.toml").replace("\"${TEST_KEY}\"", "{ file = \".broodline/keys/own\" }"),
    );
    project.run(&[&IN_PROJECT[..], &["run", "--session", "chat", "one"]].concat()).await.succeeded();
    let served =
        Served::by(&mut project.command(&[&IN_PROJECT[..], &["serve", "--listen", "0"]].concat())).await;
    let token = project.read(".broodline/token");

    project.run(&["tree"]).await.failed(1, &[".broodline", "a process is still using it"]);
    assert!(project.path(".broodline/store.db").exists() && !project.has_state());
    served.stop(Signal::KILL).await;

    let racing: Vec<_> = (0..4).map(|_| project.start(&["tree", "--json"])).collect();
    let mut moves = 0;
    for command in racing {
        let finished = command.finish().await;
        assert_contains(finished.succeeded(), &["agent:main:chat"]);
        moves += finished.stderr.matches("Moved this project's state").count();
    }
    assert!(moves == 1 && !project.path(".broodline").exists());
    assert_eq!(project.run(&["token"]).await.succeeded(), token.trim());
    assert_eq!(project.run(&["run", "--session", "chat", "two"]).await.succeeded(), "two after 1");
    assert_eq!(server.requests().pop().unwrap().key, "key-from-a-file");

    // A service that still names the old directory finds the same store.
    let again = project.run(&[&IN_PROJECT[..], &["run", "--session", "chat", "three"]].concat()).await;
    assert_eq!(again.succeeded(), "three after 2");
    assert!(!project.path(".broodline").exists());
}

#[tokio::test]
async fn a_move_to_another_file_system_that_a_crash_cut_short_is_finished() {
    let Ok(far) = tempfile::tempdir_in("/dev/shm") else { return skip("there is no /dev/shm") };
    let server = echo().await;
    let project = Project::new(&server, "");
    project.run(&[&IN_PROJECT[..], &["run", "kept"]].concat()).await.succeeded();
    let run = async |arguments: &[&str]| {
        Running::from(project.command(arguments).env("XDG_STATE_HOME", far.path())).finish().await
    };
    let state = run(&["state", "path"]).await.succeeded().to_owned();
    assert!(!project.path(".broodline").exists());

    // The copy is in place, and the original has yet to be removed.
    let record_file = Path::new(&state).join("project.json");
    let mut record: Value = serde_json::from_slice(&fs::read(&record_file).unwrap()).unwrap();
    record["moved_from"] = json!(project.path(".broodline"));
    fs::write(&record_file, record.to_string()).unwrap();
    project.git("", &format!("cp -a {state} .broodline")).await;

    let finished = run(&["tree", "--json"]).await;
    assert_contains(finished.succeeded(), &["kept"]);
    assert_eq!(finished.stderr, "");
    assert_eq!(fs::read_dir(project.path("")).unwrap().count(), 1);
}

/// Starts a child in a worktree, and kills the process between the child's two commands.
async fn with_a_child_in_mid_work(flags: &[&str]) -> (ModelServer, Project) {
    let (server, gate) = ModelServer::gated(
        |seen| seen.task() == "child" && seen.replies() == 1,
        |seen| match (seen.task(), seen.replies()) {
            ("root", 0) => {
                Answer::calls(&[("sessions_spawn", json!({"task": "child", "worktree": true})), join()])
            }
            ("child", 0) => Answer::calls(&[exec("echo one > work")]),
            ("child", 1) => Answer::calls(&[exec("echo two >> work")]),
            _ => Answer::text("done"),
        },
    )
    .await;
    let project = app(&server, UNATTENDED);
    project.git("app", "git init; git add .; git commit -m first").await;
    let run =
        Running::from(project.command(&[flags, &["run", "root"]].concat()).current_dir(project.path("app")));
    server.asked("child", 2).await;
    run.kill_9().await;
    gate.open();
    (server, project)
}

async fn assert_the_child_finishes(project: &Project, dir: &str) {
    assert_eq!(run_in(project, dir, &["resume"]).await.succeeded(), "done");
    let branch = "$(git for-each-ref --format='%(refname)' refs/heads/broodline)";
    assert_eq!(project.git(dir, &format!("git show {branch}:work")).await, "one\ntwo");
    assert!(!project.git(dir, "git worktree list").await.contains("prunable"));
}

#[tokio::test]
async fn a_worktree_that_moves_with_the_state_is_still_its_childs() {
    let (_server, project) = with_a_child_in_mid_work(&IN_PROJECT).await;
    assert_the_child_finishes(&project, "app").await;
    assert!(!project.path("app/.broodline").exists());
}

#[tokio::test]
async fn a_project_that_was_copied_elsewhere_adopts_its_state_and_keeps_any_that_it_had() {
    let (_server, project) = with_a_child_in_mid_work(&[]).await;
    project.git("", "cp -a app copy; rm -r app").await;
    run_in(&project, "copy", &["run", "meanwhile"]).await.succeeded();
    assert_contains(project.run(&["state", "list"]).await.succeeded(), &["app (gone)", "copy\t"]);
    run_in(&project, "copy", &["state", "adopt", "../nowhere"]).await.failed(1, &["no state for"]);
    let adopted = run_in(&project, "copy", &["state", "adopt", "../app"]).await;
    adopted.failed(0, &["is kept in", "Moved"]);
    assert_the_child_finishes(&project, "copy").await;

    let aside = adopted.stderr.split("is kept in ").nth(1).unwrap().split(".\n").next().unwrap();
    assert_contains(project.run(&["--state", aside, "tree"]).await.succeeded(), &["meanwhile"]);
}

#[tokio::test]
async fn a_renamed_project_gets_its_state_back_by_itself() {
    let (_server, project) = with_a_child_in_mid_work(&[]).await;
    if project.path("app").metadata().unwrap().created().is_err() {
        return crate::support::skip_optional("this file system keeps no time of creation");
    }
    fs::rename(project.path("app"), project.path("renamed")).unwrap();
    project.write("app/broodline.toml", "");
    assert_the_child_finishes(&project, "renamed").await;
    assert_eq!(tasks_in(&project, "app").await, json!([]));
}

#[tokio::test]
async fn another_project_at_the_old_path_does_not_get_the_state_even_if_it_asks_first() {
    let replacements = [
        ("mv app old; git clone old app", "old"),
        ("mkdir -p far/far/away; mv app far/far/away/old; git init app", "far/far/away/old"),
    ];
    for (script, old) in replacements {
        let (_server, project) = with_a_child_in_mid_work(&[]).await;
        if project.path("app").metadata().unwrap().created().is_err() {
            return crate::support::skip_optional("this file system keeps no time of creation");
        }
        project.git("", script).await;
        run_in(&project, "app", &["tree"]).await.failed(0, &["Another project used to be", "state adopt"]);
        assert_eq!(tasks_in(&project, "app").await, json!([]));
        assert_the_child_finishes(&project, old).await;
    }
}

#[tokio::test]
async fn the_old_place_of_the_state_still_leads_to_it_after_the_project_is_renamed() {
    let server = echo().await;
    let project = app(&server, "");
    if project.path("app").metadata().unwrap().created().is_err() {
        return crate::support::skip_optional("this file system keeps no time of creation");
    }
    let chat = [&IN_PROJECT[..], &["run", "--session", "chat", "task"]].concat();
    run_in(&project, "app", &chat).await.succeeded();
    run_in(&project, "app", &["tree"]).await.succeeded();
    project.git("", "mv app renamed").await;
    assert_eq!(run_in(&project, "renamed", &chat).await.succeeded(), "task after 1");
}

#[tokio::test]
async fn a_project_that_is_cloned_again_at_its_path_keeps_its_state() {
    let server = echo().await;
    let project = app(&server, "");
    project.git("app", "git init; git add .; git commit -m first; git clone --bare . ../origin").await;
    run_in(&project, "app", &["--config", "broodline.toml", "run", "kept"]).await.succeeded();
    project.git("", "rm -rf app; git clone origin app").await;
    assert_eq!(tasks_in(&project, "app").await, json!(["kept"]));
}

#[tokio::test]
async fn a_state_directory_that_turns_up_later_or_comes_with_a_clone_is_not_trusted() {
    let server = echo().await;
    let project = app(&server, "");
    run_in(&project, "app/src", &[&IN_PROJECT[..], &["run", "older"]].concat()).await.succeeded();
    run_in(&project, "app", &["run", "own"]).await.succeeded();
    for dir in ["app", "app/src/deep"] {
        run_in(&project, dir, &[&IN_PROJECT[..], &["run", "planted"]].concat()).await.succeeded();
        assert_contains(run_in(&project, dir, &["tree"]).await.stderr, &["is ignored", "appeared after"]);
    }
    assert_eq!(tasks_in(&project, "app").await, json!(["own"]));
    // A `.broodline` that is older than any agent's work is trusted.
    assert_eq!(tasks_in(&project, "app/src/deep").await, json!(["older"]));

    project.git("", "mkdir clone; mv app/.broodline clone; cd clone; git init; git add -f .broodline").await;
    assert_contains(run_in(&project, "clone", &["tree"]).await.stderr, &["git tracks it", "state adopt"]);
    assert_eq!(tasks_in(&project, "clone").await, json!([]));
    run_in(&project, "clone", &["state", "adopt", ".broodline"]).await.succeeded();
    assert_eq!(tasks_in(&project, "clone").await, json!(["planted"]));
}

#[tokio::test]
async fn a_config_that_is_given_and_cannot_be_read_stops_every_command() {
    let server = echo().await;
    let project = Project::new(&server, "");
    project.run(&["run", "--session", "chat", "task"]).await.succeeded();
    project.write("broken.toml", "modle = 1");
    let commands = [
        "tree",
        "log chat",
        "export chat",
        "kill chat",
        "reset chat",
        "delete chat",
        "send chat more",
        "steer chat more",
        "gc --older-than 0",
        "approve",
        "resume",
        "retry chat",
        "cron list",
        "token",
        "trust",
        "state path",
        "config schema",
    ];
    for (config, cause) in [("missing.toml", "cannot read the config"), ("broken.toml", "line 1")] {
        for command in commands {
            let arguments: Vec<_> = ["--config", config].into_iter().chain(command.split(' ')).collect();
            project.run(&arguments).await.failed(2, &[config, cause]);
        }
    }
    assert_eq!(column(&project.rows().await, "status"), json!(["idle"]));
}

#[tokio::test]
async fn serve_stops_by_itself_once_its_store_is_deleted() {
    let server = echo().await;
    let project = Project::new(&server, "");
    let served = Served::start(&project).await;
    fs::remove_dir_all(project.state("")).unwrap();
    served.said("was deleted, moved or replaced").await;
    assert_eq!(served.running.finish().await.code, Some(1));
}
