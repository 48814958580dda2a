//! What a new worktree has.

use serde_json::json;

use super::fixture::{FIRST, Fixture};
use crate::support::assert_contains;

const STATE: &str = "git status --porcelain; git diff; git diff --cached; git rev-parse HEAD; git stash list";

#[tokio::test]
async fn it_starts_from_the_parents_files_and_its_branch_has_only_the_childs_change() {
    let edits = "echo edited >> a; git rm -q b; echo staged > c; git add c; mkdir d; echo new > 'd/ü x'";
    let Some(fixture) = Fixture::sandboxed(&format!("{FIRST}; {edits}"), "").await else { return };
    let before = fixture.shell(STATE).await;
    let steps = json!(["echo 1 > one; git add one; git commit -qm Own; echo 2 > two; tail -qn1 a c d/*; ls"]);
    let child = fixture.child(steps).await;
    assert_eq!(child.saw(), "edited\nstaged\nnew\na\nc\nd\none\ntwo");
    assert_eq!(fixture.shell(STATE).await, before);
    assert_eq!(child.files(), &json!(["A one", "A two"]));
    assert_contains(&child.heard, &["\n  A one\n  A two\n"]);

    let branch = child.branch();
    assert_eq!(fixture.shell(&format!("git diff --name-only main {branch}")).await, "one\ntwo");
    assert_eq!(fixture.shell(&format!("git log --format=%s {branch}~")).await, "Own\nFirst");
    assert_eq!(
        fixture.shell(&format!("git merge -q {branch}; cat one two; tail -n1 a")).await,
        "1\n2\nedited"
    );
}

#[tokio::test]
async fn a_file_that_both_changed_has_the_parents_edit_in_the_base() {
    let fixture = Fixture::new(&format!("{FIRST}; echo parent >> a; echo parent >> b")).await;
    let child = fixture.child(json!(["echo child >> a"])).await;
    let (base, commit) = (child.worktree("base"), child.worktree("commit"));
    assert_eq!(fixture.shell(&format!("git diff -U0 {base} {commit} | tail -n+6")).await, "+child");
    assert_eq!(fixture.shell(&format!("git diff --name-only main {commit}")).await, "a");
}

#[tokio::test]
async fn no_secret_of_the_parents_or_the_childs_enters_the_repository() {
    let script = format!("{FIRST}; echo TOKEN=hunter2 | tee .env x.tfvars; echo '!.env*' > .gitignore");
    let config = "hide = [\"*.tfvars\"]\nread = [\"~/app/.env\"]";
    let unconfined = Fixture::with(&script, "none", config).await;
    for fixture in [unconfined].into_iter().chain(Fixture::sandboxed(&script, config).await) {
        let child = fixture.child(json!(["echo TOKEN=hunter$((3)) > .env.local; echo 1 > one"])).await;
        assert_eq!(child.files(), &json!(["A one"]));
        assert_contains(&child.heard, &["left out: .env.local"]);
        assert_eq!(
            fixture.shell("git cat-file --batch-all-objects --batch | grep -ac 'hunter[23]' || true").await,
            "0"
        );
    }
}

#[tokio::test]
async fn a_nested_child_starts_from_its_parents_worktree_which_can_merge_its_branch() {
    let script = format!("{FIRST}; echo user > draft");
    let Some(fixture) = Fixture::sandboxed(&script, "[limits]\nmax_spawn_depth = 2").await else { return };
    let merge = "git merge -q $(git branch --no-merged | grep broodline/)";
    let child = fixture.child(json!(["echo middle > middle", ["cat draft middle > inner"], merge])).await;
    assert_eq!(child.files(), &json!(["A inner", "A middle"]), "{}", child.heard);
    let merged = fixture.shell(&format!("git merge -q {}; cat inner; git status -s", child.branch())).await;
    assert_eq!(merged, "user\nmiddle\n?? draft");
}

