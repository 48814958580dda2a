//! The actors, and what they share.
//!
//! ```text
//! Supervisor      activates sessions, restarts what fails, shuts down
//! ├── Journal     group commit; wakes recipients after a commit
//! ├── Lane*       hands out slots
//! ├── AuthPool*   hands out keys, and owns their health
//! └── Session*    one for each session in memory
//! ```
//!
//! Links are flat, because an actor's exit kills all that is linked below it: who spawned whom is
//! stored data. Only sessions and callers await the Journal, and it awaits only the store, so no
//! cycle of waits can form.

mod auth_pool;
mod briefing;
mod checking;
mod compaction_call;
mod consulting;
mod deltas;
mod desk;
mod directory;
mod hooks;
mod importing;
mod journal;
mod lane;
mod ledger;
mod lookout;
mod messenger;
mod model_call;
mod node;
pub(crate) mod outside_call;
mod patience;
mod quarantine;
mod recovery;
mod reserving;
mod restore;
mod route;
mod session;
mod shared_budget;
mod spans;
mod standing_approvals;
mod subagents;
mod supervisor;
pub(crate) mod target;
mod tool_call;
mod topics;
mod tree;
mod viewer;

use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use dashmap::{DashMap, DashSet};
use parking_lot::RwLock;
use ractor::ActorRef;
use tokio::sync::{Notify, Semaphore, oneshot, watch};
use tokio_util::task::TaskTracker;

pub(crate) use self::desk::Desk;
use self::directory::Directory;
use self::journal::{Sequel, Submission};
use self::lane::Gauge;
pub use self::lane::LaneLoad;
use self::lookout::Lookout;
pub(crate) use self::lookout::Vigil;
use self::patience::Patient;
use self::quarantine::CrashQuarantine;
pub(crate) use self::recovery::POLL_INTERVAL;
use self::session::Hint;
pub(crate) use self::standing_approvals::Tenant;
pub(crate) use self::tool_call::Site;
pub(crate) use self::topics::{Subscription, Topics};
use self::tree::Tree;
use crate::catalog::Catalog;
use crate::machine::{Mail, Record};
use crate::store::{Ack, NoteSwap, Post, Query, Refusal, Store, Write};
use crate::{Error, Event, Key, Outcome, Row, SessionId, Spec, Timestamp};

/// Mailboxes have no bound, so callers from outside wait here once so many writes are under way.
const MAX_OUTSIDE_WRITES: usize = 1024;
/// A subscriber that is more commits and deltas behind than this reads the log instead.
const EVENT_BUFFER: usize = 1024;

pub(crate) struct Runtime {
    pub(crate) store: Patient,
    pub(crate) catalog: Catalog,
    /// By tree.
    pub(crate) events: Topics<Arc<Published>>,
    /// Likewise, for those who want no deltas.
    pub(crate) stored_events: Topics<Arc<Published>>,
    /// By session; told when it goes idle or ends.
    pub(crate) settled: Topics<Arc<Outcome>>,
    options: Options,
    supervisor: OnceLock<ActorRef<supervisor::Message>>,
    services: RwLock<Services>,
    /// The one key of a model that takes none.
    blank_key: Arc<[Key]>,
    directory: Directory,
    quarantine: CrashQuarantine,
    /// The trees that this supervisor owns. Only the Journal adds to it, in the order of commits.
    trees: DashMap<SessionId, Arc<Tree>>,
    /// The trees that it was told to run, where it does not run all.
    wanted: DashSet<SessionId>,
    adopting: tokio::sync::Mutex<()>,
    sweep_now: Notify,
    /// Whether trees wait in the store for a node with room, as far as is known.
    has_backlog: AtomicBool,
    lookout: Lookout,
    outside_writes: Semaphore,
    observers: Semaphore,
    /// Every model and tool call in flight.
    calls: TaskTracker,
    /// Counts the requests that are out at a model.
    model_calls: TaskTracker,
    /// In the order of the lanes.
    gauges: Vec<Gauge>,
    is_draining: AtomicBool,
    life: watch::Sender<Life>,
    failure: OnceLock<Error>,
}

