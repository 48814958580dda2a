//! Seeing trees through to their end: progress while they run, and then their answers.

use std::time::Duration;

use broodline::{Error, Event, Events, Handle, Row, Supervisor};
use futures_util::StreamExt;

use super::arguments::Places;
use super::live_tree::LiveTree;
use super::stop::{Interrupts, Stop};
use super::terminal;

const FRAME: Duration = Duration::from_millis(100);

/// A tree, and its events from some point on.
pub(super) struct Watched {
    root: Handle,
    events: Events,
    so_far: Vec<Row>,
}

impl Watched {
    /// `so_far` is its sessions as they stood, parents first. Only later events are followed.
    pub(super) fn new(root: Handle, so_far: &[Row]) -> Self {
        let events = root.events(so_far.iter().map(|row| row.seq).max().unwrap_or(0));
        Self { root, events, so_far: so_far.into() }
    }
}

pub(super) struct Follower<'a> {
    places: &'a Places,
    json: bool,
    interrupts: Interrupts,
}

impl<'a> Follower<'a> {
    /// Make it before anything starts, so that no Ctrl-C finds work that it cannot stop cleanly.
    pub(super) fn new(places: &'a Places, json: bool) -> Result<Self, Stop> {
        Ok(Self { places, json, interrupts: Interrupts::catch()? })
    }

    /// Shuts the supervisor down at the end, however that comes.
    pub(super) async fn follow(&mut self, supervisor: &Supervisor, trees: Vec<Watched>) -> Result<(), Stop> {
        let roots: Vec<_> = trees.iter().map(|tree| tree.root.clone()).collect();
        let resume = match roots.as_slice() {
            [root] => self.places.command(&format!("resume {}", root.id().short())),
            _ => self.places.command("resume"),
        };
        let interrupted =
            || Stop::Interrupted(format!("Interrupted. Nothing is lost: `{resume}` goes on from here."));
        let shown = tokio::select! {
            shown = show(trees, self.json) => shown,
            () = self.interrupts.next() => Err(interrupted()),
        };
        terminal::keep_drawing();
        tokio::select! {
            _ = supervisor.shutdown() => {}
            () = self.interrupts.next() => return Err(interrupted()),
        }
        let shown = shown.map_err(|stop| match stop {
            Stop::Failed(cause) => {
                Stop::Failed(format!("{cause}. What was stored is kept: `{resume}` goes on from there"))
            }
            Stop::ClosedPipe => interrupted(),
            other => other,
        });
        // Those that finished before an interruption will not be resumed, so this is their only chance.
        let answered = self.print_answers(&roots).await;
        shown.and(answered)
    }

    async fn print_answers(&self, roots: &[Handle]) -> Result<(), Stop> {
        let mut failures = Vec::new();
        for root in roots {
            let row = root.row().await?;
            match row.progress.outcome.filter(|_| row.status.is_settled()) {
                Some(outcome) if !outcome.is_complete() => {
                    let log = self.places.command(&format!("log {}", root.id().short()));
                    let how = match outcome.error {
                        Some(error) => format!("ended as {}: {}", error.kind, error.message),
                        None => format!("was {}", outcome.end_reason),
                    };
                    failures.push(format!("the run {how}\n`{log}` shows how far it came."));
                }
                Some(outcome) if !self.json => {
                    terminal::print(outcome.result.unwrap_or_default().trim_end())?
                }
                _ => {}
            }
        }
        if failures.is_empty() { Ok(()) } else { Err(Stop::Failed(failures.join("\nerror: "))) }
    }
}

async fn show(trees: Vec<Watched>, json: bool) -> Result<(), Stop> {
    let mut live = LiveTree::default();
    let mut streams = Vec::new();
    for Watched { root, events, so_far } in trees {
        if so_far.is_empty() {
            live.add_root(&root.row().await?.spec);
        }
        so_far.iter().for_each(|row| live.add(row));
        streams.push(Box::pin(futures_util::stream::try_unfold(events, next_event)));
    }
    let mut events = futures_util::stream::select_all(streams);
    let draws = terminal::can_draw() && !json;
    let mut frames = tokio::time::interval(FRAME);
    frames.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            _ = frames.tick(), if draws => terminal::draw(|height| live.lines(height)),
            event = events.next() => match event.transpose()? {
                Some(event) if json => terminal::print_json(&event)?,
                Some(event) => {
                    live.apply(&event);
                    live.remark(&event, !draws).inspect(|remark| terminal::note(remark));
                }
                None => break,
            }
        }
    }
    if draws {
        terminal::draw(|height| live.lines(height));
    }
    Ok(())
}

async fn next_event(mut events: Events) -> Result<Option<(Event, Events)>, Error> {
    Ok(events.next().await?.map(|event| (event, events)))
}
