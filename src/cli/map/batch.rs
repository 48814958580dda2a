//! Seeing one item through, whoever runs it and however far it had come.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use broodline::{Error, Failure, Handle, Outcome, Row, Spawn, Supervisor, Timestamp};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::items::{Item, Source};
use super::progress::Progress;
use super::template;
use crate::cli::approvals;
use crate::cli::arguments::MapOptions;
use crate::cli::launch::Launch;
use crate::cli::places::Places;
use crate::cli::stop::Stop;
use crate::config::MAP_LANE;
use crate::report::Total;

/// The kind of error of an item for which no agent could start.
pub(super) const BAD_ROW: &str = "bad_row";

/// How many items may wait in a shared store for a node with room. Those go on after Ctrl-C.
const OFFERED: usize = 64;

/// One of the `--jobs`, or on a shared store one of the items that are offered.
type Job = Option<OwnedSemaphorePermit>;

pub(super) struct Batch {
    /// Of its budget, and the start of its trees' keys.
    pub(super) name: String,
    pub(super) options: MapOptions,
    pub(super) progress: Progress,
    pub(super) places: Places,
    supervisor: Supervisor,
    pub(super) launch: Launch,
    started_at: Timestamp,
    jobs: Arc<Semaphore>,
    is_shared: bool,
    is_out_of_budget: AtomicBool,
}

impl Batch {
    pub(super) async fn open(
        places: &Places,
        supervisor: Supervisor,
        launch: Launch,
        source: &Source,
        options: MapOptions,
        total: Option<usize>,
    ) -> Result<Self, Stop> {
        let command =
            json!([options.template, source.identity(), launch.agent, launch.model, launch.settings]);
        let name =
            format!("map-{}", &digest(&options.name.as_ref().map_or(command, |name| json!(name)))[..12]);
        let earlier = supervisor.shared_budget(&name).await?.map(|(budget, _)| budget);
        let budget = options.terms.budget.over(earlier.unwrap_or_default());
        if budget.max_cost.is_some() && !launch.is_priced {
            return Err(Stop::Usage(format!(
                "--max-cost needs a `price` for {} in the config",
                launch.model
            )));
        }
        if earlier != Some(budget) {
            supervisor.set_shared_budget(&name, budget).await?;
        }
        let is_shared = places.database()?.is_some();
        let jobs = Arc::new(Semaphore::new(if is_shared { OFFERED } else { options.jobs.get() }));
        let progress = Progress::new(total);
        Ok(Self {
            name,
            options,
            progress,
            places: places.clone(),
            supervisor,
            launch,
            started_at: Timestamp::now(),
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
        Item { line, value }: Item,
        job: Job,
    ) -> Result<Value, Stop> {
        let item = value.clone().unwrap_or_default();
        let mut row = match value.and_then(|item| self.spawn_item(&item)) {
            Ok(spawn) => {
                let (row, is_earlier) =
                    self.see_through(&spawn.await?, job, self.launch.schema.is_some()).await?;
                self.progress.count(row["end_reason"] == "complete", is_earlier);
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
                    "usage": Total::default().tokens(),
                    "cost": Total::default().cost(),
                })
            }
        };
        (row["index"], row["item"]) = (json!(index), item);
        Ok(row)
    }

    /// An error is what is wrong with this item alone.
    fn spawn_item(&self, item: &Value) -> Result<Spawn, String> {
        let task = template::task(&self.options.template, item)?;
        let check =
            self.options.terms.check.as_ref().map(|command| template::check(command, item)).transpose()?;
        let spawn = self.spawn(&json!([task, item, check, self.launch.schema]), task.clone());
        Ok(check
            .into_iter()
            .fold(self.launch.schema.iter().cloned().fold(spawn, Spawn::schema), Spawn::check))
    }

    /// `identity` is all that would make another tree's result a different one.
    pub(super) fn spawn(&self, identity: &Value, task: String) -> Spawn {
        let key = format!("{}-{}", self.name, digest(identity));
        self.launch.spawn(&self.supervisor, task).key(key).shared_budget(&self.name).lane(MAP_LANE)
    }

    /// Gives its row, and whether that is from an earlier run.
    pub(super) async fn see_through(
        &self,
        tree: &Handle,
        job: Job,
        is_json: bool,
    ) -> Result<(Value, bool), Stop> {
        let Row { spec, progress, seq, .. } = tree.row().await?;
        let mut earlier =
            progress.outcome.filter(|_| progress.ended_at.is_some_and(|at| at < self.started_at));
        let is_retried = earlier
            .take_if(|outcome| {
                !outcome.is_complete() && (self.options.retry_failed || lacked_budget(outcome))
            })
            .is_some();
        if is_retried {
            match tree.retry().model(&self.launch.model).await {
                // Another process, or the same item further up the list, was first.
                Err(Error::Unfinished { .. }) => {}
                retried => retried?,
            }
        }
        if self.is_shared && (seq == 0 || is_retried) {
            // It is on offer until some node begins it.
            tree.events(seq).stored_only().next().await?;
        }
        let _job = job.filter(|_| tree.is_local() && !self.is_shared);
        let may_ask = self.launch.may_ask || spec.created_at < self.started_at;
        let attend =
            || Box::pin(approvals::attend(&self.places, &self.supervisor, std::slice::from_ref(tree)));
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
            "usage": total.tokens(),
            "cost": total.cost(),
        });
        Ok((row, earlier.is_some()))
    }
}

fn lacked_budget(outcome: &Outcome) -> bool {
    outcome.error.as_ref().is_some_and(Failure::is_of_shared_budget)
}

fn digest(value: &Value) -> String {
    sha1_smol::Sha1::from(value.to_string()).hexdigest()
}
