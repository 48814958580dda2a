//! Secrets and other agents' configs in the workspace. The suite runs these on each backend that can mask a file.

use std::fs;
use std::os::unix::fs::symlink;

use broodline::tools::Workspace;
use serde_json::json;

use super::Fixture;
use crate::support::assert_contains;
use crate::support::caller::Caller;
use crate::support::project::{Project, Running};

const SECRET: &str = "TOKEN=hunter2\n";
const KEY: &str = "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n-----END OPENSSH PRIVATE KEY-----\n";
pub(super) const COMMIT: &str = "git -c user.name=Someone -c user.email=someone@localhost commit -qm first";

/// Runs a script in the workspace, as the user would.
pub(super) async fn as_user(project: &Project, script: &str) -> String {
    let mut shell = project.program("sh");
    shell.args(["-ec", script]).current_dir(project.path("work"));
    Running::from(&mut shell).finish().await.succeeded().to_owned()
}

pub(super) fn write_all(project: &Project, files: &[(&str, &str)]) {
    for (path, content) in files {
        project.write(&format!("work/{path}"), content);
    }
}

async fn assert_hidden(caller: &mut Caller, path: &str) {
    let calls = [
        ("read", json!({"path": path})),
        ("grep", json!({"pattern": ".", "path": path})),
        ("write", json!({"path": path, "content": "x"})),
        ("edit", json!({"path": path, "edits": [{"oldText": "hunter2", "newText": "x"}]})),
        ("apply_patch", json!({"input": format!("*** Begin Patch\n*** Delete File: {path}\n*** End Patch")})),
    ];
    for (tool, arguments) in calls {
        assert_contains(caller.call(tool, arguments).await.unwrap_err(), &["hidden", "`[sandbox] read`"]);
    }
    let said = caller.exec(&format!("cat '{path}'")).await.unwrap_or_else(|failure| failure);
    assert!(!said.contains("hunter2"), "{path}: {said}");
}

pub(super) async fn secrets_are_hidden_from_every_tool_under_every_name(fixture: Fixture) {
    let project = &fixture.project;
    let secrets = [
        (".env", SECRET),
        ("api/deep/.env.local", SECRET),
        ("prod.env", SECRET),
        ("certs/server.pem", KEY),
        ("deploy_key", KEY),
        ("deploy", KEY),
        ("id_ed25519.old", KEY),
        ("privkey.pem.orig", KEY),
        ("private_key.txt", KEY),
        ("prod.env.bak", SECRET),
        ("prod.env.2024-01-31~", SECRET),
        ("example.com.env", SECRET),
        ("sample-app.env", SECRET),
        ("settings/live.txt", SECRET),
        (".broodline/store.db", SECRET),
    ];
    write_all(project, &secrets);
    symlink("settings/live.txt", project.path("work/.env.live")).unwrap();
    symlink(".env", project.path("work/soft")).unwrap();
    fs::hard_link(project.path("work/.env"), project.path("work/hard")).unwrap();
    let mut caller = fixture.caller().await;
    for path in secrets.map(|(path, _)| path).into_iter().chain([".env.live", "soft", "hard"]) {
        assert_hidden(&mut caller, path).await;
    }
    assert_contains(caller.exec("cat .env").await.unwrap(), &["`[sandbox] read`"]);
    assert_eq!(caller.call("grep", json!({"pattern": "hunter2"})).await.unwrap(), "[No matches.]");
    assert_eq!(caller.call("find", json!({"pattern": "*"})).await.unwrap(), "ledger\n");

    write_all(project, &[("later/.env", SECRET)]);
    assert_hidden(&mut caller, "later/.env").await;
    for change in ["echo > .env", "rm .env", "mv .env plain", "ln .env plain", "mv api node_modules"] {
        caller.exec(change).await.unwrap_err();
    }
    caller.exec("rm .env.live; touch api/pyvenv.cfg api/CACHEDIR.TAG").await.unwrap();
    assert_eq!(caller.exec("grep -r hunter2 .; echo $?").await.unwrap(), "1\n");
    assert_eq!(project.read("work/.env"), SECRET);

    caller.exec("chmod 100 later").await.unwrap();
    let mut after_restart = fixture.caller().await;
    assert_hidden(&mut after_restart, "later/.env").await;
    as_user(project, "chmod 700 later").await;
}

