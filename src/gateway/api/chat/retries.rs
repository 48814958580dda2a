//! OpenAI's clients send a request again by themselves, with nothing but a count to show it.
//!
//! The attempt before may have started the task, here or in a process that has died. So a retry is let in only where
//! that attempt is known to have been turned away.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use crate::gateway::access::text_of;
use crate::gateway::refusal::Refusal;

const COUNT_HEADER: &str = "x-stainless-retry-count";
const MAX_EXPECTED: usize = 10_000;
/// A client waits no longer between two attempts.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Attempt {
    request: u64,
    earlier: u32,
}

impl Attempt {
    /// `None` if the client does not count its attempts.
    pub(super) fn of(headers: &HeaderMap, request: impl FnOnce() -> u64) -> Option<Self> {
        Some(Self { earlier: text_of(headers, COUNT_HEADER)?.parse().ok()?, request: request() })
    }
}

/// The attempts that may still come, newest first.
#[derive(Default)]
pub(in crate::gateway) struct Retries(Mutex<VecDeque<(Attempt, Instant)>>);

impl Retries {
    pub(super) fn check(&self, attempt: Attempt) -> Result<(), Refusal> {
        if attempt.earlier == 0 {
            return Ok(());
        }
        let mut expected = self.0.lock();
        let place = expected.iter().position(|(it, since)| *it == attempt && since.elapsed() < PATIENCE);
        place.and_then(|place| expected.remove(place)).map(drop).ok_or_else(|| {
            Refusal::conflict(
                "this is a retry, and an earlier attempt may have started the task; \
                 with the header `Idempotency-Key` a retry gets that run's answer",
            )
        })
    }

    /// Only these refusals are sure to have stored nothing.
    pub(super) fn note(&self, attempt: Attempt, refusal: &Refusal) {
        if matches!(refusal.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::CONFLICT) {
            let mut expected = self.0.lock();
            expected.truncate(MAX_EXPECTED - 1);
            expected.push_front((
                Attempt { earlier: attempt.earlier.saturating_add(1), ..attempt },
                Instant::now(),
            ));
        }
    }
}
