//! Deciding whether the tree that an earlier run left for an item can be reused.
//!
//! A run that starts any work marks the batch as unfinished, until some process gets through the list. An item that ended
//! since then is checked only against its own files, so that items which change each other's inputs cannot keep a batch
//! from finishing. Any older item is checked against all that its [`Record`] holds.
//!
//! An item that ran a command also depends on the whole workspace, as the batch left it. It is outdated by any later
//! change, and by a change during the batch that the batch's own work does not explain.

mod activity;
mod command;
mod files;
mod footprint;
mod notes;
mod prompts;
mod record;
mod snapshot;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{OnceCell, Semaphore};

use self::activity::Logs;
pub(super) use self::files::{Files, digest};
use self::footprint::Footprint;
pub(in crate::app) use self::notes::remove_unused_notes;
use self::notes::{BatchNote, Notes};
use self::prompts::Prompts;
pub(super) use self::record::InitialStates;
use self::record::{Record, RunContext};
use self::snapshot::Snapshot;
use super::error::Error;
use crate::app::Instance;
use crate::{Row, SessionId, Supervisor, Timestamp};

/// How many items have their logs and files looked at together.
const MAX_INSPECTIONS: usize = 16;
/// A record that is taken within this time of an item's end shows the workspace as the item left it.
const JUST_ENDED: Duration = Duration::from_secs(2);
const MAX_REPORTS: usize = 100;

pub(super) struct Reuse {
    notes: Notes,
    prompts: Prompts,
    files: Arc<Files>,
    /// Whether tools work on another host.
    is_remote: bool,
    pub(super) started_at: Timestamp,
    /// The note as this run found it.
    note: BatchNote,
    /// The batch's unfinished trees that no process ran when this run began.
    orphans: HashSet<SessionId>,
    is_marked_unfinished: OnceCell<()>,
    has_commands: AtomicBool,
    inspections: Semaphore,
}

impl Reuse {
    /// `batch` is the batch's name, and `reports` are the files that this run's results are written to.
    pub(super) async fn open(
        instance: &Instance,
        batch: &str,
        files: Files,
        reports: &[PathBuf],
    ) -> Result<Self, Error> {
        let notes = Notes { supervisor: instance.supervisor().clone(), batch: batch.into() };
        let reports: Vec<_> =
            reports.iter().map(|path| path.canonicalize().unwrap_or_else(|_| path.clone())).collect();
        let started_at = Timestamp::now();
        let mut orphans = notes.supervisor.orphans().await?;
        orphans.retain(|root| root.spec.shared_budget.as_ref() == Some(&notes.batch));
        let note = BatchNote {
            // With no note to say when, unfinished trees show that the batch was interrupted.
            unfinished_since: (!orphans.is_empty()).then(Timestamp::default),
            prompts: BTreeMap::new(),
            workspace_changed_at: started_at,
            workspace_digest: None,
            last_run_at: started_at,
            reports: Vec::new(),
        };
        let mut reuse = Self {
            notes,
            prompts: Prompts::new(instance.config()),
            files: Arc::new(files.clone()),
            is_remote: instance.config().has_remote_sandbox(),
            started_at,
            note,
            orphans: orphans.iter().map(|root| root.spec.id).collect(),
            is_marked_unfinished: OnceCell::new(),
            has_commands: AtomicBool::new(false),
            inspections: Semaphore::new(MAX_INSPECTIONS),
        };
        let project_root = files.project_root();
        loop {
            let (mut stored, note) = reuse.notes.batch().await?;
            let mut note = note.unwrap_or_else(|| reuse.note.clone());
            add_reports(&mut note, reports.iter().filter(|path| path.starts_with(&project_root)).cloned());
            reuse.files = Arc::new(skipping(&files, &note));
            match note.unfinished_since {
                None => reuse.compare_workspace(&mut note).await?,
                Some(since) => reuse.check_interruption(&mut note, since, &orphans).await?,
            }
            if reuse.supervisor().write_note(&mut stored, &note).await? {
                reuse.files = Arc::new(skipping(&files, &note));
                reuse.note = note;
                return Ok(reuse);
            }
        }
    }

    fn supervisor(&self) -> &Supervisor {
        &self.notes.supervisor
    }