pub(crate) struct Options {
    pub(crate) resting_sessions: usize,
    pub(crate) restores_all: bool,
    pub(crate) is_node: bool,
    pub(crate) listeners: Vec<Box<Listener>>,
    pub(crate) fitness: Option<Box<Fitness>>,
}

/// Says why this supervisor must not take a root over.
type Fitness = dyn Fn(&Spec) -> Result<(), String> + Send + Sync;

type Listener = dyn Fn(&Spec, &Event) + Send + Sync;

/// The actors that restart together, since slots and keys that are out refer to them.
#[derive(Default)]
struct Services {
    journal: Option<ActorRef<journal::Message>>,
    lanes: Vec<ActorRef<lane::Message>>,
    pools: HashMap<String, ActorRef<auth_pool::Message>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Running,
    Stopping,
    Stopped,
}

/// On its way to subscribers.
pub(crate) enum Published {
    /// `seq` is the number of its last record.
    Commit { session: SessionId, records: Arc<[Record]>, seq: u64, at: Timestamp },
    /// A delta or an update, with the last stored event that went before it.
    Passing { event: Event, follows: u64 },
}

impl Runtime {
    pub(crate) async fn start(
        store: Box<dyn Store>,
        catalog: Catalog,
        options: Options,
    ) -> Result<Arc<Self>, Error> {
        let life = watch::Sender::new(Life::Running);
        let runtime = Arc::new(Self {
            store: Patient::new(store, life.subscribe()),
            gauges: catalog.lanes.keys().map(|_| Gauge::default()).collect(),
            is_draining: AtomicBool::new(false),
            catalog,
            events: Topics::new(EVENT_BUFFER),
            stored_events: Topics::new(EVENT_BUFFER),
            settled: Topics::new(1),
            directory: Directory::new(options.resting_sessions),
            options,
            supervisor: OnceLock::new(),
            services: RwLock::default(),
            blank_key: [Key::from("")].into(),
            quarantine: CrashQuarantine::default(),
            trees: DashMap::new(),
            wanted: DashSet::new(),
            adopting: tokio::sync::Mutex::default(),
            sweep_now: Notify::new(),
            has_backlog: AtomicBool::new(false),
            lookout: Lookout::default(),
            outside_writes: Semaphore::new(MAX_OUTSIDE_WRITES),
            observers: Semaphore::new(hooks::MAX_OBSERVERS),
            calls: TaskTracker::new(),
            model_calls: TaskTracker::new(),
            life,
            failure: OnceLock::new(),
        });
        supervisor::start(&runtime).await?;
        Ok(runtime)
    }

    pub(crate) async fn row(&self, id: SessionId) -> Result<Row, Error> {
        let row = self.store.rows(Query::Id(id)).await?.pop();
        row.ok_or_else(|| Error::UnknownTarget { target: id.to_string() })
    }

    /// Stores a root, and starts it unless this is a node with no room. `false` if its key is taken.
    pub(crate) async fn create(
        &self,
        spec: &Spec,
        mail: Option<&Mail>,
        swap: Option<NoteSwap>,
    ) -> Result<bool, Error> {
        check_storable(spec)?;
        let posts = mail.into_iter().map(|mail| encode_post(spec.id, mail)).collect::<Result<_, _>>()?;
        self.want(spec.id);
        let place = self.options.is_node.then(|| self.hold_room(spec));
        let write = if let Some(None) = place { Write::Enqueue } else { Write::Create };
        let write = with_swap(write(Box::new(spec.clone()), posts), swap);
        let Err(refusal) = self.submit_from_outside(write, Sequel::None).await? else { return Ok(true) };
        self.wanted.remove(&spec.id);
        if refusal == Refusal::KeyTaken { Ok(false) } else { Err(refused(refusal, spec)) }
    }

