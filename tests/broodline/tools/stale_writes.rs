//! File tools refuse to overwrite a file that has changed since it was read.

use serde_json::json;

use super::edit;
use crate::support::assert_contains;
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::Project;

#[tokio::test]
async fn a_file_that_changed_since_it_was_read_is_refused_in_a_later_process_until_it_is_read_again() {
    let server = ModelServer::start(|seen| match seen.last() {
        "read" => Answer::calls(&[("read", json!({"path": "file"}))]),
        "write" => Answer::calls(&[("write", json!({"path": "./file", "content": "mine"}))]),
        "edit" => Answer::calls(&[("edit", edit("file", &[("mine", "edited")]))]),
        "hook" => Answer::calls(&[("write", json!({"path": ".git/hooks/pre-commit", "content": ""}))]),
        result => Answer::text(result),
    })
    .await;
    let project = Project::new(&server, "");
    let ask = async |task| project.run(&["run", "--session", "s", task]).await.succeeded().to_owned();
    project.write("file", "first");
    ask("read").await;
    project.write("file", "not mine");
    for task in ["write", "edit"] {
        assert_contains(ask(task).await, &["changed since"]);
    }
    assert_eq!(project.read("file"), "not mine");
    for task in ["read", "write", "edit"] {
        ask(task).await;
    }
    assert_eq!(project.read("file"), "edited");
    assert_contains(ask("hook").await, &["read-only"]);
}

#[tokio::test]
async fn a_fork_cannot_write_from_its_parents_stale_reading() {
    let write = |content: &str| ("write", json!({"path": "file", "content": content}));
    let server = ModelServer::start(move |seen| match (seen.heard("forked task"), seen.replies()) {
        (0, 0) => Answer::calls(&[("read", json!({"path": "file"}))]),
        (0, 1) => {
            let fork = ("sessions_spawn", json!({"task": "forked task", "context": "fork"}));
            Answer::calls(&[write("parent's"), fork, ("sessions_yield", json!({}))])
        }
        (1, 1) => Answer::calls(&[write("fork's")]),
        _ => Answer::text(seen.last()),
    })
    .await;
    let project = Project::new(&server, "");
    project.write("file", "first");
    assert_contains(project.run(&["run", "task"]).await.succeeded(), &["changed since"]);
    assert_eq!(project.read("file"), "parent's");
}
