//! From a job that is due to a stored task.

use super::entry::Firing;
use super::job::Maker;
use super::notes::Stored;
use super::{Entry, Job, Schedule, Target, Zone};
use crate::{Budget, EndReason, Error, Handle, Row, Settings, Spawn, Spec, Status, Supervisor, Timestamp};

/// One run, about to be started.
pub(super) struct Shot<'a> {
    pub(super) job: &'a Job,
    pub(super) due: Timestamp,
    pub(super) trigger: String,
    pub(super) task: String,
    /// The named session, if it exists.
    pub(super) session: Option<Row>,
    /// For a new session, where neither the job nor its maker names one.
    pub(super) default_model: Option<String>,
}

impl<'a> Shot<'a> {
    pub(super) fn of_job(entry: &'a Entry, due: Timestamp) -> Self {
        let (job, zone) = (&entry.job, entry.job.when.zone());
        let task = format!(
            "{}\n\n[Runtime] This is the scheduled job {}, due at {}. It is now {}.",
            job.message,
            entry.id,
            zone.show(due),
            zone.show(Timestamp::now())
        );
        let trigger = format!("cron {} {}", entry.id, Zone::utc().show(due).replace("+00:00", "Z"));
        Self { job, due, trigger, task, session: None, default_model: None }
    }
}

impl Schedule {
    pub(super) async fn session(&self, key: &str) -> Result<Option<(Handle, Row)>, Error> {
        let found = async {
            let session = self.supervisor.find(key).await?;
            session.row().await.map(|row| (session, row))
        };
        match found.await {
            Err(Error::UnknownTarget { .. }) => Ok(None),
            found => found.map(|found| Some(found).filter(|(_, row)| row.spec.key == key)),
        }
    }

    /// The named session that the job would continue.
    pub(super) async fn target(&self, job: &Job) -> Result<Option<Row>, Error> {
        let Target::Session(name) = &job.target else { return Ok(None) };
        let is_reset = |row: &Row| {
            row.progress.outcome.as_ref().is_some_and(|outcome| outcome.end_reason == EndReason::SessionReset)
        };
        Ok(self.session(&key(job, name)).await?.map(|(_, row)| row).filter(|row| !is_reset(row)))
    }

    /// Stores the task and the entry's new state together, or gives [`Error::Conflict`].
    pub(super) async fn fire(&self, stored: &Stored, mut entry: Entry, shot: Shot<'_>) -> Result<(), Error> {
        let Shot { job, due, trigger, task, session, default_model } = shot;
        let spawn = self.supervisor.spawn(&job.agent, task).trigger(&trigger).budget(job.budget);
        let spawn = match &session {
            Some(row) => continuing(spawn, job, row, &self.supervisor).await?,
            None => fresh(spawn, job, default_model, &self.supervisor).await?,
        };
        let spawn = job.model.iter().fold(spawn, Spawn::model);
        let spawn = job.thinking.into_iter().fold(spawn, Spawn::thinking);
        let spawn = job.timeout.into_iter().fold(spawn, Spawn::timeout);
        let (name, spawn) = match &job.target {
            Target::Session(name) => (name.clone(), spawn.session(name)),
            Target::Isolated => {
                let name = format!("cron:{}:{}", entry.id, entry.runs + 1);
                (name.clone(), spawn.key(name).label(&job.name).lane("cron"))
            }
        };
        let after = session.map(|row| (row.spec.id, row.seq));
        entry.fire(Firing { due, started_at: Timestamp::now(), trigger, key: key(job, &name), after });
        spawn.with_swap(stored.swap(Some(&entry))?).await.map(drop)
    }
}

fn key(job: &Job, name: &str) -> String {
    crate::Spec::key_of(&job.agent, name)
}

async fn fresh(
    spawn: Spawn,
    job: &Job,
    default_model: Option<String>,
    supervisor: &Supervisor,
) -> Result<Spawn, Error> {
    let spawn = job.settings.iter().fold(spawn, |spawn, (name, value)| spawn.setting(name, value));
    let Some(maker) = &job.maker else { return Ok(default_model.into_iter().fold(spawn, Spawn::model)) };
    let model = job.model.as_ref().unwrap_or(&maker.model);
    let offered = on_offer(supervisor, &job.agent, model, maker.channel.as_ref()).await?;
    let (kept, lacking): (Vec<_>, Vec<_>) = offered.into_iter().partition(|tool| maker.tools.contains(tool));
    // A named session keeps a list for good, so it gets one only where that takes something away.
    let spawn = if lacking.is_empty() { spawn } else { spawn.tools(kept) };
    let spawn = spawn.model(model).budget(tighter(job.budget, maker.budget));
    let spawn = maker.channel.iter().fold(spawn, Spawn::channel);
    let spawn = maker.shared_budget.iter().fold(spawn, Spawn::shared_budget);
    Ok(if maker.needs_sandbox { spawn.require_sandbox() } else { spawn })
}

