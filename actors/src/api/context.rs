use std::fmt;
use std::sync::Arc;

use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use hashlink::LruCache;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::spawn::Origin;
use crate::limits::MAX_TEXT_BYTES;
use crate::runtime::{Desk, Runtime};
use crate::{Error, Handle, SessionId, Spawn, Spec, Supervisor};

/// Enough to catch a loop that repeats a spawn, in memory that does not grow with the tree.
const UNKEYED_REMEMBERED: usize = 1_000;

/// What a [worker](crate::Builder::worker)'s function has of its session.
///
/// The function runs again from its start after a crash, a panic, a shutdown, a steer, a restart or a retry.
/// It finds its place by its last [checkpoint](Self::checkpoint), and its [spawns](Self::spawn) find the
/// children that it already has. Whatever else it did since the checkpoint, it does again.
///
/// To stop it, its future is dropped, so it must not block its thread, and nothing that it started may
/// outlive it. An error ends the session as [`FailureKind::Worker`](crate::FailureKind::Worker), or as
/// `Budget` if it is the [`Error::Incomplete`] of a child that ended so. If it returns while children live,
/// the session waits for them.
///
/// ```
/// use broodline_actors::{Context, Supervisor, store::Memory};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), broodline_actors::Error> {
/// let supervisor = Supervisor::builder(Memory::new())
///     .worker("square", |_, n: u64| async move { Ok(n * n) })
///     .worker("sum", |cx: Context, last: u64| async move {
///         let (done, mut sum) = cx.last_checkpoint()?.unwrap_or((0, 0));
///         for n in done + 1..=last {
///             sum += cx.spawn_worker("square", n).await?.output::<u64>().await?;
///             cx.checkpoint(&(n, sum)).await?;
///         }
///         Ok(sum)
///     })
///     .start()
///     .await?;
/// assert_eq!(supervisor.spawn_worker("sum", 3).await?.output::<u64>().await?, 14);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Context {
    pub(super) supervisor: Supervisor,
    pub(super) spec: Arc<Spec>,
    pub(super) desk: Arc<Desk>,
    checkpoint: Arc<Mutex<Option<Arc<str>>>>,
    instruction: Option<Arc<str>>,
    /// The latest children that this run has spawned without a key.
    unkeyed: Arc<Mutex<LruCache<SessionId, ()>>>,
}

impl Context {
    pub(crate) fn new(
        runtime: &Arc<Runtime>,
        spec: &Arc<Spec>,
        desk: &Arc<Desk>,
        checkpoint: Option<Arc<str>>,
        instruction: Option<Arc<str>>,
    ) -> Self {
        let (supervisor, checkpoint) =
            (Supervisor::from_within(Arc::clone(runtime)), Arc::new(Mutex::new(checkpoint)));
        let unkeyed = Arc::new(Mutex::new(LruCache::new(UNKEYED_REMEMBERED)));
        Self { supervisor, unkeyed, spec: Arc::clone(spec), desk: Arc::clone(desk), checkpoint, instruction }
    }

    /// The session that this is.
    pub fn session(&self) -> &Spec {
        &self.spec
    }

    /// The latest steer, if there has been one.
    pub fn instruction(&self) -> Option<&str> {
        self.instruction.as_deref()
    }

    /// Stores how far it has come. Once this returns, the value survives a crash.
    pub async fn checkpoint(&self, value: &impl Serialize) -> Result<(), Error> {
        let json = crate::json::encode(value)
            .map_err(|error| Error::Invalid(format!("the checkpoint cannot be stored as JSON: {error}")))?;
        if json.len() > MAX_TEXT_BYTES {
            return Err(Error::TooLarge { what: "checkpoint" });
        }
        let json: Arc<str> = self.supervisor.runtime().catalog.secrets.redacted(json).into();
        self.desk.checkpoint(Arc::clone(&json)).await;
        *self.checkpoint.lock() = Some(json);
        Ok(())
    }

    /// The last checkpoint, if there is one.
    pub fn last_checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        let value = self.checkpoint.lock().as_deref().map(serde_json::from_str).transpose();
        value.map_err(|error| {
            Error::Invalid(format!("the checkpoint is not a {}: {error}", std::any::type_name::<T>()))
        })
    }

    /// Starts an agent as its child. At `max_children` this waits for room.
    ///
    /// A spawn with the same agent, task, label and model as one of an earlier run, or with the same
    /// [key](Spawn::key), gives that child and starts nothing. If that child failed before this worker last
    /// started over or was retried, it is retried too. To repeat a spawn within one run, give each a key.
    pub fn spawn(&self, agent: impl Into<String>, task: impl Into<String>) -> Spawn {
        Spawn::new(Origin::Child(self.clone()), agent.into(), task.into())
    }

    /// Likewise starts a worker.
    pub fn spawn_worker(&self, worker: impl Into<String>, input: impl Serialize) -> Spawn {
        Spawn::of_worker(Origin::Child(self.clone()), worker.into(), &input)
    }

    /// Waits until `count` of these children are complete, and gives those in the order in which they ended, which
    /// is the same in every run. They are fewer if the others have failed.
    pub async fn first_complete(&self, count: usize, children: &[Handle]) -> Result<Vec<Handle>, Error> {
        let (mut ends, mut complete) =
            (children.iter().map(Handle::wait).collect::<FuturesUnordered<_>>(), 0);
        while complete < count
            && let Some(outcome) = ends.try_next().await?
        {
            complete += usize::from(outcome.is_complete());
        }
        drop(ends);
        // Rows are read one after another, so a second pass catches an earlier end that the first just missed.
        let mut winners = Vec::new();
        for _ in 0..2 {
            winners.clear();
            for child in children {
                let row = child.row().await?;
                if row.status.is_settled()
                    && row.progress.outcome.is_some_and(|outcome| outcome.is_complete())
                {
                    winners.push((row.seq, child));
                }
            }
        }
        winners.sort_by_key(|(seq, _)| *seq);
        Ok(winners.into_iter().take(count).map(|(_, child)| child.clone()).collect())
    }

    /// Kills those of its children that are still at work.
    pub async fn kill_children(&self) -> Result<(), Error> {
        self.supervisor.runtime().kill_children(self.spec.id).await.map(drop)
    }

    /// Two like spawns that were meant as two children would otherwise be one, unnoticed.
    pub(super) fn refuse_repeat(&self, child: &Spec) -> Result<(), Error> {
        match self.unkeyed.lock().insert(child.id, ()) {
            None => Ok(()),
            Some(()) => Err(Error::Invalid(format!(
                "{:?} was spawned twice; give each a key of its own, or one key to share one child",
                child.title()
            ))),
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("session", &self.spec.id).finish_non_exhaustive()
    }
}
