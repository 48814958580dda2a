//! Seeing one item through, whoever runs it and however far it had come.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use broodline::app::{App, Launch};
use broodline::config::{Config, MAP_LANE};
use broodline::report::Total;
use broodline::tools::Workspace;
use broodline::{EndReason, Error, Failure, Handle, Outcome, Row, Spawn, Supervisor};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::inputs::{Files, digest};
use super::items::{Item, Source};
use super::notes::Notes;
use super::progress::Progress;
use super::prompts::Prompts;
use super::record::InitialStates;
use super::reuse::Reuse;
use super::template;
use crate::args::MapOptions;
use crate::commands::approvals;

use crate::stop::Stop;

/// The kind of error of an item for which no agent could start.
pub(super) const BAD_ROW: &str = "bad_row";

/// How many items may wait in a shared store for a node with room. Those go on after Ctrl-C.
const OFFERED: usize = 64;

/// One of the `--jobs`, or on a shared store one of the items that are offered.
type Job = Option<OwnedSemaphorePermit>;

/// What one tree is to do, for an item or for `--reduce`.
pub(super) struct Work {
    key: String,
    task: String,
    item: Value,
    is_reducer: bool,
    check: Option<String>,
    schema: Option<Value>,
}

pub(super) struct Batch {
    /// Of its budget, and the start of its trees' keys.
    pub(super) name: String,
    pub(super) options: MapOptions,
    pub(super) progress: Progress,
    pub(super) app: App,
    supervisor: Supervisor,
    pub(super) launch: Launch,
    pub(super) schema: Option<Value>,
    pub(super) reuse: Reuse,
    jobs: Arc<Semaphore>,
    is_shared: bool,
    is_out_of_budget: AtomicBool,
}

impl Batch {
    pub(super) async fn open(
        app: &App,
        config: &Config,
        supervisor: Supervisor,
        launch: Launch,
        source: &Source,
        options: MapOptions,
        total: Option<usize>,
    ) -> Result<Self, Stop> {
        let command =
            json!([options.template, source.identity(), launch.agent(), launch.model(), launch.settings()]);
        let identity = options.name.as_ref().map_or(command, |name| json!(name));
        let name = format!("map-{}", &digest(&identity.to_string())[..12]);
        let earlier = supervisor.shared_budget(&name).await?.map(|(budget, _)| budget);
        let budget = options.terms.budget.over(earlier.unwrap_or_default());
        if budget.max_cost.is_some() && !launch.is_priced() {
            return Err(Stop::Usage(format!(
                "--max-cost needs a `price` for {} in the config",
                launch.model()
            )));
        }
        if earlier != Some(budget) {
            supervisor.set_shared_budget(&name, budget).await?;
        }
        let is_shared = app.is_shared()?;
        let jobs = Arc::new(Semaphore::new(if is_shared { OFFERED } else { options.jobs.get() }));
        let progress = Progress::new(total);

        let reuse = Reuse::open(
            Notes { supervisor: supervisor.clone(), batch: name.clone() },
            Prompts::new(config),
            workspace_files(app, config, &launch, &options)?,
            redirection_targets(),
            config.has_remote_sandbox(),
        )
        .await?;
        Ok(Self {
            name,
            schema: crate::launch::schema(&options.terms)?,
            options,
            progress,
            app: app.clone(),
            supervisor,
            launch,
            reuse,
            jobs,
            is_shared,
            is_out_of_budget: false.into(),
        })
    }

    pub(super) fn is_out_of_budget(&self) -> bool {
        self.is_out_of_budget.load(Ordering::Relaxed)
    }

    pub(super) fn check_budget(&self) -> Result<(), Stop> {
        let advice = "the batch is out of budget; the same command with a higher --max-tokens or --max-cost goes on from here";
        if self.is_out_of_budget() { Err(Stop::Failed(advice.into())) } else { Ok(()) }
    }

    pub(super) async fn next_job(&self) -> Job {
        Arc::clone(&self.jobs).acquire_owned().await.ok()
    }

