//! `memory_search` and `memory_get`, as a model calls them.

use std::os::unix::fs::symlink;

use broodline::context::memory::{MemoryGet, MemorySearch};
use broodline::store::Memory;
use broodline::testing::ScriptedModel;
use broodline::tools::Workspace;
use broodline::{Agent, Reply, Supervisor, Tool, ToolStatus};
use serde_json::{Value, json};

use super::{lines, notes, project};
use crate::support::assert_contains;
use crate::support::project::Project;
use crate::support::rig::results;

async fn call_in(
    project: &Project,
    workspace: Option<&str>,
    tool: &'static str,
    arguments: Value,
) -> Result<String, String> {
    let model = ScriptedModel::new(move |turn| {
        let reply = if turn.replies() == 0 { Reply::call(tool, &arguments) } else { Reply::text("done") };
        std::future::ready(Ok(reply))
    });
    let (search, get) = (MemorySearch::new(notes(project)), MemoryGet::new(notes(project)));
    assert!(search.replay_safe() && get.replay_safe());
    let agent = Agent::new(model).tool(search).tool(get);
    let supervisor = Supervisor::builder(Memory::new()).agent("main", agent).start().await.unwrap();
    let mut spawn = supervisor.spawn("main", "task");
    if let Some(workspace) = workspace {
        spawn = spawn.setting(Workspace::SETTING, project.path(workspace).to_str().unwrap());
    }
    let session = spawn.await.unwrap();
    session.wait().await.unwrap();
    let (status, output) = results(&session).await.remove(0);
    if status == ToolStatus::Ok { Ok(output) } else { Err(output) }
}

async fn get(project: &Project, arguments: Value) -> Result<String, String> {
    call_in(project, None, "memory_get", arguments).await
}

#[tokio::test]
async fn memory_search_shows_hits_and_what_is_left_out() {
    let project =
        project(&[("MEMORY.md", "# Pets\n\nA walrus.\n"), ("memory/a.md", "The walrus was fed at noon.")]);
    let search = async |arguments| call_in(&project, None, "memory_search", arguments).await;
    assert_eq!(
        search(json!({"query": "walrus", "maxResults": 1, "corpus": "memory"})).await.unwrap(),
        "[MEMORY.md, lines 1-3, score 0.88]\n# Pets\n\nA walrus.\n\n[1 more match.]\n\n\
         [Keyword search only: no embedding model is set.]"
    );
    assert_contains(
        search(json!({"query": "walrus", "minScore": 0.95})).await.unwrap(),
        &["No notes match."],
    );
    assert_contains(
        search(json!({"query": "walrus", "minScore": 35})).await.unwrap_err(),
        &["between 0 and 1"],
    );
}

#[tokio::test]
async fn a_session_has_the_notes_of_its_own_workspace() {
    let project = project(&[("MEMORY.md", "walrus here")]);
    project.write("other/MEMORY.md", "walrus there");
    for (workspace, text) in [(None, "walrus here"), (Some("other"), "walrus there")] {
        let found = call_in(&project, workspace, "memory_search", json!({"query": "walrus"})).await.unwrap();
        assert_eq!(found.lines().filter(|line| line.contains("walrus")).collect::<Vec<_>>(), [text]);
        assert_eq!(
            call_in(&project, workspace, "memory_get", json!({"path": "MEMORY.md"})).await.unwrap(),
            text
        );
    }
}

#[tokio::test]
async fn memory_get_gives_a_bounded_page() {
    let project = project(&[
        ("MEMORY.md", "\u{feff}one\r\ntwo\r\nthree\r\n"),
        ("memory/long.md", &lines(1..=700)),
        ("memory/wide.md", &"猫".repeat(20_000)),
        ("memory/empty.md", ""),
    ]);
    for path in ["MEMORY.md", "./memory.md", project.path("work/MEMORY.md").to_str().unwrap()] {
        assert_eq!(get(&project, json!({"path": path})).await.unwrap(), "one\ntwo\nthree\n");
    }
    assert_eq!(
        get(&project, json!({"path": "MEMORY.md", "from": 2, "lines": 1})).await.unwrap(),
        "two\n[Lines 2-2 of 3. For more, use from=3.]"
    );
    assert_eq!(
        get(&project, json!({"path": "memory/long.md"})).await.unwrap(),
        lines(1..=625) + "[Lines 1-625 of 700. For more, use from=626.]"
    );
    assert_contains(
        get(&project, json!({"path": "memory/wide.md"})).await.unwrap(),
        &["猫\n[Line 1 is cut at"],
    );
    assert_eq!(get(&project, json!({"path": "memory/empty.md"})).await.unwrap(), "[Empty.]");
    assert_contains(
        get(&project, json!({"path": "MEMORY.md", "from": 4})).await.unwrap_err(),
        &["after 3 lines"],
    );
    assert!(!project.path("index").exists());
}

#[tokio::test]
async fn memory_get_reads_nothing_but_notes() {
    let project = project(&[("README.md", "private"), ("memory/keys.txt", "private")]);
    project.write("outside/MEMORY.md", "private");
    symlink("../../outside", project.path("work/memory/away")).unwrap();
    let absolute = project.path("outside/MEMORY.md");
    let others =
        ["README.md", "memory/keys.txt", "memory/../README.md", "../outside/MEMORY.md", "memory", ""];
    for path in others.into_iter().chain(absolute.to_str()) {
        assert_contains(get(&project, json!({"path": path})).await.unwrap_err(), &["there is no such note"]);
    }
    assert_contains(
        get(&project, json!({"path": "memory/away/MEMORY.md"})).await.unwrap_err(),
        &["is a link"],
    );
}
