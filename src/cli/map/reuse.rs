//! Deciding whether the tree that an earlier run left for an item still stands.
//!
//! A run that starts any work marks the batch as unfinished, until some process gets through the list. An item that ended
//! since then is checked only against its own files, so that items which change each other's inputs cannot keep a batch
//! from finishing. Any older item is checked against all that its [`Record`] holds.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use broodline::{Row, SessionId, Supervisor, Timestamp};
use serde_json::Value;
use tokio::sync::{OnceCell, Semaphore};

use super::activity::{Logs, MAX_CLOCK_SLACK};
use super::inputs::Files;
use super::items::Source;
use super::manifest::{BatchFiles, Manifest, Scan};
use super::notes::{BatchNote, Notes};
use super::prompts::Prompts;
use super::record::{Circumstances, Record, paths_named_by};
use crate::cli::stop::Stop;

/// How many items have their logs and files looked at together.
const MAX_INSPECTIONS: usize = 16;
/// A record that is taken within this time of an item's end shows the workspace as the item left it.
const JUST_ENDED: Duration = Duration::from_secs(2);
const MAX_REPORTS: usize = 100;

pub(super) struct Reuse {
    notes: Notes,
    prompts: Prompts,
    files: Arc<Files>,
    source: Source,
    is_remote: bool,
    pub(super) started_at: Timestamp,
    /// As this run found it, but with an empty manifest in place of any.
    note: BatchNote,
    /// The batch's unfinished trees that no process ran when this run began.
    orphans: HashSet<SessionId>,
    is_marked_unfinished: OnceCell<()>,
    has_manifest: OnceCell<()>,
    inspections: Semaphore,
}

