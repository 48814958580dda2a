//! Seeing trees through to their end: progress while they run, and then their answers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use broodline::{
    EndReason, Error, Event, EventKind, Events, FailureKind, Handle, Outcome, Row, SessionId, Supervisor,
};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::arguments::Places;
use super::live_tree::LiveTree;
use super::stop::{Interrupts, Stop};
use super::{questions, terminal};

const FRAME: Duration = Duration::from_millis(100);

/// How each root settled, as its events told.
type Outcomes = Arc<Mutex<HashMap<SessionId, Outcome>>>;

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
        let outcomes = Outcomes::default();
        let shown = tokio::select! {
            shown = apart(show(trees, self.json, Arc::clone(&outcomes))) => shown,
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
            Stop::Asked(root, question) => {
                let answer = self.places.command(&format!("answer {} ANSWER", root.short()));
                let question = question.replace('\n', "\n    ");
                Stop::Asked(root, format!("The agent asks:\n    {question}\nThere is no terminal to ask at. Run `{answer}`, and then `{resume}`."))
            }
            other => other,
        });
        // Those that finished before an interruption will not be resumed, so this is their only chance.
        let answered = self.print_answers(&roots, &outcomes).await;
        shown.and(answered)
    }

    async fn print_answers(&self, roots: &[Handle], outcomes: &Outcomes) -> Result<(), Stop> {
        let mut failures = Vec::new();
        for root in roots {
            // The row of a named session may be on to another process's task by now.
            let heard = outcomes.lock().remove(&root.id());
            let outcome = match heard {
                None => match root.row().await {
                    Err(Error::UnknownTarget { .. }) => Some(root.wait().await?),
                    row => {
                        Some(row?).filter(|row| row.status.is_settled()).and_then(|row| row.progress.outcome)
                    }
                },
                heard => heard,
            };
            match outcome {
                Some(outcome) if !outcome.is_complete() => {
                    let [log, retry] = ["log", "retry"]
                        .map(|verb| self.places.command(&format!("{verb} {}", root.id().short())));
                    if let Some(partial) = outcome.result.filter(|_| !self.json) {
                        terminal::note(&format!("Its partial result:\n{}\n", partial.trim_end()));
                    }
                    failures.push(match (outcome.error, outcome.end_reason) {
                        (Some(error), _) if error.kind == FailureKind::Budget => format!("the run ended as budget: {}\n`{log}` shows how far it came. Raise the limit, by --max-tokens or --max-cost or in the config that set it, and `{retry}` continues it.", error.message),
                        (Some(error), _) => format!("the run ended as {}: {}\n`{log}` shows how far it came, and `{retry}` continues it.", error.kind, error.message),
                        (_, EndReason::SessionDelete) => "the run was deleted".into(),
                        (_, EndReason::SessionReset) => format!("the run was reset\n`{log}` shows how far it came."),
                        (_, reason) => format!("the run was {reason}\n`{log}` shows how far it came."),
                    });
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

/// On a thread of its own, so that output which nobody reads holds up neither Ctrl-C nor an agent.
pub(super) async fn apart(work: impl Future<Output = Result<(), Stop>> + Send + 'static) -> Result<(), Stop> {
    let (_until_dropped, dropped) = tokio::sync::oneshot::channel::<()>();
    let shown = async move {
        tokio::select! {
            biased;
            _ = dropped => Ok(()),
            shown = work => shown,
        }
    };
    let thread = tokio::task::spawn_blocking(|| tokio::runtime::Handle::current().block_on(shown));
    thread.await.map_err(|error| Stop::Failed(error.to_string()))?
}

async fn show(trees: Vec<Watched>, json: bool, outcomes: Outcomes) -> Result<(), Stop> {
    let roots: HashMap<_, _> = trees.iter().map(|tree| (tree.root.id(), tree.root.clone())).collect();
    let mut prompts = Prompts::default();
    let mut live = LiveTree::default();
    let mut streams = Vec::new();
    for Watched { root, events, so_far } in trees {
        if so_far.is_empty() {
            live.add_root(&root.row().await?.spec);
        }
        so_far.iter().for_each(|row| live.add(row));
        if so_far.first().is_some_and(|row| row.progress.question.is_some()) {
            prompts.put(&root).await?;
        }
        streams.push(Box::pin(futures_util::stream::try_unfold(events, next_event)));
    }
    let mut events = futures_util::stream::select_all(streams);
    let draws = terminal::can_draw() && !json;
    let mut frames = tokio::time::interval(FRAME);
    frames.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    // The other trees are seen through, even where one is stuck.
    while prompts.stuck.is_empty() || prompts.stuck.len() + outcomes.lock().len() < roots.len() {
        tokio::select! {
            biased;
            _ = frames.tick(), if draws => terminal::draw(|height| live.lines(height)),
            event = events.next() => {
                let Some(event) = event.transpose()? else { break };
                if json {
                    terminal::print_json(&event)?;
                } else {
                    live.apply(&event);
                    live.remark(&event, !draws).inspect(|remark| terminal::note(remark));
                }
                match (roots.get(&event.session), event.kind) {
                    (Some(_), EventKind::Idle(outcome) | EventKind::Ended(outcome)) => drop(outcomes.lock().insert(event.session, outcome)),
                    (Some(root), EventKind::Asked { .. }) => prompts.put(root).await?,
                    (Some(_), EventKind::ToolEnd { .. }) => drop(prompts.open.remove(&event.session)),
                    _ => {}
                }
            }
        }
    }
    if draws {
        terminal::draw(|height| live.lines(height));
    }
    prompts.unanswerable.map_or(Ok(()), Err)
}

/// The roots' questions. A set that is dropped withdraws its own, as when another terminal has answered.
#[derive(Default)]
struct Prompts {
    open: HashMap<SessionId, JoinSet<()>>,
    /// The roots that wait for an answer which cannot come from here.
    stuck: HashSet<SessionId>,
    unanswerable: Option<Stop>,
}

impl Prompts {
    async fn put(&mut self, root: &Handle) -> Result<(), Error> {
        match root.question().await? {
            Some(question) if questions::can_ask() => {
                self.open.entry(root.id()).or_default().spawn(questions::relay(root.clone(), question));
            }
            Some(question) => {
                self.stuck.insert(root.id());
                self.unanswerable.get_or_insert(Stop::Asked(root.id(), question));
            }
            None => {}
        }
        Ok(())
    }
}

async fn next_event(mut events: Events) -> Result<Option<(Event, Events)>, Error> {
    Ok(events.next().await?.map(|event| (event, events)))
}
