//! `kill -9` between git's steps, and in the middle of them.

use futures_util::StreamExt;

use super::Repository;

const BEFORE: &str = "crash";
const AFTER: &str = r#"/usr/bin/git "$@"; crash"#;
const MOVE: &str = "*'broodline: land'*";
/// It is safe to repeat, but if it landed twice it would leave two commits.
const TASK: &str = "grep end list || echo end >>list; touch new; rm -f old";

async fn in_parallel<T>(cases: impl IntoIterator<Item = T>, run: impl AsyncFn(T)) {
    futures_util::stream::iter(cases).for_each_concurrent(4, |case| run(case)).await;
}

/// Returns whether the kill came. `meanwhile` is what the user does before the same command is run again.
async fn land_on_branch(pattern: &str, nth: usize, action: &str, meanwhile: &str) -> (Repository, bool) {
    let repository = Repository::new("touch old").await;
    repository
        .sh("git switch -qc work; touch ahead; git add ahead; git commit -qm Ahead; git switch -q main")
        .await;
    repository.step_in(pattern, nth, action).await;
    let command = ["run", "--merge", "work", "--check", "grep end list", TASK];
    let is_killed = repository.run(&command).await.code.is_none();
    if is_killed {
        repository.sh(meanwhile).await;
        // Once the run has ended, the same command would be a new one.
        if repository.rows().await.iter().all(|row| row["status"] != "ended") {
            repository.run(&command).await.succeeded();
        }
    }
    let rows = repository.rows().await;
    assert!(rows.len() == 1 && !rows[0]["landed"].is_null(), "{pattern} {nth} {action}: {rows:?}");
    assert_eq!(
        repository.sh("git status --porcelain; find .git -name '*.lock'").await,
        "",
        "{pattern} {nth}"
    );
    repository.assert_cleaned_up().await;
    (repository, is_killed)
}

async fn assert_landed_once(repository: &Repository) {
    let log = repository.sh("git log --format= --no-renames --name-status main..work | xargs").await;
    assert_eq!(log, "M list A new D old A ahead");
}

/// Returns whether the kill came.
async fn land_in_directory(pattern: &str, nth: usize, action: &str) -> bool {
    let repository = Repository::new("touch old").await;
    repository.sh("sed -i 1s/1/mine/ list").await;
    let (history, expected) =
        (repository.history().await, repository.files_after(&format!("({TASK}) >&2")).await);
    repository.step_in(pattern, nth, action).await;
    let is_killed = repository.run(&["run", &format!("merge: {TASK}")]).await.code.is_none();
    repository.run(&["resume"]).await.succeeded();
    if repository.rows().await.is_empty() {
        return is_killed;
    }
    assert_eq!(
        (repository.files().await, repository.history().await),
        (expected, history),
        "{pattern} {nth}"
    );
    repository.assert_cleaned_up().await;
    is_killed
}

