//! Keeps the automatic retries of OpenAI's clients from starting a task twice.
//!
//! Such a retry carries only a count. The attempt before it may have started the task, here or in a process that has
//! died. So a retry is admitted only if that attempt is known to have been refused.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use crate::gateway::error::ApiError;
use crate::gateway::request::header_text;

const COUNT_HEADER: &str = "x-stainless-retry-count";
const MAX_EXPECTED: usize = 10_000;
/// A client waits at most this long between two attempts.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Attempt {
    fingerprint: u64,
    retry_count: u32,
}

impl Attempt {
    /// Returns `None` if the client does not count its attempts.
    pub(super) fn of(headers: &HeaderMap, fingerprint: impl FnOnce() -> u64) -> Option<Self> {
        let retry_count = header_text(headers, COUNT_HEADER)?.parse().ok()?;
        Some(Self { fingerprint: fingerprint(), retry_count })
    }
}

/// The retries that are safe to admit, the newest first.
#[derive(Default)]
pub(crate) struct Retries(Mutex<VecDeque<(Attempt, Instant)>>);

impl Retries {
    pub(super) fn check(&self, attempt: Attempt) -> Result<(), ApiError> {
        if attempt.retry_count == 0 {
            return Ok(());
        }
        let mut expected = self.0.lock();
        let index =
            expected.iter().position(|(next, since)| *next == attempt && since.elapsed() < MAX_RETRY_DELAY);
        if index.and_then(|index| expected.remove(index)).is_some() {
            return Ok(());
        }
        Err(ApiError::conflict(
            "this is a retry, and an earlier attempt may have started the task; \
             with the header `Idempotency-Key` a retry gets that run's answer",
        ))
    }

    /// Allows the next attempt, after one of the errors that are sure to have stored nothing.
    pub(super) fn record_error(&self, attempt: Attempt, error: &ApiError) {
        if matches!(error.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::CONFLICT) {
            let next = Attempt { retry_count: attempt.retry_count.saturating_add(1), ..attempt };
            let mut expected = self.0.lock();
            expected.truncate(MAX_EXPECTED - 1);
            expected.push_front((next, Instant::now()));
        }
    }
}
