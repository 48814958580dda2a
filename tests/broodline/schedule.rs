//! Cron jobs and the heartbeat, on paused time.

mod crashes;
mod heartbeat;
mod jobs;
mod times;
mod tool;

use std::sync::Arc;
use std::time::Duration;

use broodline::schedule::{Job, Report, Run, Runner, Schedule, Target, When};
use broodline::{EventKind, Reply, Supervisor, Timestamp};
use parking_lot::Mutex;

use crate::support::rig::{Rig, kinds};

/// The runs whose ends were reported.
#[derive(Clone, Default)]
struct Reports(Arc<Mutex<Vec<Run>>>);

impl Reports {
    fn listen(&self, runner: Runner) -> tokio::task::JoinHandle<Result<(), broodline::Error>> {
        let runs = Arc::clone(&self.0);
        tokio::spawn(runner.run(move |report| {
            if let Report::Ended { run, .. } = report {
                runs.lock().push(run);
            }
        }))
    }

    fn runs(&self) -> Vec<Run> {
        self.0.lock().clone()
    }

    /// Returns the start times, in whole seconds after `origin`.
    fn starts(&self, origin: Timestamp) -> Vec<u64> {
        self.runs().iter().map(|run| run.started_at.since(origin).as_secs()).collect()
    }
}

fn serve(supervisor: &Supervisor) -> (Schedule, Reports) {
    let (schedule, reports) = (Schedule::new(supervisor), Reports::default());
    reports.listen(schedule.runner());
    (schedule, reports)
}

/// Leaves the wall clock far behind, so that only paused time moves the kernel's.
async fn origin() -> Timestamp {
    tokio::time::advance(Duration::from_secs(86_400)).await;
    Timestamp::now()
}

fn answering_in(seconds: u64) -> Rig {
    Rig::timed(move |_| (seconds, Reply::text("done")))
}

fn every(seconds: u64) -> Job {
    Job::new("main", "job", When::every(Duration::from_secs(seconds)).unwrap())
}

fn in_main(mut job: Job) -> Job {
    job.target = Target::Session("main".into());
    job
}

fn moment(text: &str) -> Timestamp {
    Timestamp::from_millis(text.parse::<jiff::Timestamp>().unwrap().as_millisecond().try_into().unwrap())
}

/// Lists the trigger of every scheduled task in the store.
async fn triggers(supervisor: &Supervisor) -> Vec<String> {
    let mut triggers = Vec::new();
    for root in supervisor.roots().await.unwrap() {
        for kind in kinds(&supervisor.handle(root)).await {
            if let EventKind::Received { trigger, .. } = kind {
                triggers.extend(trigger);
            }
        }
    }
    triggers
}
