use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use tokio::task::JoinSet;

use super::firing::Shot;
use super::notes::{HEARTBEATS, JOBS, Stored};
use super::{Entry, Heartbeat, Job, Run, RunStatus, Schedule};
use crate::{Error, Handle, Timestamp};

/// How soon a change by another process is seen.
const POLL: Duration = Duration::from_secs(1);

/// Runs a [`Schedule`] in this process. Several processes may each have one on the same store.
#[must_use = "nothing runs until `run` is awaited"]
pub struct Runner {
    schedule: Schedule,
    heartbeats: Vec<Heartbeat>,
    is_ours: Box<dyn Fn(&Job) -> bool + Send + Sync>,
    default_model: Box<ModelOf>,
}

type ModelOf = dyn Fn(&str) -> Option<String> + Send + Sync;

/// What a [`Runner`] tells of a run. The id of a heartbeat is `heartbeat:AGENT:SESSION`.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Report {
    /// A run is under way in this session. Every runner on the store says so, and again after a restart.
    #[non_exhaustive]
    Running { id: String, name: String, session: Handle },
    /// It is over, or could not start. One runner says so, once at most.
    #[non_exhaustive]
    Ended { id: String, name: String, run: Run },
}

/// The runs that are being seen to their end, by their notes' names.
#[derive(Default)]
struct Watchers {
    notes: HashSet<String>,
    tasks: JoinSet<(String, Result<Option<Report>, Error>)>,
}

impl Runner {
    pub(super) fn new(schedule: Schedule) -> Self {
        Self {
            schedule,
            heartbeats: Vec::new(),
            is_ours: Box::new(|_| true),
            default_model: Box::new(|_| None),
        }
    }

    /// Runs this heartbeat too, in place of any other of the same session.
    pub fn heartbeat(mut self, heartbeat: Heartbeat) -> Self {
        self.heartbeats.retain(|other| other.id() != heartbeat.id());
        self.heartbeats.push(heartbeat);
        self
    }

    /// Leaves the jobs that fail this test to other processes.
    pub fn only(self, is_ours: impl Fn(&Job) -> bool + Send + Sync + 'static) -> Self {
        Self { is_ours: Box::new(is_ours), ..self }
    }

    /// Gives the model for a new session of the agent with this name, where its job names none.
    #[doc(hidden)]
    pub fn default_model(self, model_of: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        Self { default_model: Box::new(model_of), ..self }
    }

    /// Runs the jobs until the supervisor stops. The error is what stopped it, unless that was a shutdown.
    ///
    /// The future keeps the supervisor alive. Dropping it stops no run, and the next runner reports those.
    /// `report` must not block.
    pub async fn run(self, mut report: impl FnMut(Report)) -> Result<(), Error> {
        self.heartbeats.iter().try_for_each(|heartbeat| heartbeat.job(Timestamp::now())?.check())?;
        let mut watchers = Watchers::default();
        loop {
            let rest = self.look(&mut watchers, &mut report).await.inspect_err(warn).unwrap_or(POLL);
            let mut rested = std::pin::pin!(tokio::time::sleep(rest));
            loop {
                tokio::select! {
                    biased;
                    stop = self.schedule.supervisor.stopped() => {
                        while watchers.next(&mut report).await.is_some() {}
                        return stop;
                    }
                    Some(has_ended) = watchers.next(&mut report) => if has_ended { break },
                    () = &mut rested => break,
                }
            }
        }
    }

    /// Starts what is due, and says how long to rest.
    async fn look(
        &self,
        watchers: &mut Watchers,
        report: &mut impl FnMut(Report),
    ) -> Result<Duration, Error> {
        // Heartbeats come first: a job waits for a busy session, and they do not.
        let mut all = Vec::new();
        for heartbeat in &self.heartbeats {
            all.extend(self.enter(heartbeat).await?.map(|stored| (stored, Some(heartbeat))));
        }
        let mut jobs = self.schedule.read(JOBS).await?;
        jobs.retain(|stored| (self.is_ours)(&stored.entry.job));
        jobs.sort_by_key(|stored| stored.entry.next());
        all.extend(jobs.into_iter().map(|stored| (stored, None)));

        let mut wake = Timestamp::now() + POLL;
        for (stored, heartbeat) in all {
            let (entry, now) = (&stored.entry, Timestamp::now());
            if entry.is_running() {
                watchers.watch(&self.schedule, stored, report).await?;
            } else if let Some(due) = entry.due(now) {
                let started = match heartbeat {
                    Some(heartbeat) => self.beat(&stored, heartbeat, due).await,
                    None => self.start(&stored, due).await,
                };
                match started {
                    Ok(true) | Err(Error::Conflict) => wake = now,
                    Ok(false) => {}
                    Err(error @ (Error::Store(_) | Error::ShutDown | Error::Internal(_))) => {
                        return Err(error);
                    }
                    Err(cause) => self.fail_to_start(&stored, due, &cause, report).await?,
                }
            } else {
                wake = wake.min(entry.next().unwrap_or(wake));
            }
        }
        Ok(wake.since(Timestamp::now()))
    }

