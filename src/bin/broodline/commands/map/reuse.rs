//! Deciding whether the tree that an earlier run left for an item still stands.
//!
//! A run that starts any work marks the batch as unfinished, until some process gets through the list. An item that ended
//! since then is checked only against its own files, so that items which change each other's inputs cannot keep a batch
//! from finishing. Any older item is checked against all that its [`Record`] holds.
//!
//! An item that ran a command also depends on the whole workspace, as the batch left it. It is outdated by any later
//! change, and by a change during the batch that the batch's own work does not explain.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use broodline::{Row, SessionId, Supervisor, Timestamp};
use serde_json::Value;
use tokio::sync::{OnceCell, Semaphore};

use super::activity::{Logs, MAX_CLOCK_SLACK, Period};
use super::inputs::Files;
use super::notes::{BatchNote, Notes};
use super::prompts::Prompts;
use super::record::{self, Circumstances, InitialStates, Record};
use super::snapshot::{Snapshot, path_hash};
use crate::stop::Stop;

/// How many items have their logs and files looked at together.
const MAX_INSPECTIONS: usize = 16;
/// A record that is taken within this time of an item's end shows the workspace as the item left it.
const JUST_ENDED: Duration = Duration::from_secs(2);
const MAX_REPORTS: usize = 100;

pub(super) struct Reuse {
    notes: Notes,
    prompts: Prompts,
    files: Arc<Files>,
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
    /// `reports` are the files that this run prints to, and `is_remote` says that tools work on another host.
    pub(super) async fn open(
        notes: Notes,
        prompts: Prompts,
        files: Files,
        reports: Vec<PathBuf>,
        is_remote: bool,
    ) -> Result<Self, Stop> {
        let started_at = Timestamp::now();
        let mut orphans = notes.supervisor.orphans().await?;
        orphans.retain(|root| root.spec.shared_budget.as_ref() == Some(&notes.batch));
        let note = BatchNote {
            // With no note to say when, unfinished trees show that the batch was interrupted.
            unfinished_since: (!orphans.is_empty()).then(Timestamp::default),
            prompts: BTreeMap::new(),
            workspace_changed_at: started_at,
            workspace_digest: None,
            digest_taken_at: started_at,
            reports: Vec::new(),
        };
        let mut reuse = Self {
            notes,
            prompts,
            files: Arc::new(files.clone()),
            is_remote,
            started_at,
            note,
            orphans: orphans.iter().map(|root| root.spec.id).collect(),
            is_marked_unfinished: OnceCell::new(),
            has_commands: AtomicBool::new(false),
            inspections: Semaphore::new(MAX_INSPECTIONS),
        };
        loop {
            let (stored, note) = reuse.notes.batch().await?;
            let mut note = note.unwrap_or_else(|| reuse.note.clone());
            add_reports(&mut note, reports.iter().filter(|path| path.starts_with(&files.root)).cloned());
            reuse.files = Arc::new(skipping(&files, &note));
            match note.unfinished_since {
                None => reuse.compare_workspace(&mut note).await?,
                Some(since) => reuse.check_interruption(&mut note, since, &orphans).await?,
            }
            if reuse.notes.swap_batch(stored, &note).await? {
                reuse.files = Arc::new(skipping(&files, &note));
                reuse.note = note;
                return Ok(reuse);
            }
        }
    }

    fn supervisor(&self) -> &Supervisor {
        &self.notes.supervisor
    }

    /// To be called before any item is started or continued.
    pub(super) async fn mark_unfinished(&self) -> Result<(), Stop> {
        let mark = async || {
            let begin = |note: &mut BatchNote| {
                if note.unfinished_since.is_none() {
                    note.unfinished_since = Some(self.started_at);
                    note.prompts.clone_from(&self.prompts.of_agents);
                }
            };
            self.notes.update_batch(begin).await
        };
        self.is_marked_unfinished.get_or_try_init(mark).await?;
        Ok(())
    }

    pub(super) async fn mark_finished(&self) -> Result<(), Stop> {
        while let (stored, Some(mut note)) = self.notes.batch().await?
            && let Some(since) = note.unfinished_since.take()
        {
            if self.has_commands.load(Ordering::Relaxed) {
                let footprint = self.footprint(since).await?;
                note.workspace_digest = self.find_outside_changes(&mut note, since, footprint).await?;
                note.digest_taken_at = since.max(self.started_at);
            }
            if self.notes.swap_batch(stored, &note).await? {
                break;
            }
        }
        Ok(())
    }

    pub(super) async fn initial_states(&self, item: &Value) -> Result<InitialStates, Stop> {
        let item = item.clone();
        self.inspect(move |files| record::initial_states(files, &item)).await
    }

