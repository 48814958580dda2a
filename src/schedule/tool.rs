//! The `cron` tool, with which an agent manages its own jobs.

mod arguments;

use std::time::Duration;

use serde_json::{Value, json};

use self::arguments::{Action, CronArguments, JobArguments};
use super::entry::Entry;
use super::job::{Job, Target};
use super::privileges::{CreatorLimits, Privileges, available_tools, stable_settings, tighter};
use super::run::{Run, truncate};
use super::storage::{Schedule, find_among};
use super::when::When;
use super::zone::Zone;
use crate::{Arguments, BoxError, Error, Spec, Timestamp, Tool, ToolContext, ToolDefinition, async_trait};

const MAX_PREVIEW_CHARS: usize = 300;

/// The `cron` tool. A session manages its own agent's jobs, and a job that it writes gets no more than it has:
/// its settings, tools, channel and budgets.
#[derive(Clone, Debug)]
pub struct Cron {
    max_jobs: usize,
    min_interval: Duration,
}

impl Default for Cron {
    fn default() -> Self {
        Self { max_jobs: 20, min_interval: Duration::from_secs(60) }
    }
}

impl Cron {
    /// Sets how many jobs an agent may have before the tool refuses to add one. Default: 20.
    pub fn max_jobs(self, max_jobs: usize) -> Self {
        Self { max_jobs, ..self }
    }

    /// Sets the minimum time between a job's due times, and between a scheduled run's call and any run that it causes.
    /// Default: a minute.
    pub fn min_interval(self, min_interval: Duration) -> Self {
        Self { min_interval, ..self }
    }
}

#[async_trait]
impl Tool for Cron {
    fn definition(&self) -> ToolDefinition {
        let about = "Schedules tasks for later. `status` tells the time. `update` changes the fields given in `job`. \
            `wake` gives `text` to the main session.";
        ToolDefinition::of::<CronArguments>("cron", about)
            .alias("jobId", &["id"])
            .alias("job", &["patch"])
            .alias("message", &["text"])
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let CronArguments { action, job, patch, job_id, id, text } = arguments.parse()?;
        let session = cx.session();
        let schedule = Schedule::new(&cx.supervisor());
        let mut visible = schedule.list().await?;
        visible.retain(|entry| entry.job.agent == session.agent);
        let count = visible.len();
        visible.retain(|entry| shares_settings(&entry.job, session));
        // A scheduled run must wait, or a job could start itself, or a copy of itself, without pause.
        let is_scheduled = schedule.running().await?.contains(&session.key);
        let delay = if is_scheduled { self.min_interval } else { Duration::ZERO };
        let call = CronCall { tool: self, cx, schedule, earliest: Timestamp::now() + delay };

        let target = job_id.into_iter().chain(id).find(|id| !id.trim().is_empty());
        let entry = || Ok::<_, BoxError>(find_among(&visible, target.as_ref().ok_or("Give `jobId`.")?)?);
        let job = patch.or(job).ok_or("Give `job`.");
        let result = match action {
            Action::Status => {
                let zone = Zone::local();
                json!({"now": zone.show(Timestamp::now()), "tz": zone, "jobs": count, "maxJobs": self.max_jobs})
            }
            Action::List => visible.iter().map(to_json).collect(),
            Action::Add | Action::Wake if count >= self.max_jobs => {
                let max = self.max_jobs;
                return Err(format!("Your agent has max_jobs ({max}) jobs already. Remove one.").into());
            }
            Action::Add => to_json(&call.add(&job?).await?),
            Action::Wake => to_json(&call.wake(&text.ok_or("Give `text`.")?).await?),
            Action::Update => {
                let job = job?;
                let entry = entry()?;
                to_json(&call.update(entry, &job).await?)
            }
            Action::Remove => {
                let id = &entry()?.id;
                call.schedule.remove(id).await?;
                json!({"removed": true})
            }
            Action::Run => {
                let entry = entry()?;
                call.check_may_trigger(&call.caller().await?, &entry.job).await?;
                to_json(&call.schedule.run_at(&entry.id, call.earliest).await?)
            }
            Action::Runs => {
                let id = &entry()?.id;
                call.schedule.runs(id).await?.iter().map(run_to_json).collect()
            }
        };
        Ok(result.to_string())
    }
}

/// One call of the tool.
struct CronCall<'a> {
    tool: &'a Cron,
    cx: &'a ToolContext,
    schedule: Schedule,
    /// No run that this call causes may start before this time.
    earliest: Timestamp,
}

