//! The server: an HTTP API, a page and chat channels, over the library's public API.

mod access;
mod api;
mod board;
mod channels;
mod cleanup;
mod commands;
mod engine;
mod following;
mod listener;
mod metrics;
mod note;
mod page;
mod refusal;
mod routes;
mod runs;
mod status;
mod tasks;
mod tools;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::RwLock;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

pub use self::access::Token;
use self::api::chat::Retries;
use self::board::Board;
use self::channels::Switchboard;
pub use self::channels::check_channels;
pub use self::cleanup::remove_unused_notes;
use self::engine::Engine;
pub use self::engine::{Link, Offer, Plan, Planner};
use self::metrics::Metrics;
use self::refusal::Refusal;
use crate::config::Address;
use crate::store::StoreError;
use crate::{Error, Handle, SessionId, Timestamp};

/// For a node's last writes, after its drain.
const TIME_TO_LEAVE: Duration = Duration::from_secs(7);

pub struct Gateway {
    /// The one that takes new work.
    engine: RwLock<Arc<Engine>>,
    /// Those that it replaced, until their calls in flight have finished.
    retired: RwLock<Vec<Arc<Engine>>>,
    /// Held through a reload, and from the start of the drain.
    planner: Mutex<Box<dyn Planner>>,
    link: Link,
    /// One for each engine, which ends when that has stopped and its chores are done.
    engine_tasks: TaskTracker,
    failures: mpsc::UnboundedSender<Error>,
    token: Token,
    /// What the config said at the start.
    listen: Option<Address>,
    started_at: Timestamp,
    board: Board,
    metrics: Metrics,
    switchboard: Switchboard,
    retries: Retries,
    /// Tasks that have been admitted, and are not yet stored.
    admitting: AtomicUsize,
    is_draining: AtomicBool,
    /// Cancelled once no supervisor runs.
    closed: CancellationToken,
}

/// A gateway that has a supervisor, and does not listen yet.
pub struct Ready {
    gateway: Arc<Gateway>,
    failures: mpsc::UnboundedReceiver<Error>,
}

impl Gateway {
    /// The error says why the plan cannot be run.
    pub async fn prepare(planner: impl Planner, token: Token) -> Result<Ready, String> {
        let link = Link::default();
        let (engine, chores) = Engine::start(planner.plan(&link).await?, &link).await?;
        let (sender, failures) = mpsc::unbounded_channel();
        let gateway = Arc::new(Self {
            engine: RwLock::new(Arc::clone(&engine)),
            planner: Mutex::new(Box::new(planner)),
            link,
            retired: RwLock::default(),
            engine_tasks: TaskTracker::new(),
            listen: engine.offer.listen,
            retries: Retries::default(),
            failures: sender,
            token,
            started_at: Timestamp::now(),
            board: Board::default(),
            metrics: Metrics::default(),
            switchboard: Switchboard::default(),
            admitting: AtomicUsize::new(0),
            is_draining: AtomicBool::new(false),
            closed: CancellationToken::new(),
        });
        gateway.link.connect(&gateway);
        gateway.set_going(&engine, chores);
        Ok(Ready { gateway, failures })
    }

    fn engine(&self) -> Arc<Engine> {
        Arc::clone(&self.engine.read())
    }

    /// All that run trees, the newest first.
    fn engines(&self) -> Vec<Arc<Engine>> {
        let retired = self.retired.read();
        [self.engine()].into_iter().chain(retired.iter().rev().cloned()).collect()
    }

    fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed)
    }

    async fn session(&self, id: &str) -> Result<Handle, Refusal> {
        let unknown =
            || Refusal::not_found(format!("there is no session with the id `{}`", refusal::excerpt(id)));
        let (id, supervisor): (SessionId, _) =
            (id.parse().map_err(|_| unknown())?, &self.engine().supervisor);
        match supervisor.row(id).await {
            Err(Error::UnknownTarget { .. }) => Err(unknown()),
            row => Ok(supervisor.handle(row?)),
        }
    }

    async fn drain(&self) -> Result<(), Error> {
        self.is_draining.store(true, Ordering::Relaxed);
        let _no_reload = self.planner.lock().await;
        let (engines, grace) = (self.engines(), self.engine().offer.limits.drain_timeout);
        let drained = join_all(engines.iter().map(|engine| engine.supervisor.drain(grace))).await;
        self.engine_tasks.close();
        self.engine_tasks.wait().await;
        drained.into_iter().collect()
    }

    /// A database that has gone silent would hold a node up for minutes. To leave without it is as safe as a crash.
    async fn drain_or_give_up(&self) -> Result<(), Error> {
        let engine = self.engine();
        let most = if engine.is_node() {
            engine.offer.limits.drain_timeout.saturating_add(TIME_TO_LEAVE)
        } else {
            Duration::MAX
        };
        let silent = |_| {
            StoreError::Offline("it did not answer, so this node's trees pass on when its lease ends".into())
        };
        tokio::time::timeout(most, self.drain()).await.map_err(silent)?
    }
}

impl Ready {
    /// Serves until `stop` resolves, and then drains. The error is what stopped a supervisor.
    pub async fn serve(mut self, listener: TcpListener, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let gateway = &self.gateway;
        let _background = [
            tokio::spawn(board::keep_up(Arc::clone(gateway))),
            tokio::spawn(channels::keep_up(Arc::clone(gateway))),
        ]
        .map(AbortOnDropHandle::new);
        let running = async {
            let failure = tokio::select! {
                () = stop => None,
                failure = self.failures.recv() => failure,
            };
            let drained = gateway.drain_or_give_up().await;
            gateway.closed.cancel();
            failure.map_or(drained, Err)
        };
        tokio::join!(running, listener::accept(listener, gateway)).0
    }
}
