//! What goes back to its author: conflicts, and failures that only the merge shows.

use broodline::limits::MAX_MERGE_RETURNS;
use broodline::{FailureKind, OnFailure, Restarts, ReturnCause};

use super::*;
use crate::support::assert_contains;
use crate::support::repository::*;

#[tokio::test(start_paused = true)]
async fn a_conflict_goes_back_to_its_author_with_its_history_on_the_new_base() {
    let repository = Repository::default();
    let rig = repository.rig();
    let process = rig.start().await;
    let sessions = start_all(&process, ["a one", "b one takes:1 mends:30", "c two takes:2"]).await;
    all_land(&sessions).await;
    let returned = &rig.turns("b one takes:1 mends:30")[2];
    assert_eq!(returned.replies(), 2);
    assert_contains(returned.last(), &["was not merged", "Conflicts are marked in one"]);
    assert_eq!(repository.disk().landed, ["a", "c", "b"]);
    assert_eq!(repository.disk().listing(HOME), ["one: a b", "two: c"]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_only_the_merge_shows_is_found_by_bisection_and_never_reaches_the_target() {
    let repository = Repository::default();
    let rig = repository.rig();
    let process = rig.start().await;
    let sessions =
        start_all(&process, ["a 1", "b 2", "c 3", "d 4", "e 5", "f 6 breaks:b", "g 7", "h 8"]).await;
    all_land(&sessions).await;
    for (index, session) in sessions.iter().enumerate() {
        assert_eq!(returns(session).await, Vec::from_iter((index == 5).then_some(ReturnCause::CheckFailed)));
    }
    assert_contains(rig.turns("f 6 breaks:b")[2].last(), &["fails `test`", "1 test failed"]);
    let disk = repository.disk();
    assert_eq!(disk.landed[..5], ["a", "b", "c", "d", "e"]);
    assert!(disk.history.iter().all(is_sound));
}

#[tokio::test(start_paused = true)]
async fn a_conflict_with_a_change_that_does_not_land_is_no_conflict() {
    let repository = Repository::default();
    let process = repository.rig().start().await;
    let sessions = start_all(&process, ["a one", "b two breaks:a mends:50", "c two"]).await;
    all_land(&sessions).await;
    assert_eq!(returns(&sessions[2]).await, []);
    assert_eq!(repository.disk().landed, ["a", "c", "b"]);
}

#[tokio::test(start_paused = true)]
async fn after_its_last_try_a_change_ends_as_merge_with_its_worktree_kept_and_the_rest_go_on() {
    let repository = Repository::default();
    let process = repository.rig().start().await;
    let first = change(&process, "a one").await.unwrap();
    let restarts = OnFailure::Restart(Restarts::up_to(3));
    let stubborn = unchecked(&process, "b one stubborn").on_failure(restarts).await.unwrap();
    let last = change(&process, "c one").await.unwrap();
    all_land(&[first, last]).await;
    let outcome = ended(&stubborn).await;
    assert_eq!(kind(&outcome), Some(FailureKind::Merge));
    assert!(outcome.worktree.is_some() && outcome.landed.is_none());
    assert_contains(outcome, &["4 tries", "still has markers"]);
    assert_eq!(returns(&stubborn).await.len(), MAX_MERGE_RETURNS as usize);
    assert_eq!(stage(&stubborn).await, Some(MergeStage::Withdrawn));
    assert_eq!(repository.disk().listing(HOME), ["one: a c"]);
}

#[tokio::test(start_paused = true)]
async fn a_returned_change_that_then_fails_its_own_check_ends_as_merge_too() {
    let repository = Repository::default();
    let process = repository.rig().start().await;
    let [first, returned, broken] =
        start_all(&process, ["a one", "b two breaks:a stubborn", "c three breaks:c"]).await;
    all_land(&[first]).await;
    assert_eq!(kind(&ended(&returned).await), Some(FailureKind::Merge));
    assert_eq!(kind(&ended(&broken).await), Some(FailureKind::CheckFailed));
    assert_eq!(repository.disk().listing(HOME), ["one: a"]);
}

#[tokio::test(start_paused = true)]
async fn changes_that_all_conflict_in_one_file_all_land_in_order_after_one_return_each() {
    let repository = Repository::default();
    let process = repository.rig().start().await;
    let names: Vec<_> = (10..30).map(|number| format!("n{number}")).collect();
    let mut sessions = Vec::new();
    for name in &names {
        sessions.push(change(&process, &format!("{name} changelog takes:1 mends:7")).await.unwrap());
    }
    all_land(&sessions).await;
    for session in &sessions[1..] {
        assert_eq!(returns(session).await, [ReturnCause::Conflict]);
    }
    assert_eq!(repository.disk().landed, names);
}

#[tokio::test(start_paused = true)]
async fn a_slow_author_is_not_starved_by_a_stream_of_quick_changes_to_its_file() {
    let repository = Repository::default();
    let process = repository.rig().start().await;
    let mut sessions = vec![change(&process, "slow one takes:30 mends:30").await.unwrap()];
    for number in 0..15 {
        sessions.push(change(&process, &format!("n{number} one")).await.unwrap());
        pass(10).await;
    }
    all_land(&sessions).await;
    assert_eq!(returns(&sessions[0]).await, [ReturnCause::Conflict; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_repair_that_never_ends_holds_another_conflict_back_only_for_a_while() {
    let repository = Repository::default();
    let process = repository.rig().start().await;
    let [first, stuck, last] = start_all(&process, ["a one", "b one mends:1000000", "c one"]).await;
    all_land(&[first, last]).await;
    assert_eq!(stage(&stuck).await, Some(MergeStage::Returned));
}

#[tokio::test(start_paused = true)]
async fn a_check_that_fails_once_by_chance_returns_nothing() {
    let repository = Repository::default();
    repository.disk().failing_checks = 1;
    let process = repository.rig().start().await;
    let sessions = start_all(&process, ["a one", "b two", "c three"]).await;
    all_land(&sessions).await;
    for session in &sessions {
        assert_eq!(returns(session).await, []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_must_pass_the_check_of_each_of_its_changes() {
    let repository = Repository::default();
    let process = repository.rig().start().await;
    let sessions = [
        change(&process, "a one").await.unwrap(),
        unchecked(&process, "b two takes:1").check("has two").await.unwrap(),
        unchecked(&process, "c three breaks:a takes:2").await.unwrap(),
        unchecked(&process, "d four takes:3").await.unwrap(),
    ];
    all_land(&sessions).await;
    assert_eq!(returns(&sessions[2]).await, [ReturnCause::CheckFailed]);
    let disk = repository.disk();
    assert!(disk.history.iter().all(is_sound) && disk.checks.contains(&"has two".into()));
}
