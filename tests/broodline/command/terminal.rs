//! What a person at a terminal sees, and is asked.

use serde_json::json;

use super::{exec, join, spawn};
use crate::support::assert_contains;
use crate::support::lifeline::STUBBORN;
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::{Project, Running, UNATTENDED};
use crate::support::pty::Terminal;

async fn two_commands() -> ModelServer {
    ModelServer::start(|seen| match seen.replies() {
        0 => Answer::calls(&[
            exec("touch first # \u{1b}[2K\rls"),
            ("exec", json!({"command": "touch second", "env": {"A": "b"}})),
        ]),
        _ => Answer::text(seen.last()),
    })
    .await
}

#[tokio::test]
async fn with_no_terminal_a_command_is_refused_by_a_message_that_names_the_setting() {
    let server = two_commands().await;
    let project = Project::new(&server, "[sandbox]\nbackend = \"none\"\n");
    assert_contains(project.run(&["run", "task"]).await.succeeded(), &["[exec] ask"]);
    assert!(!project.path("first").exists() && !project.path("second").exists());
}

#[tokio::test]
async fn at_a_terminal_each_command_is_shown_as_it_is_and_runs_only_on_a_yes() {
    let server = two_commands().await;
    let project = Project::new(&server, "");
    let mut command = project.command(&["run", "task"]);
    let mut terminal = Terminal::attach(&mut command);
    let run = Running::from(&mut command);
    terminal.shows(&[r"touch first # \u{1b}[2K\r", "[y/N]"]).await;
    terminal.types("Y");
    terminal.shows(&["export 'A=b'; touch second"]).await;
    terminal.types("");
    assert_contains(run.finish().await.succeeded(), &["the user said no"]);
    assert!(project.path("first").exists() && !project.path("second").exists());
}

#[tokio::test]
async fn at_a_terminal_run_draws_the_live_tree() {
    let server = ModelServer::start(|seen| match seen.task() {
        "root \u{1b}]0;title\u{7}" => Answer::calls(&[spawn("builder"), spawn("second"), join()]),
        _ => Answer::calls(&[exec(STUBBORN)]),
    })
    .await;
    let project = Project::new(&server, &format!("{UNATTENDED}[lanes]\nsubagent = 1\n"));
    let mut command = project.command(&["run", "root \u{1b}]0;title\u{7}"]);
    let mut terminal = Terminal::attach(&mut command);
    let run = Running::from(&mut command);
    let parts = [
        "waiting for children",
        "  builder",
        "running exec",
        "18 tok",
        "1 running, 1 waiting, 1 queued, 36 tokens",
    ];
    assert!(!terminal.shows(&parts).await.contains("\u{1b}]0"));
    assert_eq!(run.signal(rustix::process::Signal::INT).await.code, Some(130));
}
