//! `broodline serve`: a supervisor that stays up, for the schedules and the unfinished trees of one config.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use broodline::schedule::{Report, RunStatus, Schedule, Zone};
use broodline::{Error, EventKind, Handle, Row, Settings, Supervisor};
use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::arguments::Places;
use super::stop::{Interrupts, Stop};
use super::{approvals, resume, terminal};
use crate::config::{Config, Source};

pub(super) async fn serve(places: &Places) -> Result<(), Stop> {
    let config = Config::load(&places.config_source(None))?;
    let heartbeat = config.heartbeat().map_err(Stop::Usage)?;
    let mut interrupts = Interrupts::catch()?;
    let supervisor = places.runner(&config).await?;
    let (schedule, scope) = (Schedule::new(&supervisor), Arc::new(Scope::new(&config)));

    let jobs = schedule.list().await?;
    let ours = jobs.iter().filter(|entry| scope.covers(&entry.job.settings)).count();
    let beat = if heartbeat.is_some() { "the heartbeat" } else { "no heartbeat" };
    terminal::note(&format!("Serving {ours} job(s) and {beat}. Ctrl-C stops."));
    if ours < jobs.len() {
        terminal::note(&format!(
            "{} job(s) here belong to other configs, and are left alone.",
            jobs.len() - ours
        ));
    }
    // The schedule goes on with its own runs, and reports them.
    let (mut orphans, scheduled) = (supervisor.orphans().await?, schedule.running().await?);
    orphans.retain(|root| scope.covers(&root.spec.settings) && !scheduled.contains(&root.spec.key));

    let (lines, printing) = mpsc::unbounded_channel();
    let desk = Desk { places: places.clone(), supervisor: supervisor.clone(), lines };
    let models = config.clone();
    let runner = schedule.runner().only(move |job| scope.covers(&job.settings));
    let runner = runner.default_model(move |agent| models.model_of(agent));
    let runner = heartbeat.into_iter().fold(runner, |runner, heartbeat| runner.heartbeat(heartbeat));
    let working = async move {
        let finishing = async {
            desk.finish(&config, orphans).await;
            std::future::pending().await
        };
        let ran = tokio::select! {
            ran = runner.run(|report| desk.report(report)) => ran,
            never = finishing => never,
        };
        ran.and(desk.supervisor.shutdown().await)
    };
    let printing = async {
        let printed = terminal::apart(print(printing)).await;
        let _ = supervisor.shutdown().await;
        printed
    };

    let mut serving = pin!(join(working, printing));
    let (worked, printed) = tokio::select! {
        ended = &mut serving => ended,
        () = interrupts.next() => tokio::select! {
            (_, ended) = join(supervisor.shutdown(), serving) => ended,
            () = interrupts.next() => return Err(Stop::Interrupted("Interrupted. Nothing is lost.".into())),
        },
    };
    worked?;
    terminal::note(&format!("Stopped. `{}` goes on from here.", places.command("serve")));
    printed
}

/// Which stored trees and jobs are this config's. A folder stands for whichever config it has now.
struct Scope {
    own: Source,
    known: Mutex<BTreeMap<Source, bool>>,
}

impl Scope {
    fn new(config: &Config) -> Self {
        Self { own: config.source.clone(), known: Mutex::default() }
    }

    fn covers(&self, settings: &Settings) -> bool {
        let real = |source: &Source| source.setting().1.canonicalize().ok();
        let is_own = |source: &Source| {
            *source == self.own
                || Config::load(source).is_ok_and(|config| real(&config.source) == real(&self.own))
        };
        Source::stored_in(settings)
            .is_some_and(|source| *self.known.lock().entry(source).or_insert_with_key(is_own))
    }
}

enum Line {
    Result(String),
    Note(String),
}

async fn print(mut lines: mpsc::UnboundedReceiver<Line>) -> Result<(), Stop> {
    while let Some(line) = lines.recv().await {
        match line {
            Line::Result(text) => terminal::print(text.trim_end())?,
            Line::Note(text) => terminal::note(&text),
        }
    }
    Ok(())
}

/// Says what comes of the work, and what it waits for.
#[derive(Clone)]
struct Desk {
    places: Places,
    supervisor: Supervisor,
    lines: mpsc::UnboundedSender<Line>,
}

impl Desk {
    fn note(&self, text: String) {
        let _ = self.lines.send(Line::Note(text));
    }

    fn result(&self, heading: String, text: String) {
        self.note(heading);
        let _ = self.lines.send(Line::Result(text));
    }

    fn report(&self, report: Report) {
        match report {
            Report::Running { session, .. } => {
                let desk = self.clone();
                // Its error is the supervisor's, which the runner gives.
                tokio::spawn(async move { desk.attend(&session).await });
            }
            Report::Ended { name, run, .. } => {
                let session = run.session.map(|id| format!(" ({})", id.short())).unwrap_or_default();
                let heading = format!("{} {name}{session}", Zone::local().show(run.ended_at));
                match run.status {
                    RunStatus::Ok => self.result(format!("{heading}:"), run.text),
                    RunStatus::Error => self.note(format!("{heading} failed: {}", run.text)),
                    _ => {}
                }
            }
            _ => {}
        }
    }

    async fn finish(&self, config: &Config, roots: Vec<Row>) {
        let mut stops = Vec::new();
        let roots = resume::within_reach(config, roots, &mut stops).await;
        stops.iter().for_each(|stop| self.note(format!("warning: {stop}")));
        let see_through = async |resumed: Result<Handle, Error>| {
            let root = resumed?;
            self.attend(&root).await?;
            let (outcome, title) = (root.wait().await?, root.row().await?.spec.title());
            let heading = format!("{title} ({})", root.id().short());
            match outcome.is_complete() {
                true => self.result(format!("{heading}:"), outcome.result.unwrap_or_default()),
                false => self.note(format!("{heading} ended as {outcome}")),
            }
            Ok(())
        };
        for result in join_all(self.supervisor.resume(roots).await.into_iter().map(see_through)).await {
            match result {
                Ok(()) | Err(Error::OwnedElsewhere { .. } | Error::TooLate { .. } | Error::ShutDown) => {}
                Err(error) => self.note(format!("warning: a tree is left unfinished: {error}")),
            }
        }
    }

    /// Says once how to answer each request and question, until the root settles.
    async fn attend(&self, root: &Handle) -> Result<(), Error> {
        let mut events = root.events(root.last_seq().await?).stored_only();
        let (mut told, mut asked) = (Vec::new(), None);
        loop {
            let mut open = root.approvals().await?;
            open.retain(|approval| !told.contains(approval));
            if !open.is_empty() {
                self.note(approvals::how_to_answer(&self.places, &self.supervisor, &open).await);
                told.extend(open);
            }
            let earlier = std::mem::replace(&mut asked, root.question().await?);
            if let Some(question) = asked.as_ref().filter(|_| asked != earlier) {
                let answer = self.places.command(&format!("answer {} ANSWER", root.id().short()));
                self.note(format!(
                    "An agent asks:\n    {}\n`{answer}` answers.",
                    question.replace('\n', "\n    ")
                ));
            }
            loop {
                match events.next().await?.map(|event| event.kind) {
                    None => return Ok(()),
                    Some(EventKind::ApprovalAsked { .. } | EventKind::Asked { .. }) => break,
                    Some(_) => {}
                }
            }
        }
    }
}
