//! The last runs of each job. They have a note of their own, which runners do not poll.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Schedule;
use super::notes::encode;
use crate::{Error, NoteSwap, SessionId, Timestamp};

const RUNS_KEPT: usize = 20;
const MAX_TEXT_CHARS: usize = 2_000;

/// A run that is over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Run {
    /// Its place among its job's runs, counted from 1.
    pub number: u64,
    /// The time that it was for: the first, if several were missed.
    pub due: Timestamp,
    /// When its task was stored.
    pub started_at: Timestamp,
    /// When it ended.
    pub ended_at: Timestamp,
    /// Where it ran, unless it could not start or that is gone.
    pub session: Option<SessionId>,
    /// How it went.
    pub status: RunStatus,
    /// Its answer, or what went wrong. The history keeps the first 2,000 characters.
    pub text: String,
}

/// How a [`Run`] went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunStatus {
    /// It answered.
    Ok,
    /// It answered `HEARTBEAT_OK`, with at most 300 other characters: nobody need be told.
    Silent,
    /// It failed, was killed, or could not start.
    Error,
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Schedule {
    /// The last 20 runs of the job with this id, oldest first.
    pub async fn runs(&self, id: &str) -> Result<Vec<Run>, Error> {
        self.stored(id).await?;
        Ok(decode(self.history(id).await?.as_deref()))
    }

    /// Noting a run again changes nothing, so it may be done before the swap that ends the run.
    pub(super) async fn note_run(&self, id: &str, run: &Run) -> Result<(), Error> {
        let run = Run { text: clip(&run.text, MAX_TEXT_CHARS), ..run.clone() };
        loop {
            let old = self.history(id).await?;
            let mut runs = decode(old.as_deref());
            let Err(place) = runs.binary_search_by_key(&run.number, |run| run.number) else { return Ok(()) };
            runs.insert(place, run.clone());
            let new = encode(&&runs[runs.len().saturating_sub(RUNS_KEPT)..])?;
            if self.supervisor.swap_note(NoteSwap::new(note(id), old, Some(new))).await? {
                return Ok(());
            }
        }
    }

    pub(super) async fn forget_runs(&self, id: &str) -> Result<(), Error> {
        while let old @ Some(_) = self.history(id).await? {
            self.supervisor.swap_note(NoteSwap::new(note(id), old, None)).await?;
        }
        Ok(())
    }

    async fn history(&self, id: &str) -> Result<Option<String>, Error> {
        self.supervisor.note(&note(id)).await
    }
}

fn note(id: &str) -> String {
    format!("broodline.job_runs/{id}")
}

fn decode(body: Option<&str>) -> Vec<Run> {
    body.and_then(|body| serde_json::from_str(body).ok()).unwrap_or_default()
}

pub(super) fn clip(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{} [cut at {most} characters]", &text[..end]),
        None => text.into(),
    }
}