    pub(crate) async fn swap_note(&self, swap: NoteSwap) -> Result<bool, Error> {
        Ok(self.submit_from_outside(Write::Swap(swap, None), Sequel::None).await?.is_ok())
    }

    /// Removes an ended session with its descendants, or gives it another key.
    pub(crate) async fn tidy(&self, spec: &Spec, write: Write) -> Result<(), Error> {
        self.submit_from_outside(write, Sequel::None)
            .await?
            .map(drop)
            .map_err(|refusal| refused(refusal, spec))
    }

    async fn submit_from_outside(&self, write: Write, sequel: Sequel) -> Result<Result<Ack, Refusal>, Error> {
        let _permit = self.outside_writes.acquire().await;
        if self.is_stopping() {
            return Err(self.why_stopped());
        }
        self.submit(write, sequel).await
    }

    /// The answer never comes if the write is not acknowledged. The write goes ahead whether or not anyone waits.
    fn send_to_journal(&self, write: Write, sequel: Sequel) -> oneshot::Receiver<Result<Ack, Refusal>> {
        let (reply, answer) = oneshot::channel();
        if let Some(journal) = &self.services.read().journal {
            let _ = journal.cast(journal::Message::Submit(Submission { write, sequel, reply }));
        }
        answer
    }

    /// Resolves once all that has been submitted is written.
    async fn drain_journal(&self) {
        let (done, drained) = oneshot::channel();
        if let Some(journal) = &self.services.read().journal {
            let _ = journal.cast(journal::Message::Drain(done));
        } else {
            return;
        }
        let _ = drained.await;
    }

    async fn submit(&self, write: Write, sequel: Sequel) -> Result<Result<Ack, Refusal>, Error> {
        self.send_to_journal(write, sequel).await.map_err(|_| match self.is_stopping() {
            true => self.why_stopped(),
            false => Error::Internal("the journal restarted during the write".into()),
        })
    }

    /// Hands a hint to a session, bringing it into memory if need be. A hint may be lost: a session
    /// that restarts, or whose tree changes hands, reads the truth from the store.
    fn deliver(&self, tree: SessionId, session: SessionId, hint: Hint) {
        if let Err(hint) = self.directory.cast(session, hint)
            && self.owns(tree)
        {
            self.tell_supervisor(supervisor::Message::Activate { tree, session, hint });
        }
    }

    fn request_slot(&self, spec: &Spec) {
        let ticket = self.ticket(spec);
        if let Some(lane) = self.services.read().lanes.get(ticket.lane) {
            self.gauges[ticket.lane].expect_one();
            let _ = lane.cast(lane::Message::Request(ticket));
        }
    }

    fn tell_supervisor(&self, message: supervisor::Message) {
        if let Some(supervisor) = self.supervisor.get() {
            let _ = supervisor.cast(message);
        }
    }

    pub(crate) fn owns(&self, tree: SessionId) -> bool {
        self.trees.contains_key(&tree)
    }

    /// The number of the last event published for a tree that this supervisor owns.
    pub(crate) fn published_seq(&self, tree: SessionId) -> Option<u64> {
        self.trees.get(&tree).map(|tree| tree.seq())
    }

    /// Forgets a tree that has settled or changed hands, unless it has been claimed again since.
    fn disown(&self, tree: &Tree) {
        tree.lost.cancel();
        if self.trees.remove_if(&tree.id, |_, current| current.fence == tree.fence).is_some() {
            self.end_quarantine(|suspect| suspect.tree == tree.id);
        }
    }