/// A session keeps its settings and tools, so a job enters only one that suits it.
async fn continuing(spawn: Spawn, job: &Job, row: &Row, supervisor: &Supervisor) -> Result<Spawn, Error> {
    let spec = &row.spec;
    let refuse = |cause: &str| Err(Error::Forbidden(format!("the session {} {cause}", spec.key)));
    if row.status == Status::Ended {
        return refuse("has ended; reset it to free its name");
    }
    let differs =
        |(name, value): &(&String, &String)| spec.settings.get(*name).is_some_and(|own| own != *value);
    if let Some((name, _)) = lasting(&job.settings).find(differs) {
        return refuse(&format!("has another `{name}` than the job; reset it, or use another session"));
    }
    let channel = job.maker.as_ref().and_then(|maker| maker.channel.as_ref()).or(spec.channel.as_ref());
    if let Some(maker) = job.maker.as_ref().filter(|maker| maker.session != spec.id) {
        let tools = tools_of(supervisor, spec, channel).await?;
        if lasting(&spec.settings).ne(lasting(&job.settings))
            || (maker.needs_sandbox && !spec.needs_sandbox)
            || (maker.shared_budget.is_some() && maker.shared_budget != spec.shared_budget)
            || !maker.could_spend(spec.budget)
            || tools.iter().any(|tool| !maker.tools.contains(tool))
        {
            return refuse("may do more than the session that made the job; make the job isolated");
        }
    }
    let spawn = job.maker.iter().fold(spawn, |spawn, _| spawn.budget(tighter(job.budget, spec.budget)));
    let spawn = channel.into_iter().fold(spawn, Spawn::channel);
    Ok(if spec.is_guest { spawn.guest() } else { spawn })
}

/// The lesser of each limit.
fn tighter(one: Budget, other: Budget) -> Budget {
    let budget = one
        .max_tokens
        .into_iter()
        .chain(other.max_tokens)
        .min()
        .into_iter()
        .fold(Budget::default(), Budget::max_tokens);
    let budget =
        one.max_cost.into_iter().chain(other.max_cost).min().into_iter().fold(budget, Budget::max_cost);
    one.max_agents.into_iter().chain(other.max_agents).min().into_iter().fold(budget, Budget::max_agents)
}

/// Whether the job is of this session's config and workspace.
pub(super) fn is_at_home(job: &Job, session: &Spec) -> bool {
    lasting(&job.settings).all(|(name, value)| session.settings.get(name) == Some(value))
}

/// The folders of skills are found anew for each task, from the other settings.
fn lasting(settings: &Settings) -> impl Iterator<Item = (&String, &String)> {
    settings.iter().filter(|(name, _)| *name != "workspace.readable")
}

async fn on_offer(
    supervisor: &Supervisor,
    agent: &str,
    model: &str,
    channel: Option<&String>,
) -> Result<Vec<String>, Error> {
    let spawn = channel.into_iter().fold(supervisor.spawn(agent, "").model(model), Spawn::channel);
    Ok(spawn.preview(&[]).await?.tools.into_iter().map(|(name, _)| name).collect())
}

/// The tools that a root has for a task from this channel.
async fn tools_of(
    supervisor: &Supervisor,
    root: &Spec,
    channel: Option<&String>,
) -> Result<Vec<String>, Error> {
    let mut tools = on_offer(supervisor, &root.agent, &root.model, channel).await?;
    tools.retain(|tool| root.tools.as_ref().is_none_or(|only| only.contains(tool)));
    Ok(tools)
}

impl Maker {
    fn could_spend(&self, budget: Budget) -> bool {
        tighter(budget, self.budget) == budget
    }

    /// To say when a job runs is to use its rights.
    pub(super) async fn may_set_off(&self, job: &Job, supervisor: &Supervisor) -> Result<(), Error> {
        let theirs = job.maker.as_ref();
        let model = job.model.as_ref().unwrap_or(&theirs.unwrap_or(self).model);
        let mut tools =
            on_offer(supervisor, &job.agent, model, theirs.and_then(|maker| maker.channel.as_ref())).await?;
        tools.retain(|tool| theirs.is_none_or(|maker| maker.tools.contains(tool)));
        let is_within = tools.iter().all(|tool| self.tools.contains(tool))
            && self.could_spend(tighter(job.budget, theirs.map(|maker| maker.budget).unwrap_or_default()))
            && (!self.needs_sandbox || theirs.is_some_and(|maker| maker.needs_sandbox))
            && (self.shared_budget.is_none()
                || theirs.is_some_and(|maker| maker.shared_budget == self.shared_budget));
        let refusal =
            "That job may do more than you, so you cannot set it off. Give it a `payload` to make it yours.";
        if is_within { Ok(()) } else { Err(Error::Forbidden(refusal.into())) }
    }

    pub(super) async fn of(supervisor: &Supervisor, root: &Spec) -> Result<Self, Error> {
        Ok(Self {
            session: root.id,
            model: root.model.clone(),
            tools: tools_of(supervisor, root, root.channel.as_ref()).await?,
            channel: root.channel.clone(),
            needs_sandbox: root.needs_sandbox,
            budget: root.budget,
            shared_budget: root.shared_budget.clone(),
        })
    }
}