    /// Says whether the entry changed.
    async fn start(&self, stored: &Stored, due: Timestamp) -> Result<bool, Error> {
        let (entry, schedule) = (&stored.entry, &self.schedule);
        let session = schedule.target(&entry.job).await?;
        // In a busy session, the task would mix with another's and change its terms.
        if session.as_ref().is_some_and(|row| !row.status.is_settled()) {
            return Ok(false);
        }
        let shot = Shot {
            session,
            default_model: (self.default_model)(&entry.job.agent),
            ..Shot::of_job(entry, due)
        };
        schedule.fire(stored, entry.clone(), shot).await.map(|()| true)
    }

    /// The heartbeat's entry, which is made the first time.
    async fn enter(&self, heartbeat: &Heartbeat) -> Result<Option<Stored>, Error> {
        let (name, now) = (format!("{HEARTBEATS}{}", heartbeat.id()), Timestamp::now());
        let job = heartbeat.job(now)?;
        match self.schedule.named(&name).await? {
            None => self.schedule.create_or_repair(&name, &Entry::new(heartbeat.id(), job, now)?).await?,
            // Its period has been shortened.
            Some(stored) if stored.entry.job.when.period() > job.when.period() => {
                let mut entry = stored.entry.clone();
                entry.amend(job, now)?;
                self.schedule.replace(&stored, Some(&entry)).await?;
            }
            stored => return Ok(stored),
        }
        self.schedule.named(&name).await
    }

    /// Outside its hours it stays due, so that a long period cannot miss them day after day.
    async fn beat(&self, stored: &Stored, heartbeat: &Heartbeat, due: Timestamp) -> Result<bool, Error> {
        let now = Timestamp::now();
        if !heartbeat.is_active(now) {
            return Ok(false);
        }
        let job = heartbeat.job(now)?;
        let mut entry = stored.entry.clone();
        entry.job = job.clone();
        let session = self.schedule.target(&job).await?;
        let is_busy = session.as_ref().is_some_and(|row| !row.status.is_settled());
        if let Some(row) = session.as_ref().filter(|_| is_busy)
            && self.schedule.supervisor.orphans().await?.iter().any(|root| root.spec.id == row.spec.id)
        {
            tracing::warn!(
                "the heartbeat is skipped until {} is resumed, as no process runs it",
                row.spec.key
            );
        }
        let Some(task) = (if is_busy { None } else { heartbeat.task(now).await? }) else {
            entry.pass(now);
            return self.schedule.replace(stored, Some(&entry)).await;
        };
        let default_model = (self.default_model)(&job.agent);
        let shot = Shot { job: &job, due, trigger: "heartbeat".into(), task, session, default_model };
        self.schedule.fire(stored, entry, shot).await.map(|()| true)
    }

    async fn fail_to_start(
        &self,
        stored: &Stored,
        due: Timestamp,
        cause: &Error,
        report: &mut impl FnMut(Report),
    ) -> Result<(), Error> {
        let (mut entry, now) = (stored.entry.clone(), Timestamp::now());
        entry.fail_to_start(now);
        if self.schedule.replace(stored, Some(&entry)).await? {
            let (status, text) = (RunStatus::Error, format!("it could not start: {cause}"));
            let run =
                Run { number: entry.runs, due, started_at: now, ended_at: now, session: None, status, text };
            self.schedule.note_run(&entry.id, &run).await?;
            report(Report::Ended { id: entry.id, name: entry.job.name, run });
        }
        Ok(())
    }
}

impl Watchers {
    async fn watch(
        &mut self,
        schedule: &Schedule,
        Stored { entry, name: note, .. }: Stored,
        report: &mut impl FnMut(Report),
    ) -> Result<(), Error> {
        let Some(firing) = entry.firing.clone().filter(|_| !self.notes.contains(&note)) else {
            return Ok(());
        };
        let session = schedule.session(&firing.key).await?.map(|(session, _)| session);
        if let Some(session) = session.clone() {
            report(Report::Running { id: entry.id.clone(), name: entry.job.name.clone(), session });
        }
        self.notes.insert(note.clone());
        let schedule = schedule.clone();
        self.tasks.spawn(async move {
            let run = schedule.watch(&note, &entry, &firing, session).await;
            (note, run.map(|run| run.map(|run| Report::Ended { id: entry.id, name: entry.job.name, run })))
        });
        Ok(())
    }

    /// Waits for one to finish, and says whether it saw its run end. If not, the next look watches that again.
    async fn next(&mut self, report: &mut impl FnMut(Report)) -> Option<bool> {
        let (note, ended) = self.tasks.join_next().await?.ok()?;
        self.notes.remove(&note);
        Some(ended.inspect_err(warn).map(|ended| ended.map(report)).is_ok())
    }
}

/// What stops the supervisor also ends the runner, which returns it. Anything else is tried again.
fn warn(error: &Error) {
    if *error != Error::ShutDown {
        tracing::warn!("the schedule is held up: {error}");
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").field("heartbeats", &self.heartbeats).finish_non_exhaustive()
    }
}