    /// This must be called before any item is started or continued.
    pub(super) async fn mark_unfinished(&self) -> Result<(), Error> {
        let mark = async || {
            while let (mut stored, Some(mut note)) = self.notes.batch().await?
                && note.unfinished_since.is_none()
            {
                note.unfinished_since = Some(self.started_at);
                note.prompts.clone_from(&self.prompts.of_agents);
                self.supervisor().write_note(&mut stored, &note).await?;
            }
            Ok::<_, Error>(())
        };
        self.is_marked_unfinished.get_or_try_init(mark).await?;
        Ok(())
    }

    /// Stores the state in which the batch leaves the workspace, if any item ran a command.
    pub(super) async fn mark_finished(&self) -> Result<(), Error> {
        while let (mut stored, Some(mut note)) = self.notes.batch().await?
            && let Some(since) = note.unfinished_since.take()
        {
            if self.has_commands.load(Ordering::Relaxed) {
                let footprint = self.footprint(since).await?;
                note.workspace_digest = self.find_outside_changes(&mut note, since, footprint).await?;
                note.last_run_at = since.max(self.started_at);
            }
            if self.supervisor().write_note(&mut stored, &note).await? {
                break;
            }
        }
        Ok(())
    }

    pub(super) async fn initial_states(&self, item: &Value) -> Result<InitialStates, Error> {
        let item = item.clone();
        self.inspect(move |files| record::initial_states(files, &item)).await
    }

    /// Whether this tree, which is the one under the item's key, must give way to a new one.
    pub(super) async fn is_outdated(&self, key: &str, item: &Value, root: &Row) -> Result<bool, Error> {
        let Some(ended_at) = root.progress.ended_at.filter(|_| root.status.is_settled()) else {
            // A tree that another process runs may be in the middle of changing its file.
            if !self.orphans.contains(&root.spec.id) {
                return Ok(false);
            }
            let record = self.take_record(item, root, InitialStates::new()).await?;
            return self.own_files_changed(record, item).await;
        };
        if ended_at >= self.started_at {
            return Ok(false);
        }
        let record = self.record(key, item, root, InitialStates::new()).await?;
        if self.note.unfinished_since.is_some_and(|since| ended_at >= since) {
            return self.own_files_changed(record, item).await;
        }
        if record.commands.iter().any(|command| command.from < self.note.workspace_changed_at) {
            return Ok(true);
        }
        if record.prompts.iter().any(|(agent, had)| self.prompts.of_agents.get(agent) != Some(had)) {
            return Ok(true);
        }
        let tree = self.supervisor().handle(root.clone());
        if root.progress.started_at.is_some() && !self.prompts.added_parts_are_current(&tree, root).await? {
            return Ok(true);
        }
        let item = item.clone();
        self.inspect(move |files| {
            !(record.own_files_are_unchanged(files, &item) && record.other_inputs_are_unchanged(files))
        })
        .await
    }

    /// Records what a tree that has just ended depends on. Returns `false` if it must be run again at once, because it
    /// was taken over after an interruption during which its own files changed.
    pub(super) async fn record_end(
        &self,
        key: &str,
        item: &Value,
        root: &Row,
        initial: InitialStates,
    ) -> Result<bool, Error> {
        let record = self.record(key, item, root, initial).await?;
        Ok(root.spec.created_at >= self.started_at || !self.own_files_changed(record, item).await?)
    }

    async fn own_files_changed(&self, record: Record, item: &Value) -> Result<bool, Error> {
        let item = item.clone();
        self.inspect(move |files| !record.own_files_are_unchanged(files, &item)).await
    }

    /// The record of a tree that has ended. It is taken and stored now, unless some process has done that.
    async fn record(
        &self,
        key: &str,
        item: &Value,
        root: &Row,
        initial: InitialStates,
    ) -> Result<Record, Error> {
        let (mut stored, record) = self.notes.record(key).await?;
        let is_of_this_end =
            |it: &Record| it.session == root.spec.id && it.ended_at == root.progress.ended_at;
        let record = match record.filter(is_of_this_end) {
            Some(record) => record,
            None => {
                let record = self.take_record(item, root, initial).await?;
                // If another process was first, its record stands. One that is too large is taken anew each time.
                match self.supervisor().write_note(&mut stored, &record).await {
                    Ok(_) | Err(crate::Error::TooLarge { .. }) => {}
                    Err(error) => return Err(error.into()),
                }
                record
            }
        };
        self.has_commands.fetch_or(!record.commands.is_empty(), Ordering::Relaxed);
        Ok(record)
    }

