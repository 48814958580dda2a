mod arguments;

use std::time::Duration;

use serde_json::{Value, json};

use self::arguments::{Action, Call, Draft};
use super::firing::is_at_home;
use super::history::clip;
use super::job::Maker;
use super::{Entry, Job, Schedule, Target, When, Zone, choose};
use crate::{Arguments, BoxError, Error, Timestamp, Tool, ToolContext, ToolDefinition, async_trait};

/// The `cron` tool. A session manages its own agent's jobs, and one that it writes gets no more than it has:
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
    /// It adds no job for an agent that has so many. Default: 20.
    pub fn max_jobs(self, max_jobs: usize) -> Self {
        Self { max_jobs, ..self }
    }

    /// The least time between a job's due times, and between a scheduled run's call and what that sets off.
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
        ToolDefinition::of::<Call>("cron", about)
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let Call { action, job, patch, job_id, id, text } = arguments.parse()?;
        let (supervisor, session) = (cx.supervisor(), cx.session());
        let schedule = Schedule::new(&supervisor);
        let mut own = schedule.list().await?;
        own.retain(|entry| entry.job.agent == session.agent);
        let count = own.len();
        own.retain(|entry| is_at_home(&entry.job, session));
        // Or a job could start itself, or its like, without pause.
        let is_scheduled = schedule.running().await?.contains(&session.key);
        let earliest = Timestamp::now() + if is_scheduled { self.min_interval } else { Duration::ZERO };
        let target = job_id.into_iter().chain(id).find(|id| !id.trim().is_empty());
        let chosen = || Ok::<_, BoxError>(choose(own.clone(), target.as_ref().ok_or("Give `jobId`.")?)?);
        let draft = patch.or(job).ok_or("Give `job`.");

        let result = match action {
            Action::Status => {
                let zone = Zone::local();
                json!({"now": zone.show(Timestamp::now()), "tz": zone, "jobs": count, "maxJobs": self.max_jobs})
            }
            Action::List => own.iter().map(shown).collect(),
            Action::Add | Action::Wake if count >= self.max_jobs => {
                return Err(
                    format!("Your agent has max_jobs ({}) jobs already. Remove one.", self.max_jobs).into()
                );
            }
            Action::Add => {
                let draft = draft?;
                let when = self.when(&draft)?.ok_or("Give `job.schedule`.")?;
                let mut job =
                    Job::new(&session.agent, draft.message(cx).ok_or("Give `job.payload.message`.")?, when);
                job.delete_after_run = job.when.only().is_some();
                draft.apply(&mut job, &Maker::of(&supervisor, session).await?, cx)?;
                shown(&schedule.add_held(job, earliest).await?)
            }
            Action::Wake => {
                let mut job =
                    Job::new(&session.agent, cx.redacted(&text.ok_or("Give `text`.")?), When::at(earliest));
                (job.target, job.delete_after_run) = (Target::Session("main".into()), true);
                (job.settings, job.maker) =
                    (session.settings.clone(), Some(Maker::of(&supervisor, session).await?));
                shown(&schedule.add(job).await?)
            }
            Action::Update => {
                let (draft, maker) = (draft?, Maker::of(&supervisor, session).await?);
                let when = self.when(&draft)?;
                let (before, mut after) = (chosen()?.job, chosen()?.job);
                draft.apply(&mut after, &maker, cx)?;
                if when.is_some()
                    || (after.is_enabled && !before.is_enabled)
                    || after.delete_after_run != before.delete_after_run
                {
                    maker.may_set_off(&after, &supervisor).await?;
                }
                let update = |entry: &mut Entry| {
                    let mut job = entry.job.clone();
                    job.delete_after_run &= when.as_ref().is_none_or(|when| when.only().is_some());
                    job.when = when.clone().unwrap_or(job.when);
                    draft.apply(&mut job, &maker, cx)?;
                    entry.amend(job, Timestamp::now()).map(|()| entry.hold(earliest))
                };
                shown(&schedule.change(&chosen()?.id, update).await?)
            }
            Action::Remove => schedule.remove(&chosen()?.id).await.map(|()| json!({"removed": true}))?,
            Action::Run => {
                Maker::of(&supervisor, session).await?.may_set_off(&chosen()?.job, &supervisor).await?;
                let request = |entry: &mut Entry| {
                    entry.request(earliest);
                    Ok(())
                };
                shown(&schedule.change(&chosen()?.id, request).await?)
            }
            Action::Runs => {
                let (runs, zone) = (schedule.runs(&chosen()?.id).await?, Zone::local());
                runs.iter()
                    .map(|run| json!({"at": zone.show(run.started_at), "status": run.status, "text": clip(&run.text, 300)}))
                    .collect()
            }
        };
        Ok(result.to_string())
    }
}

impl Cron {
    fn when(&self, draft: &Draft) -> Result<Option<When>, Error> {
        let when = draft.when()?;
        match when.as_ref().and_then(|when| when.shortest_gap(Timestamp::now())) {
            Some(gap) if gap < self.min_interval => Err(Error::Forbidden(format!(
                "That would fire too often: min_interval is {}.",
                humantime::format_duration(self.min_interval)
            ))),
            _ => Ok(when),
        }
    }
}

fn shown(entry: &Entry) -> Value {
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
        "message": clip(&job.message, 300),
        "enabled": job.is_enabled,
        "running": entry.is_running(),
        "next": entry.next().map(|next| job.when.zone().show(next)),
    })
}
