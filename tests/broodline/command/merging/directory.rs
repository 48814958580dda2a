//! `merge: true`, which lands in the parent's working files.

use super::{BEFORE_ODD_CHANGE, ODD_CHANGE, Repository};
use crate::support::assert_contains;

#[tokio::test]
async fn children_edit_the_parents_files_and_leave_its_index_and_history_alone() {
    let repository = Repository::new("echo a >private").await;
    repository.sh("sed -i 5s/5/mine/ list; git add list; echo draft >draft; chmod 600 private").await;
    let history = repository.history().await;
    let tasks = ["sed -i 1s/1/top/ list", "sed -i '$s/10/end/' list", "echo more >>draft; echo b >private"];
    let expected = repository.files_after(&tasks.join("; ")).await;
    let run = repository.run(&["run", &format!("merge: {}", tasks.join(" ;; "))]).await;
    run.succeeded();
    assert_contains(&run.stderr, &["3 change(s) landed in the workspace."]);
    assert_eq!((repository.files().await, repository.history().await), (expected, history));
    assert_eq!(repository.sh("stat -c %a private").await, "600");
    repository.assert_cleaned_up().await;
}

#[tokio::test]
async fn renames_modes_links_binary_files_and_odd_names_land_in_the_default_sandbox() {
    let repository = Repository::with_config("[exec]\nask = \"never\"\n", BEFORE_ODD_CHANGE).await;
    let expected = repository.files_after(ODD_CHANGE).await;
    repository.project.run(&["run", &format!("merge: {ODD_CHANGE}")]).await.succeeded();
    assert_eq!(repository.files().await, expected);
    assert!(!repository.path("gone").exists());
    repository.assert_cleaned_up().await;
}

#[tokio::test]
async fn an_edit_at_any_moment_of_a_landing_is_kept() {
    let edit = "user 'sed -i 1s/1/mine/ list'";
    // The last comes after git's last look at the files, so only the exchange itself can find it.
    let moments = [
        ("*checkout-index*--prefix*", 1, edit.to_owned()),
        ("*ls-files*--modified*", 1, edit.to_owned()),
        ("*ls-files*--modified*", 2, format!(r#"/usr/bin/git "$@"; {edit}; exit"#)),
    ];
    let tries = moments.map(|(pattern, nth, action)| async move {
        let repository = Repository::new("echo a >a; echo b >b").await;
        repository.step_in(pattern, nth, &action).await;
        repository
            .run(&["run", "merge: rm a; echo more >>b; echo new >c; echo end >>list"])
            .await
            .succeeded();
        assert_eq!(
            repository.sh("cat b c list | xargs").await,
            "b more new mine 2 3 4 5 6 7 8 9 10 end",
            "{action}"
        );
        assert!(!repository.path("a").exists());
        repository.assert_cleaned_up().await;
    });
    futures_util::future::join_all(tries).await;
}

#[tokio::test]
async fn a_file_that_is_never_still_does_not_starve_a_landing() {
    let repository = Repository::new("").await;
    repository.run(&["run", "--worktree", "--session", "job", "touch new"]).await.succeeded();
    let check = format!("echo line >>{}", repository.path("growing").display());
    repository.run(&["merge", "job", "--check", &check]).await.succeeded();
    assert_eq!(repository.sh("git status --porcelain | xargs").await, "?? growing ?? new");
}

#[tokio::test]
async fn files_that_git_does_not_watch_are_never_overwritten() {
    let repository = Repository::new("echo default >settings").await;
    repository.sh("git update-index --assume-unchanged settings; echo mine >settings").await;
    // The ignored file appears only after the change has been saved.
    repository.step_in("*ls-files*--modified*", 1, "user 'echo mine >run.log'").await;
    let heard = repository.run(&["run", "merge: echo theirs >settings"]).await;
    assert_contains(heard.succeeded(), &["error (merge)", "settings", "told to overlook"]);

    repository.sh(&format!("rm run.log {}", repository.aside("calls"))).await;
    repository.step_in("*checkout-index*--prefix*", 1, "user 'echo mine >run.log'").await;
    let heard =
        repository.run(&["run", "merge: touch other; echo theirs >run.log; git add -f run.log"]).await;
    assert_contains(heard.succeeded(), &["error (merge)", "would overwrite run.log"]);
    assert_eq!(repository.sh("cat settings run.log; git status --porcelain").await, "mine\nmine");
}

#[tokio::test]
async fn files_pass_through_the_filters_that_the_change_itself_sets() {
    let repository = Repository::new("echo '*.md text' >.gitattributes").await;
    repository.sh("for way in clean smudge; do git config filter.rot.$way 'tr a-z n-za-m'; done").await;
    let task = "merge: echo '*.big filter=rot eol=crlf' >>.gitattributes; echo plain >data.big";
    repository.run(&["run", task]).await.succeeded();
    assert_eq!(repository.read("data.big"), "plain\r\n");
}

#[tokio::test]
async fn work_in_a_submodule_lands_in_its_files() {
    let repository = Repository::new("").await;
    repository.add_submodule().await;
    repository.sh("sed -i 5s/5/mine/ sub/list").await;
    let head = repository.sh("git -C sub rev-parse HEAD").await;
    let task = "merge: sed -i 1s/1/top/ sub/list ;; sed -i '$s/10/end/' sub/list; touch sub/new";
    repository.run(&["run", task]).await.succeeded();
    assert_eq!(repository.sh("xargs <sub/list").await, "top 2 3 4 mine 6 7 8 9 end");
    assert_eq!(
        repository.sh("cd sub; git rev-parse HEAD; git status --porcelain").await,
        format!("{head}\n M list\n?? new")
    );
}

#[tokio::test]
async fn a_grandchilds_change_reaches_the_branch_through_its_parents_worktree() {
    let repository = Repository::new("").await;
    repository.run(&["run", "--merge", "work", "merge: echo a >>list ;; echo b >>list"]).await.succeeded();
    assert_eq!(repository.sh("git show work:list | tail -2 | sort; git status --porcelain").await, "a\nb");
    repository.assert_cleaned_up().await;
}