#[tokio::test]
async fn it_lies_outside_the_repository_even_if_the_state_does_not() {
    let fixture = Fixture::new(FIRST).await;
    fixture.run(&["--state", "state", "run", &json!([["echo 1 > one"]]).to_string()]).await.succeeded();
    assert_eq!(fixture.shell(&format!("find . -name one; cat {}/one", fixture.folder().await)).await, "1");
}

#[tokio::test]
async fn it_gets_the_ignored_files_that_worktreeinclude_names() {
    let files = "mkdir -p data/old deps/x certs; printf '*.local\\ndata/\\ndeps/\\ncerts/\\n' > .gitignore
        touch a.local b.local data/1 data/old/2 deps/x/a.local certs/dev certs/prod; ln -s 1 data/link";
    let fixture = Fixture::new(&format!("{FIRST}; {files}")).await;
    let list = "\u{feff}a.local\r\n# A comment\r\ndata/\r\n!data/old/2\r\ncerts/dev\r\nb\r\n";
    fixture.project.write("app/.worktreeinclude", list);
    let child = fixture.child(json!(["find * ! -type d | sort"])).await;
    assert_eq!(child.saw(), "a\na.local\nb\ncerts/dev\ndata/1\ndata/link");
    fixture.assert_is_tidy().await;
}

#[tokio::test]
async fn an_included_secret_stays_hidden_under_any_name() {
    let files = "mkdir local; echo TOKEN=hunter2 | tee .env local/x; ln -s local/x .env.test
        printf '.env*\\nlocal/\\n' > .gitignore; printf '.env\\nlocal/\\n' > .worktreeinclude";
    let Some(fixture) = Fixture::sandboxed(&format!("{FIRST}; {files}"), "").await else { return };
    let child = fixture.child(json!(["echo 1 > one; cat .env local/x; true"])).await;
    assert_contains(child.saw(), &["hides this secret"]);
    assert!(!child.heard.contains("hunter2"));
    assert_eq!(fixture.shell(&format!("cat {}/.env", child.worktree("folder"))).await, "TOKEN=hunter2");
}

#[tokio::test]
async fn the_setup_runs_first_in_the_sandbox_and_is_not_the_childs_work() {
    let setup = "[worktree]\nsetup = 'echo locked >> b; echo made | tee new built; touch ../escaped; true'";
    let script = format!("{FIRST}; echo built > .gitignore");
    let Some(fixture) = Fixture::sandboxed(&script, setup).await else { return };
    assert_eq!(fixture.child(json!(["cat b new built"])).await.saw(), "b\nlocked\nmade\nmade");
    fixture.assert_is_tidy().await;
    let child = fixture.child(json!(["echo 1 > one"])).await;
    assert_eq!(fixture.shell(&format!("git diff --name-only main {}", child.branch())).await, "one");
}

#[tokio::test]
async fn a_setup_that_fails_or_hangs_ends_the_child_with_the_cause() {
    let cases = [
        ("setup = 'echo no such package >&2; exit 3'", ["exit status: 3", "no such package"]),
        ("setup = 'tail -f /dev/null'\ntimeout = '1ms'", ["timed out", "tail -f"]),
    ];
    for (table, causes) in cases {
        let fixture = Fixture::with(FIRST, "none", &format!("[worktree]\n{table}")).await;
        let child = fixture.child(json!(["echo 1 > one"])).await;
        assert_contains(&child.heard, &["error (worktree)", "setup command", causes[0], causes[1]]);
        fixture.assert_is_tidy().await;
    }
}

#[tokio::test]
async fn untracked_files_past_the_limit_are_refused_by_name() {
    let fixture = Fixture::new(&format!("{FIRST}; truncate -s 3G weights.bin")).await;
    assert_contains(
        fixture.child(json!(["true"])).await.heard,
        &["error (worktree)", "2 GiB", "weights.bin"],
    );
}