pub(super) async fn what_only_looks_like_a_secret_is_open(fixture: Fixture) {
    let certificate = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n";
    let tracked = [(".env.test", SECRET), ("tests/key.pem", KEY)];
    let untracked = [
        (".env.example", SECRET),
        ("api/.env.local.sample", SECRET),
        (".env/pyvenv.cfg", "home = /usr/bin\n"),
        (".env/lib/site-packages/certifi/cacert.pem", certificate),
        ("ca.pem", certificate),
        ("node_modules/https/test/key.pem", KEY),
        (".environment", "plain\n"),
        (".env.example.bak", SECRET),
        ("app.sample.env", SECRET),
        ("parse.py", KEY),
        ("NOTES", "A key starts with\n-----BEGIN PRIVATE KEY-----\nand goes on in base64.\n"),
    ];
    write_all(&fixture.project, &tracked);
    as_user(&fixture.project, &format!("git init -q; git add -A; {COMMIT}")).await;
    write_all(&fixture.project, &untracked);
    let mut caller = fixture.caller().await;
    for (path, content) in tracked.into_iter().chain(untracked) {
        assert_eq!(caller.call("read", json!({"path": path})).await.unwrap(), content);
        assert_eq!(caller.exec(&format!("cat {path}")).await.unwrap(), content);
    }
    caller.exec("echo A=1 > .env.test").await.unwrap();
    assert_eq!(caller.exec("cat .env.test").await.unwrap(), "A=1\n");

    as_user(&fixture.project, "git rm -q --cached tests/key.pem").await;
    assert_hidden(&mut caller, "tests/key.pem").await;
    as_user(&fixture.project, "git add tests/key.pem").await;
    assert_eq!(caller.exec("cat tests/key.pem").await.unwrap(), KEY);
}

pub(super) async fn git_and_loaders_work_beside_a_secret_and_staging_it_does_not_open_it(fixture: Fixture) {
    as_user(&fixture.project, &format!("git init -q; git add -A; {COMMIT}")).await;
    write_all(&fixture.project, &[(".env", SECRET), ("a [b]/.env", SECRET), ("c/.env", SECRET)]);
    let mut caller = fixture.caller().await;
    let work = "source .env && echo > new && git add -A && git status --short";
    assert_eq!(caller.exec(work).await.unwrap(), "A  new\n");
    if fixture.sandbox.name() == Some("namespaces") {
        caller.exec("git mv new c/new").await.unwrap();
    }
    caller.exec("git add -f .env; git add -fN 'a [b]/.env'").await.unwrap();
    caller
        .exec("git update-index --add --cacheinfo 100644,$(git hash-object -w ledger),c/.env")
        .await
        .unwrap();
    assert_hidden(&mut caller, "c/.env").await;
    let mut after_restart = fixture.caller().await;
    for path in [".env", "a [b]/.env"] {
        assert_hidden(&mut after_restart, path).await;
    }
}

pub(super) async fn the_user_hides_by_pattern_and_opens_by_name(mut fixture: Fixture) {
    write_all(&fixture.project, &[("data/rows", SECRET)]);
    as_user(&fixture.project, &format!("git init -q; git add -A; {COMMIT}")).await;
    let files = [".env", "api/.env", "a/prod.tfvars", "node_modules/b.tfvars", "private/notes"];
    write_all(&fixture.project, &files.map(|path| (path, SECRET)));
    fixture.sandbox =
        fixture.sandbox.clone().read(fixture.project.path("work/.env")).read(fixture.project.path("work"));
    let mut workspace = fixture.workspace();
    for pattern in ["*.tfvars", "./private/", "data"] {
        workspace = workspace.hide_matching(pattern).unwrap();
    }
    let mut caller = Caller::in_workspace(&workspace).await;
    for path in files[1..].iter().chain(&["data/rows"]) {
        assert_hidden(&mut caller, path).await;
    }
    caller.call("write", json!({"path": "new.tfvars", "content": ""})).await.unwrap_err();
    assert_eq!(caller.call("read", json!({"path": ".env"})).await.unwrap(), SECRET);
    assert_eq!(caller.exec("cat .env").await.unwrap(), SECRET);
    assert_contains(caller.exec("echo > .env").await.unwrap_err(), &["`[sandbox] write`"]);
    // A hidden directory that git tracks must not look deleted.
    let staged = caller.exec("echo > new; git add -A 2>/dev/null; git diff --cached --name-only").await;
    assert_eq!(staged.unwrap(), "new\n");
}