impl Reuse {
    /// `reports` are the files that this run prints to, and `is_remote` says that tools work on another host.
    pub(super) async fn open(
        notes: Notes,
        prompts: Prompts,
        files: Files,
        source: Source,
        reports: Vec<PathBuf>,
        is_remote: bool,
    ) -> Result<Self, Stop> {
        let started_at = Timestamp::now();
        let orphans = notes.supervisor.orphans().await?.into_iter();
        let orphans: HashSet<_> = orphans
            .filter(|root| root.spec.shared_budget.as_ref() == Some(&notes.batch))
            .map(|root| root.spec.id)
            .collect();
        let note = BatchNote {
            // With no note to say when, unfinished trees show that the batch was interrupted.
            unfinished_since: (!orphans.is_empty()).then(Timestamp::default),
            prompts: BTreeMap::new(),
            workspace_changed_at: started_at,
            manifest: None,
            reports: Vec::new(),
        };
        let mut reuse = Self {
            notes,
            prompts,
            files: Arc::new(files.clone()),
            source,
            is_remote,
            started_at,
            note,
            orphans,
            is_marked_unfinished: OnceCell::new(),
            has_manifest: OnceCell::new(),
            inspections: Semaphore::new(MAX_INSPECTIONS),
        };
        loop {
            let (stored, note) = reuse.notes.batch().await?;
            let mut note = note.unwrap_or_else(|| reuse.note.clone());
            add_reports(&mut note, reports.iter().filter(|path| path.starts_with(&files.root)).cloned());
            reuse.files = Arc::new(skipping(&files, &note));
            // While a run is unfinished, its items may be writing files that no record accounts for yet.
            if note.unfinished_since.is_none() {
                reuse.look_for_workspace_changes(&mut note).await?;
            }
            if reuse.notes.swap_batch(stored, &note).await? {
                reuse.files = Arc::new(skipping(&files, &note));
                note.manifest = note.manifest.map(|_| String::new());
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
        Ok(self.notes.update_batch(|note| note.unfinished_since = None).await?)
    }

    /// Whether this tree, which is the one under the item's key, must give way to a new one.
    pub(super) async fn is_outdated(&self, key: &str, item: &Value, root: &Row) -> Result<bool, Stop> {
        let Some(ended_at) = root.progress.ended_at.filter(|_| root.status.is_settled()) else {
            // A tree that another process runs may be in the middle of changing its file.
            if !self.orphans.contains(&root.spec.id) {
                return Ok(false);
            }
            return self.own_files_changed(self.take_record(item, root).await?, item).await;
        };
        if ended_at >= self.started_at {
            return Ok(false);
        }
        let record = self.record(key, item, root).await?;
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
    pub(super) async fn record(&self, key: &str, item: &Value, root: &Row) -> Result<Record, Stop> {
        let (stored, record) = self.notes.record(key).await?;
        let is_of_this_end =
            |it: &Record| it.session == root.spec.id && it.ended_at == root.progress.ended_at;
        if let Some(record) = record.filter(is_of_this_end) {
            return Ok(record);
        }
        let record = self.take_record(item, root).await?;
        if !record.commands.is_empty() && self.note.manifest.is_none() {
            self.has_manifest.get_or_try_init(|| Box::pin(self.store_first_manifest())).await?;
        }
        self.notes.swap_record(key, stored, &record).await?;
        Ok(record)
    }

    async fn take_record(&self, item: &Value, root: &Row) -> Result<Record, Stop> {
        let ended_in_this_run = root.progress.ended_at.filter(|at| *at >= self.started_at);
        let how = Circumstances {
            has_just_ended: ended_in_this_run.is_some_and(|at| Timestamp::now().since(at) < JUST_ENDED),
            is_remote: self.is_remote,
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

    /// Files that have changed since the run began are left for the next run to judge, when every item has its record.
    async fn store_first_manifest(&self) -> Result<(), Stop> {
        let began_at =
            self.note.unfinished_since.unwrap_or(self.started_at).max(self.note.workspace_changed_at);
        let scan = self.scan(Manifest::default(), Some(began_at)).await?;
        let manifest = scan.map(|scan| scan.manifest.to_stored()).unwrap_or_default();
        let store = |note: &mut BatchNote| {
            note.manifest.get_or_insert_with(|| manifest.clone());
        };
        Ok(self.notes.update_batch(store).await?)
    }

    async fn look_for_workspace_changes(&self, note: &mut BatchNote) -> Result<(), Stop> {
        let Some(stored) = &note.manifest else { return Ok(()) };
        let earlier = Manifest::parse(stored);
        let is_first = earlier.is_empty();
        let Some(mut scan) = self.scan(earlier, None).await? else {
            note.workspace_changed_at = self.started_at;
            return Ok(());
        };
        if is_first {
            scan.changes.retain(|at| *at > note.workspace_changed_at);
        }
        // What changed while one of the batch's commands ran is taken for that command's output.
        let mut has_changed = scan.has_removals;
        if !has_changed && !scan.changes.is_empty() {
            scan.changes.sort_unstable();
            let mut is_output = vec![false; scan.changes.len()];
            let explain = |record: Record| {
                for command in record.commands {
                    let first = scan.changes.partition_point(|at| *at + MAX_CLOCK_SLACK < command.from);
                    let near =
                        scan.changes.iter().enumerate().skip(first).take_while(|(_, at)| **at <= command.to);
                    for (index, at) in near {
                        is_output[index] |= command.covers(*at);
                    }
                }
            };
            self.notes.for_each_record(explain).await?;
            has_changed = is_output.contains(&false);
        }
        if has_changed {
            note.workspace_changed_at = self.started_at;
        }
        note.manifest = Some(scan.manifest.to_stored());
        add_reports(note, scan.reports);
        Ok(())
    }

    async fn scan(&self, earlier: Manifest, until: Option<Timestamp>) -> Result<Option<Scan>, Stop> {
        let mut batch = BatchFiles::default();
        let add = |record: Record| record.files_of_batch().for_each(|name| batch.add(&self.files, name));
        self.notes.for_each_record(add).await?;
        let source = self.source.clone();
        self.inspect(move |files| {
            if source.can_be_read_again() {
                source.for_each(&mut |item| {
                    let names = item.value.iter().flat_map(|value| paths_named_by(files, value));
                    names
                        .filter(|name| files.root.join(name).is_file())
                        .for_each(|name| batch.add(files, &name));
                    true
                })?;
            }
            Ok(earlier.scan(files, batch, until))
        })
        .await?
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
