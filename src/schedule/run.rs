//! The record of one finished run of a job.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{SessionId, Timestamp};

/// A finished run. Its JSON is part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Run {
    /// Its number among its job's runs, counted from 1.
    pub number: u64,
    /// The time at which it was due. If several were missed, this is the first.
    pub due: Timestamp,
    /// When its task was stored.
    pub started_at: Timestamp,
    /// When it ended.
    pub ended_at: Timestamp,
    /// The session in which it ran, unless it could not start or that has been removed.
    pub session: Option<SessionId>,
    /// Its result.
    pub status: RunStatus,
    /// Its answer, or what went wrong. The history keeps the first 2,000 characters.
    pub text: String,
}

/// The result of a [`Run`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunStatus {
    /// The run completed with an answer.
    Ok,
    /// It answered `HEARTBEAT_OK`, with at most 300 other characters, so nobody needs to be told.
    Silent,
    /// It failed, was killed, or could not start.
    Error,
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

pub(super) fn truncate(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{} [cut at {max_chars} characters]", &text[..end]),
        None => text.into(),
    }
}