impl CronCall<'_> {
    async fn add(&self, arguments: &JobArguments) -> Result<Entry, BoxError> {
        let when = self.when(arguments)?.ok_or("Give `job.schedule`.")?;
        let message = arguments.message(self.cx).ok_or("Give `job.payload.message`.")?;
        let mut job = Job::new(&self.cx.session().agent, message, when);
        job.delete_after_run = job.when.is_one_shot();
        arguments.apply(&mut job, &self.caller().await?, self.cx)?;
        Ok(self.schedule.add_delayed(job, self.earliest).await?)
    }

    async fn wake(&self, text: &str) -> Result<Entry, Error> {
        let session = self.cx.session();
        let job = Job {
            target: Target::Session("main".into()),
            delete_after_run: true,
            settings: session.settings.clone(),
            creator: Some(self.caller().await?),
            ..Job::new(&session.agent, self.cx.redacted(text), When::at(self.earliest))
        };
        self.schedule.add(job).await
    }

    async fn update(&self, entry: &Entry, arguments: &JobArguments) -> Result<Entry, Error> {
        let caller = self.caller().await?;
        let when = self.when(arguments)?;
        let before = &entry.job;
        let mut after = before.clone();
        arguments.apply(&mut after, &caller, self.cx)?;
        if when.is_some()
            || (after.is_enabled && !before.is_enabled)
            || after.delete_after_run != before.delete_after_run
        {
            self.check_may_trigger(&caller, &after).await?;
        }
        let update = |entry: &mut Entry| {
            let mut job = entry.job.clone();
            if let Some(when) = &when {
                job.delete_after_run &= when.is_one_shot();
                job.when = when.clone();
            }
            arguments.apply(&mut job, &caller, self.cx)?;
            entry.set_job(job, Timestamp::now())?;
            entry.delay_until(self.earliest);
            Ok(())
        };
        self.schedule.update_entry(&entry.id, update).await
    }

    async fn caller(&self) -> Result<CreatorLimits, Error> {
        CreatorLimits::of(&self.schedule.supervisor, self.cx.session()).await
    }

    fn when(&self, arguments: &JobArguments) -> Result<Option<When>, Error> {
        let when = arguments.when()?;
        match when.as_ref().and_then(|when| when.shortest_gap(Timestamp::now())) {
            Some(gap) if gap < self.tool.min_interval => Err(Error::Forbidden(format!(
                "That would fire too often: min_interval is {}.",
                humantime::format_duration(self.tool.min_interval)
            ))),
            _ => Ok(when),
        }
    }

    /// Deciding when a job runs amounts to using its privileges, so the caller must have them all.
    async fn check_may_trigger(&self, caller: &CreatorLimits, job: &Job) -> Result<(), Error> {
        let creator = job.creator.as_ref();
        let model = job.model.as_ref().unwrap_or(&creator.unwrap_or(caller).model);
        let channel = creator.and_then(|creator| creator.channel.as_deref());
        let tools = available_tools(&self.schedule.supervisor, &job.agent, model, channel).await?;
        let mut privileges =
            Privileges { tools, needs_sandbox: false, budget: job.budget, shared_budget: None };
        if let Some(creator) = creator {
            privileges.tools.retain(|tool| creator.tools.contains(tool));
            privileges.needs_sandbox = creator.needs_sandbox;
            privileges.budget = tighter(job.budget, creator.budget);
            privileges.shared_budget = creator.shared_budget.as_deref();
        }
        if caller.covers(&privileges) {
            return Ok(());
        }
        Err(Error::Forbidden(
            "That job may do more than you, so you cannot set it off. Give it a `payload` to make it yours."
                .into(),
        ))
    }
}

/// Whether the job belongs to this session's config and workspace.
fn shares_settings(job: &Job, session: &Spec) -> bool {
    stable_settings(&job.settings).all(|(name, value)| session.settings.get(name) == Some(value))
}

fn run_to_json(run: &Run) -> Value {
    let text = truncate(&run.text, MAX_PREVIEW_CHARS);
    json!({"at": Zone::local().show(run.started_at), "status": run.status, "text": text})
}

fn to_json(entry: &Entry) -> Value {
    let job = &entry.job;
    let target = match &job.target {
        Target::Isolated => "isolated".into(),
        Target::Session(name) => format!("session:{name}"),
    };
    json!({
        "jobId": entry.id,
        "name": job.name,
        "schedule": job.when.to_string(),
        "sessionTarget": target,
        "message": truncate(&job.message, MAX_PREVIEW_CHARS),
        "enabled": job.is_enabled,
        "running": entry.is_running(),
        "next": entry.next().map(|next| job.when.zone().show(next)),
    })
}