#[tokio::test]
async fn a_change_lands_on_a_branch_once_wherever_git_is_cut() {
    let lock = "$GIT_DIR/refs/heads/work.lock";
    let with_empty_lock = format!("touch -d '1 minute ago' {lock}; crash");
    let with_written_lock =
        format!(r#"eval echo \${{$(($# - 1))}} >{lock}; touch -d '1 minute ago' {lock}; crash"#);
    let cuts = [
        ("*merge-tree*", BEFORE),
        ("*rev-list*--format=\\*\\ %s*", BEFORE),
        (MOVE, BEFORE),
        (MOVE, with_empty_lock.as_str()),
        (MOVE, with_written_lock.as_str()),
        (MOVE, AFTER),
    ];
    in_parallel(cuts, async |(pattern, action)| {
        let (repository, is_killed) = land_on_branch(pattern, 1, action, "").await;
        assert!(is_killed, "{pattern}");
        assert_landed_once(&repository).await;
    })
    .await;
}

#[tokio::test]
async fn a_change_that_had_landed_does_not_land_again_whatever_the_user_did_to_the_branch() {
    in_parallel(["git branch -f work main", "git merge -q work; git branch -d work"], async |meanwhile| {
        let (repository, is_killed) = land_on_branch(MOVE, 1, AFTER, meanwhile).await;
        assert!(is_killed);
        assert_eq!(repository.sh("git rev-list --branches --not main").await, "", "{meanwhile}");
    })
    .await;
}

#[tokio::test]
async fn a_git_that_outlives_its_process_and_moves_the_branch_late_lands_the_change_only_once() {
    // The first move is put off until the next process has found that it has not happened, and is about to make its own.
    let repository = Repository::new("touch old").await;
    repository
        .sh("git switch -qc work; touch ahead; git add ahead; git commit -qm Ahead; git switch -q main")
        .await;
    let late = repository.aside("late");
    repository.step_in(MOVE, 1, &format!(r#"eval echo \${{$(($# - 1))}} >{late}; crash"#)).await;
    let command = ["run", "--merge", "work", TASK];
    assert_eq!(repository.run(&command).await.code, None);
    repository.step_in(MOVE, 2, &format!(r#"user "git update-ref refs/heads/work $(cat {late})""#)).await;
    repository.run(&command).await.succeeded();
    assert_landed_once(&repository).await;
}

#[tokio::test]
async fn somebody_elses_lock_on_the_branch_is_waited_for() {
    let repository = Repository::new("").await;
    let lock = repository.path(".git/refs/heads/work.lock").display().to_string();
    repository.sh(&format!("git branch work; touch -d '1 hour ago' {lock}")).await;
    repository.step_in(MOVE, 2, &format!("mv {lock} {}", repository.aside("lock"))).await;
    let run = repository.run(&["run", "--merge", "work", "touch new"]).await;
    run.succeeded();
    assert!(
        run.stderr.contains("work.lock") && repository.path(repository.aside("lock")).exists(),
        "{run:?}"
    );
}

#[tokio::test]
async fn a_change_lands_in_a_directory_once_wherever_git_is_cut() {
    let cuts = [
        ("*checkout-index*--prefix*", 1, BEFORE),
        ("*checkout-index*--prefix*", 1, AFTER),
        ("*--modified*", 2, AFTER),
    ];
    in_parallel(cuts, async |(pattern, nth, action)| assert!(land_in_directory(pattern, nth, action).await))
        .await;
}

#[tokio::test]
async fn a_landing_that_is_killed_among_its_files_is_made_whole_and_keeps_what_the_user_did_since() {
    let repository = Repository::new("for name in $(seq 1000 1300); do cp list f$name; done").await;
    let first = repository.path("f1000").display().to_string();
    let watch = format!("(until [ $(wc -l <{first}) = 11 ]; do :; done; crash) >/dev/null 2>&1 </dev/null &");
    repository.step_in("*checkout-index*--prefix*", 1, &watch).await;
    repository.run(&["run", "merge: for name in f*; do echo end >>$name; done"]).await;
    repository.sh("sed -i 1s/1/mine/ f1000 f1300").await;
    repository.run(&["resume"]).await.succeeded();
    let counts = "cat f* | wc -l; cat f* | grep -c end; cat f* | grep -c mine";
    assert_eq!(repository.sh(counts).await, format!("{}\n301\n2", 301 * 11));
    repository.assert_cleaned_up().await;
}

/// Cuts a run at its first git, then at its second, and so on, until it has no more.
async fn at_every_git(cut: impl AsyncFn(usize) -> bool) {
    let mut kills = futures_util::stream::iter(1..).map(|nth: usize| cut(nth)).buffered(3);
    while kills.next().await == Some(true) {}
}

#[tokio::test]
#[ignore = "it takes minutes"]
async fn a_change_lands_on_a_branch_once_with_a_kill_at_every_git() {
    at_every_git(async |nth| {
        let (repository, is_killed) = land_on_branch("*", nth, BEFORE, "").await;
        assert_landed_once(&repository).await;
        is_killed
    })
    .await;
}

#[tokio::test]
#[ignore = "it takes minutes"]
async fn a_change_lands_in_a_directory_once_with_a_kill_at_every_git() {
    at_every_git(async |nth| land_in_directory("*", nth, BEFORE).await).await;
}