    /// Runs the tree from now on, if it is unfinished and no other process does. A node with no room leaves it
    /// for the first that has.
    pub(crate) async fn drive(self: &Arc<Self>, tree: SessionId) -> Result<(), Error> {
        let root = match self.store.rows(Query::Id(tree)).await?.pop() {
            Some(root) if !root.status.is_settled() => root,
            _ => return Ok(()),
        };
        let place = (self.options.is_node && !root.is_ending).then(|| self.hold_room(&root.spec));
        let mut results = match place {
            None => self.adopt(vec![root.spec]).await,
            Some(Some(_place)) => self.move_in(vec![root]).await,
            Some(None) => {
                self.want(tree);
                return Ok(());
            }
        };
        match results.pop() {
            Some(Err(Error::OwnedElsewhere { .. } | Error::TooLate { .. }) | Ok(())) | None => Ok(()),
            Some(Err(error)) => Err(error),
        }
    }

    /// Has this supervisor run the tree whenever it is unfinished and has no live owner.
    pub(crate) fn want(&self, tree: SessionId) {
        if !self.options.restores_all {
            self.wanted.insert(tree);
        }
    }

    pub(crate) fn want_no_more(&self, tree: SessionId) {
        self.wanted.remove(&tree);
    }

    fn wants(&self, tree: SessionId) -> bool {
        self.options.restores_all || self.wanted.contains(&tree)
    }

    pub(crate) fn local_trees(&self) -> usize {
        self.trees.len()
    }

    pub(crate) fn resident_sessions(&self) -> usize {
        self.directory.len()
    }

    /// Stops admitting work, and has the Supervisor wind everything down.
    pub(crate) fn begin_shutdown(&self) {
        let was_running = self.life.send_if_modified(|life| {
            let was_running = *life == Life::Running;
            if was_running {
                *life = Life::Stopping;
            }
            was_running
        });
        if was_running {
            self.tell_supervisor(supervisor::Message::Shutdown);
        }
    }

    /// Stops for good, because going on could acknowledge what is not stored.
    fn halt(&self, error: Error) {
        tracing::debug!(%error, "halting");
        let _ = self.failure.set(error);
        self.begin_shutdown();
        self.trees.iter().for_each(|tree| tree.lost.cancel());
    }

    fn is_stopping(&self) -> bool {
        *self.life.borrow() != Life::Running
    }

    /// Resolves once every call has ended and every tree is released.
    pub(crate) async fn stopped(&self) {
        let _ = self.life.subscribe().wait_for(|life| *life == Life::Stopped).await;
    }

    pub(crate) fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    pub(crate) fn why_stopped(&self) -> Error {
        self.failure().cloned().unwrap_or(Error::ShutDown)
    }
}

pub(crate) fn encode(value: &impl serde::Serialize) -> Result<String, Error> {
    crate::json::encode(value).map_err(unstorable)
}

/// A store encodes specs and progress itself.
fn check_storable(value: &impl serde::Serialize) -> Result<(), Error> {
    crate::json::check(value).map_err(unstorable)
}

fn unstorable(cause: serde_json::Error) -> Error {
    Error::Invalid(format!("a value cannot be stored: {cause}"))
}

fn encode_post(to: SessionId, mail: &Mail) -> Result<Post, Error> {
    Ok(Post { to, kind: mail.kind_as_sent(), body: encode(mail)? })
}

fn with_swap(write: Write, swap: Option<NoteSwap>) -> Write {
    match swap {
        Some(swap) => Write::Swap(swap, Some(Box::new(write))),
        None => write,
    }
}

fn refused(refusal: Refusal, spec: &Spec) -> Error {
    let key = spec.key.clone();
    match refusal {
        Refusal::TooLate => Error::TooLate { key },
        Refusal::Conflict => Error::Conflict,
        Refusal::InboxFull => Error::InboxFull { key },
        Refusal::OwnedElsewhere => Error::OwnedElsewhere { key },
        Refusal::Unfinished => Error::Unfinished { key },
        Refusal::Unknown => Error::UnknownTarget { target: key },
        other => Error::Internal(format!("the store answered {other:?} for {key}")),
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<&str>().copied();
    text.or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("a panic")
}
