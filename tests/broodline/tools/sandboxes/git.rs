//! Everyday git work beside guarded files, and workspaces that are guarded themselves.

use broodline::tools::Workspace;
use serde_json::json;

use super::Fixture;
use super::secrets::{COMMIT, as_user, write_all};
use crate::support::assert_contains;
use crate::support::caller::Caller;

pub(super) async fn a_workspace_in_a_guarded_directory_is_guarded(fixture: Fixture) {
    let project = &fixture.project;
    as_user(project, &format!("git init -q; git add -A; {COMMIT}; git worktree add -q .claude/trees/one"))
        .await;
    let caller_in = async |dir: &str| {
        let workspace = Workspace::new(project.path("work").join(dir)).read_only_name(".git");
        Caller::in_workspace(&workspace.sandbox(fixture.sandbox.clone())).await
    };
    let guarded = [
        (".git", "config"),
        (".git/hooks", "pre-commit"),
        (".claude", "settings.json"),
        (".claude/hooks", "stop.sh"),
        (".vscode", "tasks.json"),
    ];
    for (dir, file) in guarded {
        let path = format!("work/{dir}/{file}");
        project.write(&path, "# kept");
        let mut caller = caller_in(dir).await;
        assert_contains(
            caller.call("write", json!({"path": file, "content": "x"})).await.unwrap_err(),
            &["read-only"],
        );
        let _ = caller.exec(&format!("echo x > {file}")).await;
        assert_eq!(project.read(&path), "# kept", "{path}");
    }

    let mut in_worktree = caller_in(".claude/trees/one").await;
    in_worktree.call("write", json!({"path": "new", "content": ""})).await.unwrap();
    in_worktree.exec("echo > new").await.unwrap();
}

pub(super) async fn git_leaves_untracked_guarded_files_alone(fixture: Fixture) {
    as_user(&fixture.project, &format!("git init -q; git add -A; {COMMIT}")).await;
    let guarded = [".mcp.json", ".claude/settings.local.json", ".vscode/tasks.json"];
    write_all(&fixture.project, &guarded.map(|path| (path, "{}")));
    let work = "echo > new; git stash -qu && git stash pop >/dev/null && git status --short && git clean -fd";
    assert_eq!(fixture.caller().await.exec(work).await.unwrap(), "?? new\nRemoving new\n");
    assert_eq!(guarded.map(|path| fixture.project.read(&format!("work/{path}"))), ["{}"; 3]);
}

pub(super) async fn a_checkout_that_cannot_update_a_guarded_file_says_so(fixture: Fixture) {
    let branches = format!(
        "git init -qb main; mkdir .vscode; echo 1 | tee .mcp.json .vscode/settings.json; git add -A; {COMMIT}
         git checkout -qb editor; echo 2 > .vscode/settings.json; {COMMIT} -a
         git checkout -qb agent; echo 2 > .mcp.json; {COMMIT} -a; git checkout -q main"
    );
    as_user(&fixture.project, &branches).await;
    let mut caller = fixture.caller().await;
    assert_eq!(caller.exec("git checkout -q editor; cat .vscode/settings.json").await.unwrap(), "2\n");
    let said = caller.exec("git checkout -q agent 2>/dev/null").await.unwrap_or_else(|failure| failure);
    assert_contains(said, &["git could not update", ".mcp.json", "`git commit -a`"]);
    assert!(!caller.exec("git checkout -q editor; true").await.unwrap().contains("could not update"));
}

pub(super) async fn only_the_programs_in_an_editors_directory_are_guarded(fixture: Fixture) {
    let exists = |path: &str| fixture.project.path("work").join(path).exists();
    let mut caller = fixture.caller().await;
    let by_link = caller.exec("mkdir other; echo {} > other/tasks.json; ln -s other .vscode").await;
    assert_contains(by_link.unwrap(), &["was put back"]);
    caller
        .exec("mkdir .idea .vscode; touch .idea/workspace.xml .vscode/{settings,tasks}.json")
        .await
        .unwrap();
    let paths = [".idea/workspace.xml", ".vscode/settings.json", ".vscode/tasks.json"];
    assert_eq!(paths.map(exists), [true, true, false]);
    caller.call("write", json!({"path": "app/.VSCode/tasks.json", "content": ""})).await.unwrap_err();
}