    /// Gives its row.
    pub(super) async fn finish(
        &self,
        index: usize,
        Item { line, value: item, error }: Item,
        job: Job,
    ) -> Result<Value, Stop> {
        let work = match error {
            Some(error) => Err(error),
            None => self.work_for_item(&item).map_err(|error| error.to_string()),
        };
        let mut row = match work {
            Ok(mut work) => {
                self.keep_key_of_whole_row(&mut work, &item).await?;
                let (row, outcome) = self.see_through(&work, job).await?;
                self.progress.count(outcome.is_complete(), row["reused"] == true);
                row
            }
            Err(fault) => {
                let message = line.map(|line| format!("line {line}: ")).unwrap_or_default() + &fault;
                self.progress.count(false, false);
                json!({
                    "session": null,
                    "end_reason": "error",
                    "error": {"kind": BAD_ROW, "message": message},
                    "result": null,
                    "checked": false,
                    "reused": false,
                    "usage": Total::default().tokens(),
                    "cost": Total::default().cost(),
                })
            }
        };
        (row["index"], row["item"]) = (json!(index), item);
        Ok(row)
    }

    /// An error is what is wrong with this item alone.
    fn work_for_item(&self, row: &Value) -> Result<Work, template::Error> {
        let check = self.options.terms.check.as_deref();
        let item = template::used_part(&self.options.template, check, row);
        let task = template::task(&self.options.template, row)?;
        let check = check.map(|command| template::check(command, &item)).transpose()?;
        let schema = self.schema.clone();
        Ok(Work {
            key: self.key(&json!([task, item, check, schema])),
            task,
            item,
            is_reducer: false,
            check,
            schema,
        })
    }

    /// In stores of format 1, a row's tree is keyed by all of its fields, even those that the template does not use.
    async fn keep_key_of_whole_row(&self, work: &mut Work, row: &Value) -> Result<(), Stop> {
        if work.item != *row {
            let check = self.options.terms.check.as_ref().and_then(|it| template::check(it, row).ok());
            let key = self.key(&json!([work.task, row, check, work.schema]));
            if self.supervisor.named(self.launch.agent(), &key).await?.is_some() {
                work.key = key;
            }
        }
        Ok(())
    }

    pub(super) fn work_for_reducer(&self, task: String) -> Work {
        Work {
            key: self.key(&json!(task)),
            task,
            item: Value::Null,
            is_reducer: true,
            check: None,
            schema: None,
        }
    }

    /// `identity` is all that the command gives a tree. What the tree then reads is for [`Reuse`] to judge.
    fn key(&self, identity: &Value) -> String {
        format!("{}-{}", self.name, digest(&identity.to_string()))
    }

    fn spawn(&self, work: &Work) -> Spawn {
        let mut spawn = self
            .launch
            .spawn(&self.supervisor, work.task.clone())
            .key(&work.key)
            .shared_budget(&self.name)
            .lane(MAP_LANE)
            .setting(Workspace::UNTRUSTED_INPUT, "true");
        if let Some(schema) = &work.schema {
            spawn = spawn.schema(schema.clone());
        }
        if let Some(check) = &work.check {
            spawn = spawn.check(check);
        }
        if work.is_reducer { spawn.label("reduce") } else { spawn }
    }

    /// Gives its row and its outcome, from an earlier tree if that still stands.
    pub(super) async fn see_through(&self, work: &Work, mut job: Job) -> Result<(Value, Outcome), Stop> {
        let mut has_ended = false;
        let mut is_new = true;
        if let Some(root) = self.supervisor.named(self.launch.agent(), &work.key).await? {
            if Box::pin(self.reuse.is_outdated(&work.key, &work.item, &root)).await? {
                self.discard(root).await?;
            } else {
                has_ended = root.status.is_settled();
                is_new = false;
            }
        }
        loop {
            if !std::mem::take(&mut has_ended) {
                self.reuse.mark_unfinished().await?;
            }
            let initial = if std::mem::replace(&mut is_new, true) {
                self.reuse.initial_states(&work.item).await?
            } else {
                InitialStates::new()
            };
            let tree = self.spawn(work).await?;
            let (row, outcome, root) = self.wait_for(&tree, &mut job, work.schema.is_some()).await?;
            // Another process found it outdated, or the user reset it.
            if outcome.end_reason == EndReason::SessionReset {
                continue;
            }
            if let Some(root) = root.filter(|_| row["reused"] == false) {
                let record = Box::pin(self.reuse.record(&work.key, &work.item, &root, initial)).await?;
                // A tree that was taken over may have read its file before an interruption in which that changed.
                if root.spec.created_at < self.reuse.started_at
                    && self.reuse.own_files_changed(record, &work.item).await?
                {
                    self.discard(root).await?;
                    continue;
                }
            }
            return Ok((row, outcome));
        }
    }