    /// Whether this tree, which is the one under the item's key, must give way to a new one.
    pub(super) async fn is_outdated(&self, key: &str, item: &Value, root: &Row) -> Result<bool, Stop> {
        let Some(ended_at) = root.progress.ended_at.filter(|_| root.status.is_settled()) else {
            // A tree that another process runs may be in the middle of changing its file.
            if !self.orphans.contains(&root.spec.id) {
                return Ok(false);
            }
            return self
                .own_files_changed(self.take_record(item, root, InitialStates::new()).await?, item)
                .await;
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

    pub(super) async fn own_files_changed(&self, record: Record, item: &Value) -> Result<bool, Stop> {
        let item = item.clone();
        self.inspect(move |files| !record.own_files_are_unchanged(files, &item)).await
    }

    /// The record of a tree that has ended. It is taken and stored now, unless some process has done that.
    pub(super) async fn record(
        &self,
        key: &str,
        item: &Value,
        root: &Row,
        initial: InitialStates,
    ) -> Result<Record, Stop> {
        let (stored, record) = self.notes.record(key).await?;
        let is_of_this_end =
            |it: &Record| it.session == root.spec.id && it.ended_at == root.progress.ended_at;
        let record = match record.filter(is_of_this_end) {
            Some(record) => record,
            None => {
                let record = self.take_record(item, root, initial).await?;
                self.notes.swap_record(key, stored, &record).await?;
                record
            }
        };
        self.has_commands.fetch_or(!record.commands.is_empty(), Ordering::Relaxed);
        Ok(record)
    }

    async fn take_record(&self, item: &Value, root: &Row, initial: InitialStates) -> Result<Record, Stop> {
        let ended_in_this_run = root.progress.ended_at.filter(|at| *at >= self.started_at);
        let how = Circumstances {
            has_just_ended: ended_in_this_run.is_some_and(|at| Timestamp::now().since(at) < JUST_ENDED),
            is_remote: self.is_remote,
            initial,
        };
        let logs = Logs::load(self.supervisor(), &self.supervisor().handle(root.clone()), root).await?;
        let agents = logs.agents();
        let (item, row) = (item.clone(), root.clone());
        let mut record = self.inspect(move |files| Record::take(files, &row, &logs, &item, how)).await?;
        for agent in agents {
            let earlier = self.note.prompts.get(&agent).filter(|_| ended_in_this_run.is_none());
            let prompt = earlier.or(self.prompts.of_agents.get(&agent)).cloned().unwrap_or_default();
            record.prompts.insert(agent, prompt);
        }
        Ok(record)
    }

    /// Notes whether the workspace has changed since the batch last finished.
    async fn compare_workspace(&self, note: &mut BatchNote) -> Result<(), Stop> {
        let Some(earlier) = note.workspace_digest else {
            note.workspace_changed_at = self.started_at;
            return Ok(());
        };
        let since = note.digest_taken_at;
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
    ) -> Result<(), Stop> {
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
    ) -> Result<Option<u64>, Stop> {
        let sessions = std::mem::take(&mut footprint.sessions);
        let snapshot = self.inspect(move |files| Snapshot::take(files, since, &sessions)).await?;
        let Some(snapshot) = snapshot else { return Ok(None) };
        if let Some(changed_at) = footprint.last_unexplained(snapshot.changes) {
            note.workspace_changed_at = note.workspace_changed_at.max(changed_at);
        }
        add_reports(note, snapshot.reports);
        Ok(Some(snapshot.digest))
    }

    async fn footprint(&self, since: Timestamp) -> Result<Footprint, Stop> {
        let mut footprint = Footprint { since, ..Footprint::default() };
        self.notes.for_each_record(|record| footprint.add(&self.files, &record)).await?;
        Ok(footprint)
    }

    /// Runs a job that reads files off the async threads.
    async fn inspect<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Files) -> T + Send + 'static,
    ) -> Result<T, Stop> {
        let _turn = self.inspections.acquire().await;
        let files = Arc::clone(&self.files);
        tokio::task::spawn_blocking(move || job(&files))
            .await
            .map_err(|error| Stop::Failed(error.to_string()))
    }
}

/// What a batch has done to the workspace since some moment, according to its records.
#[derive(Default)]
struct Footprint {
    since: Timestamp,
    sessions: HashSet<SessionId>,
    has_commands: bool,
    /// When its commands and file tools could write.
    periods: Vec<Period>,
    /// The hashes of the paths of its items.
    own_files: HashSet<u64>,
    /// The hashes of the paths that it evidently wrote.
    written_files: HashSet<u64>,
}

impl Footprint {
    fn add(&mut self, files: &Files, record: &Record) {
        let hash = |name| path_hash(&files.real_path(name));
        self.sessions.insert(record.session);
        self.has_commands |= !record.commands.is_empty();
        self.own_files.extend(record.own_files().map(hash));
        if record.ended_at.is_none_or(|at| at >= self.since) {
            self.periods.extend(record.commands.iter().chain(&record.writes));
            self.written_files.extend(record.written_files().map(hash));
        }
    }

    /// A change during one of the batch's commands is taken for its output, unless the file is one of the items.
    fn last_unexplained(&self, mut changes: Vec<(PathBuf, Timestamp)>) -> Option<Timestamp> {
        changes.sort_unstable_by_key(|(_, at)| *at);
        let mut is_covered = vec![false; changes.len()];
        for period in &self.periods {
            let first = changes.partition_point(|(_, at)| *at + MAX_CLOCK_SLACK < period.from);
            let end = changes.partition_point(|(_, at)| *at <= period.to);
            for index in first..end {
                is_covered[index] |= period.covers(changes[index].1);
            }
        }
        let is_edited_item = |hash| self.own_files.contains(&hash) && !self.written_files.contains(&hash);
        let mut changes = changes.iter().zip(is_covered);
        let last = changes.rfind(|((path, _), is_covered)| !is_covered || is_edited_item(path_hash(path)));
        last.map(|((_, at), _)| *at)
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
