//! Seeing a run to its end, whichever process started it.

use std::time::Duration;

use super::entry::Firing;
use super::heartbeat::is_silent;
use super::{Entry, Run, RunStatus, Schedule};
use crate::{Error, EventKind, Handle, Outcome, Timestamp};

const ORPHAN_CHECK: Duration = Duration::from_secs(2);

impl Schedule {
    /// Gives the run if this process is the one that noted its end.
    pub(super) async fn watch(
        &self,
        note: &str,
        entry: &Entry,
        firing: &Firing,
        session: Option<Handle>,
    ) -> Result<Option<Run>, Error> {
        let end = match &session {
            None => None,
            Some(session) => tokio::select! {
                biased;
                end = outcome(session, firing) => end?,
                error = self.keep_running(session) => return Err(error),
            },
        };
        let ended_at = end.as_ref().map_or_else(Timestamp::now, |(_, at)| *at);
        let (status, text) = match end.map(|(outcome, _)| outcome) {
            None => (RunStatus::Error, "its task was cleared, or its session was removed".into()),
            Some(outcome) if !outcome.is_complete() => (RunStatus::Error, outcome.to_string()),
            Some(outcome) => {
                let answer = outcome.result.unwrap_or_default();
                (if is_silent(&answer) { RunStatus::Silent } else { RunStatus::Ok }, answer)
            }
        };
        let (due, started_at, session) = (firing.due, firing.started_at, session.map(|session| session.id()));
        let run = Run { number: entry.runs, due, started_at, ended_at, session, status, text };
        Ok(self.close(note, &entry.id, &run).await?.then_some(run))
    }

    async fn close(&self, note: &str, id: &str, run: &Run) -> Result<bool, Error> {
        self.note_run(id, run).await?;
        while let Some(stored) = self.named(note).await? {
            let (mut entry, has_failed) = (stored.entry.clone(), run.status == RunStatus::Error);
            if entry.runs != run.number || !entry.is_running() {
                return Ok(false);
            }
            entry.end(has_failed, run.ended_at);
            // It may have been run before its time, or been given another since.
            let is_still_to_come = entry.job.when.only().is_some() && entry.next().is_some();
            let kept =
                Some(&entry).filter(|entry| has_failed || is_still_to_come || !entry.job.delete_after_run);
            if self.replace(&stored, kept).await? {
                // The run must be reported now, and a history that is left over does no harm.
                if kept.is_none()
                    && let Err(error) = self.forget_runs(id).await
                {
                    tracing::warn!("cannot remove the history of the job {id}: {error}");
                }
                return Ok(true);
            }
        }
        self.forget_runs(id).await.map(|()| false)
    }

    async fn keep_running(&self, session: &Handle) -> Error {
        let mut has_warned = false;
        loop {
            match self.adopt(session).await {
                Err(error @ (Error::Store(_) | Error::ShutDown)) => return error,
                Err(error) if !std::mem::replace(&mut has_warned, true) => {
                    tracing::warn!("cannot go on with the scheduled run {}: {error}", session.id().short());
                }
                _ => {}
            }
            tokio::time::sleep(ORPHAN_CHECK).await;
        }
    }

    /// Takes over the root if its process is gone.
    async fn adopt(&self, root: &Handle) -> Result<(), Error> {
        if root.is_local() || self.supervisor.auto_claims() {
            return Ok(());
        }
        let mut orphans = self.supervisor.orphans().await?;
        orphans.retain(|orphan| orphan.spec.id == root.id());
        match self.supervisor.resume(orphans).await.pop() {
            None | Some(Ok(_) | Err(Error::OwnedElsewhere { .. } | Error::TooLate { .. })) => Ok(()),
            Some(Err(error)) => Err(error),
        }
    }
}

/// From the log, since a named session may have gone on to other tasks.
async fn outcome(session: &Handle, firing: &Firing) -> Result<Option<(Outcome, Timestamp)>, Error> {
    let after = firing.after.filter(|(id, _)| *id == session.id()).map_or(0, |(_, seq)| seq);
    let (mut events, mut has_begun) = (session.events(after).stored_only(), false);
    while let Some(event) = events.next().await? {
        match event.kind {
            _ if event.session != session.id() => {}
            EventKind::Received { trigger: Some(trigger), .. } if trigger == firing.trigger => {
                has_begun = true
            }
            EventKind::Idle(outcome) if has_begun => return Ok(Some((outcome, event.at))),
            EventKind::Ended(outcome) => return Ok(Some((outcome, event.at))),
            _ => {}
        }
    }
    Ok(None)
}