pub(super) async fn patterns_hold_from_their_anchor_in_every_workspace(fixture: Fixture) {
    let project = &fixture.project;
    as_user(project, &format!("git init -q; git add -A; {COMMIT}; git worktree add -q ../tree")).await;
    for checkout in ["work", "tree"] {
        for (path, content) in
            [("a.tfvars", SECRET), ("secrets/a.json", SECRET), ("private/a", SECRET), ("src/a", "")]
        {
            project.write(&format!("{checkout}/{path}"), content);
        }
        for (dir, path) in [("src", None), ("secrets", Some("a.json")), ("private", Some("a"))] {
            let mut workspace =
                Workspace::new(project.path(checkout).join(dir)).sandbox(fixture.sandbox.clone());
            for pattern in ["*.tfvars", "secrets/*.json", "priv*/"] {
                workspace = workspace.hide_matching(pattern).unwrap();
            }
            let mut caller = Caller::in_workspace(&workspace.anchor_patterns(project.path("work"))).await;
            assert_eq!(caller.exec("grep -r hunter2 .. ../../work; echo $?").await.unwrap(), "1\n");
            if let Some(path) = path {
                assert_hidden(&mut caller, path).await;
            }
        }
    }
}

pub(super) async fn an_agent_keeps_its_own_env_file_until_the_user_fills_it_in(fixture: Fixture) {
    write_all(&fixture.project, &[(".env.example", "PORT=80\nTOKEN=\n"), ("old.env", SECRET)]);
    as_user(&fixture.project, &format!("git init -q; git add ledger .env.example; {COMMIT}")).await;
    let mut caller = fixture.caller().await;
    caller.exec("cp .env.example .env").await.unwrap();
    caller
        .call("edit", json!({"path": ".env", "edits": [{"oldText": "80", "newText": "81"}]}))
        .await
        .unwrap();
    caller.exec("sed -i s/TOKEN=/TOKEN=dummy/ .env").await.unwrap();
    caller.call("write", json!({"path": "api/.env", "content": "A=1\n"})).await.unwrap();
    let shown = caller.exec("cat .env api/.env; git status --short").await;
    assert_eq!(shown.unwrap(), "PORT=81\nTOKEN=dummy\nA=1\n");

    write_all(&fixture.project, &[(".env", SECRET)]);
    assert_hidden(&mut caller, ".env").await;
    caller.exec(": old.env .env TOKEN hunter2").await.unwrap();
    for path in [".env", "old.env"] {
        assert_hidden(&mut caller, path).await;
    }
}

pub(super) async fn a_worktree_in_a_hidden_folder_works_and_sees_no_secret_of_the_main_checkout(
    mut fixture: Fixture,
) {
    let project = &fixture.project;
    as_user(project, &format!("git init -q; git add -A; {COMMIT}; git worktree add -q .broodline/tree"))
        .await;
    let files = [".env", "x.tfvars", ".broodline/store.db", ".broodline/tree/.env"];
    write_all(project, &files.map(|path| (path, SECRET)));
    write_all(project, &[(".broodline/skills/one", "shown")]);
    fixture.sandbox = fixture.sandbox.read(project.path("work/.broodline/skills"));
    let workspace =
        Workspace::new(project.path("work/.broodline/tree")).hide(project.path("work/.broodline"));
    let workspace = workspace.hide_matching("/x.tfvars").unwrap().sandbox(fixture.sandbox);
    let mut caller = Caller::in_workspace(&workspace).await;
    assert_hidden(&mut caller, ".env").await;
    assert_eq!(caller.exec("grep -r hunter2 ../..; echo $?; git status --short").await.unwrap(), "1\n");
    assert_eq!(caller.exec("cat ../skills/one").await.unwrap(), "shown");
    assert_eq!(caller.call("read", json!({"path": "../skills/one"})).await.unwrap(), "shown");
    caller.call("write", json!({"path": "new", "content": ""})).await.unwrap();
}