    async fn take_record(&self, item: &Value, root: &Row, initial: InitialStates) -> Result<Record, Error> {
        let ended_in_this_run = root.progress.ended_at.filter(|at| *at >= self.started_at);
        let context = RunContext {
            has_just_ended: ended_in_this_run.is_some_and(|at| Timestamp::now().since(at) < JUST_ENDED),
            is_remote: self.is_remote,
            initial,
        };
        let logs = Logs::load(self.supervisor(), &self.supervisor().handle(root.clone()), root).await?;
        let agents = logs.agents();
        let (item, row) = (item.clone(), root.clone());
        let mut record = self.inspect(move |files| Record::take(files, &row, &logs, &item, context)).await?;
        for agent in agents {
            let earlier = self.note.prompts.get(&agent).filter(|_| ended_in_this_run.is_none());
            let prompt = earlier.or(self.prompts.of_agents.get(&agent)).cloned().unwrap_or_default();
            record.prompts.insert(agent, prompt);
        }
        Ok(record)
    }

    /// Notes whether the workspace has changed since the batch last finished.
    async fn compare_workspace(&self, note: &mut BatchNote) -> Result<(), Error> {
        let Some(earlier) = note.workspace_digest else {
            note.workspace_changed_at = self.started_at;
            return Ok(());
        };
        let since = note.last_run_at;
        let sessions = self.footprint(since).await?.sessions;
        let snapshot = self.inspect(move |files| Snapshot::take(files, since, &sessions)).await?;
        note.workspace_digest = snapshot.as_ref().map(|snapshot| snapshot.digest);
        if note.workspace_digest != Some(earlier) {
            note.workspace_changed_at = self.started_at;
        }
        add_reports(note, snapshot.unwrap_or_default().reports);
        Ok(())
    }

    /// Notes the changes that were made during an interruption, before the remaining items can write over their traces.
    async fn check_interruption(
        &self,
        note: &mut BatchNote,
        since: Timestamp,
        orphans: &[Row],
    ) -> Result<(), Error> {
        // Without orphans another process may be running the batch, and its work has no records yet.
        if orphans.is_empty() {
            return Ok(());
        }
        let mut footprint = self.footprint(since).await?;
        for root in orphans {
            footprint.add(&self.files, &self.take_record(&Value::Null, root, InitialStates::new()).await?);
        }
        if footprint.has_commands {
            self.find_outside_changes(note, since, footprint).await?;
        }
        Ok(())
    }

    /// Notes the last change since `since` that the batch did not make, and returns the workspace's digest.
    async fn find_outside_changes(
        &self,
        note: &mut BatchNote,
        since: Timestamp,
        mut footprint: Footprint,
    ) -> Result<Option<u64>, Error> {
        let sessions = std::mem::take(&mut footprint.sessions);
        let snapshot = self.inspect(move |files| Snapshot::take(files, since, &sessions)).await?;
        let Some(snapshot) = snapshot else { return Ok(None) };
        if let Some(changed_at) = footprint.last_unexplained(snapshot.changes) {
            note.workspace_changed_at = note.workspace_changed_at.max(changed_at);
        }
        add_reports(note, snapshot.reports);
        Ok(Some(snapshot.digest))
    }

    async fn footprint(&self, since: Timestamp) -> Result<Footprint, Error> {
        let mut footprint = Footprint::new(since);
        self.notes.for_each_record(|record| footprint.add(&self.files, &record)).await?;
        Ok(footprint)
    }

    /// Runs a job that reads files off the async threads.
    async fn inspect<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Files) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let _turn = self.inspections.acquire().await;
        let files = Arc::clone(&self.files);
        Ok(tokio::task::spawn_blocking(move || job(&files)).await?)
    }
}

fn add_reports(note: &mut BatchNote, reports: impl IntoIterator<Item = PathBuf>) {
    for report in reports {
        if report.to_str().is_some() && !note.reports.contains(&report) {
            note.reports.push(report);
        }
    }
    note.reports.drain(..note.reports.len().saturating_sub(MAX_REPORTS));
}

fn skipping(files: &Files, note: &BatchNote) -> Files {
    Files { root: files.root.clone(), skipped: [files.skipped.as_slice(), &note.reports].concat() }
}
