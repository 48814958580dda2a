//! Retries, the pool of keys, and keeping keys secret.

use std::sync::Arc;
use std::time::Duration;

use broodline::testing::Turn;
use broodline::{ErrorClass, FailureKind, Keys, ModelError, Reply, Status, WaitReason};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::support::assert_contains;
use crate::support::rig::*;

const KEYS: [&str; 2] = ["sk-first-0123456789", "sk-second-0123456789"];

/// A model with two keys, and the milliseconds between its requests.
fn with_keys(
    script: impl Fn(&Turn, usize) -> Result<Reply, ModelError> + Send + Sync + 'static,
) -> (Rig, impl Fn() -> Vec<u128>) {
    let times = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&times);
    let mut rig = Rig::new(move |turn| {
        let mut noted = noted.lock();
        noted.push(Instant::now());
        std::future::ready(script(&turn, noted.len()))
    });
    rig.model = rig.model.with_keys(Keys::new("test", KEYS));
    (rig, move || times.lock().windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect())
}

fn keys_used(rig: &Rig) -> Vec<usize> {
    rig.model
        .turns()
        .iter()
        .map(|turn| KEYS.iter().position(|key| Some(*key) == turn.key.as_deref()).unwrap())
        .collect()
}

/// Puts paused time well ahead of the wall clock, so that it alone decides when a wait is over.
async fn leave_the_wall_clock_behind() {
    pass(3600).await;
}

#[tokio::test(start_paused = true)]
async fn a_transient_error_is_retried_three_times_with_backoff_and_cools_no_key() {
    leave_the_wall_clock_behind().await;
    let (rig, gaps) = with_keys(|_, _| Err(ModelError::new(ErrorClass::Server, "broken")));
    let outcome = ended(&rig.begin().await.1).await;
    assert_contains(&outcome, &["provider", "4 times", "server", "broken"]);
    assert_eq!(keys_used(&rig), [0; 4]);
    for (gap, base) in gaps().into_iter().zip([250, 500, 1000]) {
        assert!(
            (base * 8 / 10 - 1..=base * 12 / 10 + 1).contains(&gap),
            "{gap} ms is not {base} ms with jitter"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_providers_retry_after_is_obeyed_even_a_short_one() {
    leave_the_wall_clock_behind().await;
    let (rig, gaps) = with_keys(|_, request| match request {
        1 => Err(ModelError::new(ErrorClass::Server, "oops").retry_after(Duration::from_millis(20))),
        2 => Err(ModelError::new(ErrorClass::Server, "oops").retry_after(Duration::from_secs(20))),
        _ => Ok(Reply::text("done")),
    });
    answer(&rig.begin().await.1).await;
    assert_eq!(gaps(), [20, 20_000]);
}

#[tokio::test(start_paused = true)]
async fn a_limited_or_refused_key_rotates_to_the_next_at_once() {
    for class in [ErrorClass::RateLimit, ErrorClass::Auth, ErrorClass::Billing] {
        let (rig, gaps) = with_keys(move |turn, request| match request {
            1 => Err(ModelError::new(class, "no")),
            _ if turn.replies() == 0 => Ok(Reply::call("look", probe("x", 0))),
            _ => Ok(Reply::text("done")),
        });
        answer(&rig.begin().await.1).await;
        assert_eq!((keys_used(&rig), gaps()), (vec![0, 1, 1], vec![0, 0]));
    }
}

#[tokio::test(start_paused = true)]
async fn with_every_key_limited_a_session_waits_without_a_slot_and_goes_on() {
    let (rig, _) = with_keys(|_, request| match request {
        1 | 2 => Err(ModelError::new(ErrorClass::RateLimit, "slow down")
            .retry_after(Duration::from_secs(90 * request as u64))),
        _ => Ok(Reply::text("done")),
    });
    let (_process, root) = rig.begin().await;
    pass(80).await;
    let row = root.row().await.unwrap();
    assert_eq!((row.status, row.progress.waiting.unwrap().reason), (Status::Waiting, WaitReason::Cooldown));
    assert_eq!(answer(&root).await, "done");
    assert_eq!(keys_used(&rig), [0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn when_waiting_cannot_help_it_ends_at_once_with_what_was_tried() {
    let (rig, _) = with_keys(|_, request| {
        Err(ModelError::new([ErrorClass::Auth, ErrorClass::Billing][request - 1], "refused"))
    });
    let outcome = ended(&rig.begin().await.1).await;
    assert_eq!(kind(&outcome), Some(FailureKind::Provider));
    assert_contains(outcome, &["key 1 (auth): refused", "key 2 (billing): refused"]);

    let (rig, _) = with_keys(|_, _| Err(ModelError::new(ErrorClass::BadRequest, "malformed")));
    assert_contains(ended(&rig.begin().await.1).await, &["bad_request", "malformed"]);
    assert_eq!(keys_used(&rig), [0]);
}

#[tokio::test(start_paused = true)]
async fn no_key_reaches_an_event_or_a_row_by_any_path() {
    let (rig, _) =
        with_keys(|turn, request| match request {
            1 => Err(ModelError::new(ErrorClass::Auth, format!("bad key {}", KEYS[0]))),
            _ if turn.replies() == 0 => Ok(Reply::call("look", probe(KEYS[1], 5))
                .and_call("look", r#"{"id": "sk\u002dfirst-0123456789"}"#)),
            _ => Ok(Reply::text(format!("it is {}", KEYS[1]))),
        });
    let rig = rig.tuned(|builder| builder.secret("another-secret"));
    let process = rig.start().await;
    let root = process.spawn("main", format!("use {}", KEYS[0])).await.unwrap();
    let mut events = root.events(0);
    pass(1).await;
    root.send("and another-secret").await.unwrap();
    let mut seen = String::new();
    while let Some(event) = events.next().await.unwrap() {
        seen += &format!("{event:?}\n");
    }
    seen += &format!("{:?}", process.sessions().await);
    assert_contains(
        &seen,
        &["use [redacted]", "bad key [redacted]", "did [redacted]", "it is [redacted]", "and [redacted]"],
    );
    assert!(KEYS.iter().chain(&["another-secret"]).all(|key| !seen.contains(key)), "{seen}");
}