pub(super) async fn other_agents_configs_are_read_only_whether_or_not_they_exist(mut fixture: Fixture) {
    let existing = [".claude/settings.json", ".claude/hooks/stop.sh", "shared/tasks.json"];
    write_all(&fixture.project, &existing.map(|path| (path, "kept")));
    write_all(&fixture.project, &[(".cursor/rules/style", "")]);
    symlink("shared/tasks.json", fixture.project.path("work/opencode.json")).unwrap();
    fixture.sandbox = fixture.sandbox.clone().write(fixture.project.path("work/.cursor/rules"));
    let absent = [
        ".mcp.json",
        ".claude/settings.local.json",
        ".codex/config.toml",
        ".cursor/mcp.json",
        ".broodline/token",
    ];
    let mut caller = fixture.caller().await;
    for path in existing.iter().chain(&absent) {
        caller.call("write", json!({"path": path, "content": "x"})).await.unwrap_err();
        let _ = caller.exec(&format!("mkdir -p $(dirname {path}); echo changed > {path}")).await;
        let now = fs::read_to_string(fixture.project.path("work").join(path)).ok();
        assert_eq!(now.as_deref(), existing.contains(path).then_some("kept"), "{path}");
    }
    caller.call("write", json!({"path": ".cursor/rules/style", "content": "a"})).await.unwrap();
    caller.exec("printf b >> .cursor/rules/style").await.unwrap();
    assert_eq!(fixture.project.read("work/.cursor/rules/style"), "ab");
}

#[tokio::test]
async fn a_file_that_is_swapped_for_a_link_during_a_call_does_not_lead_to_a_secret() {
    let project = Project::empty();
    write_all(&project, &[(".env", SECRET)]);
    let mut caller = Caller::in_workspace(&Workspace::new(project.path("work"))).await;
    let swap = "import os\nwhile True: open('a', 'w').write('plain'); os.rename('a', 'file'); os.symlink('.env', 'b'); os.rename('b', 'file')";
    let command = json!({"command": "python3 -c \"$SWAP\"", "env": {"SWAP": swap}, "background": true});
    caller.call("exec", command).await.unwrap();
    caller.exec("until [ -e file ]; do sleep 0.01; done").await.unwrap();
    for limit in 1..100 {
        if let Ok(content) = caller.call("read", json!({"path": "file", "limit": limit})).await {
            assert_eq!(content, "plain");
        }
    }
    caller.finish().await;
}

#[tokio::test]
async fn file_tools_find_a_new_secret_in_a_large_tree_that_was_just_scanned() {
    let project = Project::empty();
    for number in 0..200 {
        project.write(&format!("work/{number}/file"), "plain");
    }
    let mut caller = Caller::in_workspace(&Workspace::new(project.path("work"))).await;
    assert_eq!(caller.call("read", json!({"path": "7/file"})).await.unwrap(), "plain");
    write_all(&project, &[("7/.env", SECRET)]);
    assert_contains(caller.call("read", json!({"path": "7/.env"})).await.unwrap_err(), &["hidden"]);
    write_all(&project, &[("8/.env", SECRET)]);
    fs::hard_link(project.path("work/8/.env"), project.path("work/hard")).unwrap();
    assert_contains(caller.call("read", json!({"path": "hard"})).await.unwrap_err(), &["hidden"]);
}
