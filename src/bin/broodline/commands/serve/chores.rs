//! What `serve` does unasked: it runs the schedules, and takes over the trees that nobody runs.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use broodline::config::Config;
use broodline::schedule::{Heartbeat, Schedule};
use broodline::store::StoreError;
use broodline::{Error, Event, EventKind, Handle, Row, SessionId, Spec, Supervisor};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::desk::Desk;
use crate::commands::resume;
use crate::scope::Scope;

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
/// How long a tree that could not be run is left alone.
const SECOND_THOUGHTS: Duration = Duration::from_secs(15);

pub(super) struct Chores {
    config: Config,
    scope: Arc<Scope>,
    heartbeat: Option<Heartbeat>,
    desk: Desk,
    warnings: Vec<String>,
    /// The roots whose answers nobody else is waiting for.
    taken_over: Arc<Mutex<HashSet<SessionId>>>,
}

impl Chores {
    /// With a listener for the supervisor's events.
    pub(super) fn new(
        config: Config,
        scope: Arc<Scope>,
        heartbeat: Option<Heartbeat>,
        desk: Desk,
        warnings: Vec<String>,
    ) -> (Self, impl Fn(&Spec, &Event) + Send + Sync + 'static) {
        let taken_over = Arc::<Mutex<HashSet<_>>>::default();
        let chores = Self {
            config,
            scope,
            heartbeat,
            desk: desk.clone(),
            warnings,
            taken_over: Arc::clone(&taken_over),
        };
        (chores, move |spec: &Spec, event: &Event| match &event.kind {
            EventKind::ApprovalAsked { number, permission, .. } => desk.approval(spec, *number, permission),
            EventKind::Asked { question, .. } if spec.parent.is_none() => desk.question(spec, question),
            EventKind::Idle(outcome) | EventKind::Ended(outcome) if taken_over.lock().remove(&spec.id) => {
                desk.outcome(spec, outcome)
            }
            _ => {}
        })
    }

    pub(super) async fn run(mut self, supervisor: Supervisor) -> Result<(), Error> {
        let schedule = Schedule::new(&supervisor);
        self.introduce(&schedule).await?;
        let (scope, config) = (Arc::clone(&self.scope), self.config.clone());
        let runner = schedule.runner().only(move |job| scope.covers(&job.settings));
        let runner = runner.default_model(move |agent| config.model_of(agent));
        let runner =
            self.heartbeat.take().into_iter().fold(runner, |runner, heartbeat| runner.heartbeat(heartbeat));
        tokio::select! {
            ran = runner.run(|report| self.desk.report(report)) => ran,
            // A node's supervisor takes its share by itself.
            failure = self.keep_sweeping(&supervisor, &schedule), if !self.scope.is_a_nodes() => Err(failure),
        }
    }

    async fn introduce(&self, schedule: &Schedule) -> Result<(), Error> {
        self.warnings.iter().for_each(|warning| self.desk.note(format!("warning: {warning}")));
        let jobs = schedule.list().await?;
        let ours = jobs.iter().filter(|entry| self.scope.covers(&entry.job.settings)).count();
        let beat = if self.heartbeat.is_some() { "the heartbeat" } else { "no heartbeat" };
        self.desk.note(format!("Serving {ours} job(s) and {beat}."));
        if ours < jobs.len() {
            self.desk.note(format!(
                "{} job(s) here belong to other configs, and are left alone.",
                jobs.len() - ours
            ));
        }
        Ok(())
    }

    /// Returns only when the store has failed for good.
    async fn keep_sweeping(&self, supervisor: &Supervisor, schedule: &Schedule) -> Error {
        let (mut left, mut warned, mut reviewed) = (HashSet::new(), HashSet::new(), Instant::now());
        loop {
            if reviewed.elapsed() >= SECOND_THOUGHTS {
                (left, reviewed) = (HashSet::new(), Instant::now());
            }
            let warnings = match self.sweep(supervisor, schedule, &mut left).await {
                Ok(warnings) => warnings,
                Err(failure @ Error::Store(StoreError::Failed(_))) => return failure,
                Err(error) => vec![error.to_string()],
            };
            for warning in warnings.into_iter().filter(|warning| warned.insert(warning.clone())) {
                self.desk.note(format!("warning: {warning}"));
            }
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }

    /// Gives why some trees are left as they are, and adds those to `left`.
    async fn sweep(
        &self,
        supervisor: &Supervisor,
        schedule: &Schedule,
        left: &mut HashSet<SessionId>,
    ) -> Result<Vec<String>, Error> {
        let mut roots = supervisor.orphans().await?;
        roots.retain(|root| self.scope.covers(&root.spec.settings) && left.insert(root.spec.id));
        if roots.is_empty() {
            return Ok(Vec::new());
        }
        let (scheduled, mut stops) = (schedule.running().await?, Vec::new());
        let roots = resume::within_reach(&self.config, roots, &mut stops).await;
        let mut warnings: Vec<_> = stops.iter().map(ToString::to_string).collect();
        // The schedule reports its own runs, and whoever came by a channel asks there.
        let is_unclaimed = |root: &&Row| root.spec.channel.is_none() && !scheduled.contains(&root.spec.key);
        self.taken_over.lock().extend(roots.iter().filter(is_unclaimed).map(|root| root.spec.id));
        let begun: Vec<_> = roots.iter().map(|root| (root.spec.id, root.seq > 0)).collect();
        for ((id, has_begun), resumed) in begun.into_iter().zip(supervisor.resume(roots).await) {
            match resumed {
                Ok(root) if has_begun => self.recall_requests(supervisor, &root).await?,
                Ok(_) => {}
                Err(Error::OwnedElsewhere { .. } | Error::TooLate { .. } | Error::ShutDown) => {
                    _ = self.taken_over.lock().remove(&id)
                }
                Err(error) => {
                    warnings.push(format!("a tree is left unfinished: {error}"));
                    continue;
                }
            }
            left.remove(&id);
        }
        Ok(warnings)
    }

    async fn recall_requests(&self, supervisor: &Supervisor, root: &Handle) -> Result<(), Error> {
        for approval in root.approvals().await? {
            self.desk.approval(
                &supervisor.row(approval.session).await?.spec,
                approval.number,
                &approval.permission,
            );
        }
        if let Some(question) = root.question().await? {
            self.desk.question(&root.row().await?.spec, &question);
        }
        Ok(())
    }
}