    /// Frees the tree's key for a new one. Its log stays.
    async fn discard(&self, root: Row) -> Result<(), Stop> {
        match Box::pin(self.supervisor.handle(root).reset()).await {
            Ok(()) | Err(Error::UnknownTarget { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Gives the row to print, the outcome, and the root unless it was deleted.
    async fn wait_for(
        &self,
        tree: &Handle,
        job: &mut Job,
        is_json: bool,
    ) -> Result<(Value, Outcome, Option<Row>), Stop> {
        let Row { spec, progress, seq, .. } = tree.row().await?;
        let mut earlier =
            progress.outcome.filter(|_| progress.ended_at.is_some_and(|at| at < self.reuse.started_at));
        let is_retried = earlier
            .take_if(|outcome| {
                !outcome.is_complete() && (self.options.retry_failed || lacked_budget(outcome))
            })
            .is_some();
        if is_retried {
            self.reuse.mark_unfinished().await?;
            match tree.retry().model(self.launch.model()).await {
                // Another process, or the same item further up the list, was first.
                Err(Error::Unfinished { .. }) => {}
                retried => retried?,
            }
        }
        if self.is_shared && (seq == 0 || is_retried) {
            // It is on offer until some node begins it.
            tree.events(seq).stored_only().next().await?;
        }
        if self.is_shared || !tree.is_local() {
            *job = None;
        }
        let may_ask = self.launch.may_ask() || spec.created_at < self.reuse.started_at;
        let attend = || Box::pin(approvals::attend(&self.app, &self.supervisor, std::slice::from_ref(tree)));
        let outcome = tokio::select! {
            biased;
            outcome = tree.wait() => outcome?,
            waiting = async { attend().await }, if may_ask => return Err(Stop::Asked(tree.id(), waiting?)),
        };
        self.is_out_of_budget.fetch_or(lacked_budget(&outcome), Ordering::Relaxed);

        let root = match tree.row().await {
            Err(Error::UnknownTarget { .. }) => None,
            row => Some(row?),
        };
        let total = Total::of_all(tree.descendants().await?.iter().chain(&root));
        let parsed = outcome.result.as_ref().filter(|_| is_json && outcome.is_complete());
        let parsed = parsed.and_then(|json| serde_json::from_str::<Value>(json).ok());
        let row = json!({
            "session": tree.id(),
            "end_reason": outcome.end_reason,
            "error": outcome.error,
            "result": parsed.unwrap_or_else(|| json!(outcome.result)),
            "checked": outcome.checked,
            "reused": earlier.is_some(),
            "usage": total.tokens(),
            "cost": total.cost(),
        });
        Ok((row, outcome, root))
    }
}

fn lacked_budget(outcome: &Outcome) -> bool {
    outcome.error.as_ref().is_some_and(Failure::is_of_shared_budget)
}

/// The workspace, without the command's own state, config and list.
fn workspace_files(app: &App, config: &Config, launch: &Launch, options: &MapOptions) -> Result<Files, Stop> {
    let root = config.workspace_of(launch.agent())?;
    let own = [Some(app.state_dir()), config.file(), options.from.as_deref()];
    Ok(Files {
        skipped: own.into_iter().flatten().filter_map(|path| path.canonicalize().ok()).collect(),
        root: root.canonicalize().unwrap_or(root),
    })
}

/// The files that the standard streams lead to, where the system says so.
fn redirection_targets() -> Vec<PathBuf> {
    (0..=2).filter_map(|stream| std::fs::read_link(format!("/proc/self/fd/{stream}")).ok()).collect()
}
