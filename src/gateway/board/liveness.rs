//! Finds the long model calls that are still streaming. Deltas are not stored, so no row tells such a call from a stall.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::gateway::generation::Generations;
use crate::{Error, Event, EventKind, Handle, SessionId, Spec};

/// The deltas of shorter calls are not listened to.
const LONG_CALL: Duration = Duration::from_secs(2);

/// The model call that each session has in flight.
#[derive(Default)]
pub(super) struct CallsInFlight(Mutex<HashMap<SessionId, ModelCall>>);

struct ModelCall {
    tree: SessionId,
    began: Instant,
}

impl CallsInFlight {
    pub(super) fn on_event(&self, spec: &Spec, event: &Event) {
        match event.kind {
            EventKind::MessageStart { .. } => {
                self.0.lock().insert(spec.id, ModelCall { tree: spec.tree, began: Instant::now() });
            }
            EventKind::MessageEnd { .. }
            | EventKind::MessageAborted { .. }
            | EventKind::ModelFailed { .. } => {
                self.0.lock().remove(&spec.id);
            }
            _ => {}
        }
    }

    fn trees_with_long_calls(&self) -> HashSet<SessionId> {
        let calls = self.0.lock();
        calls.values().filter(|call| call.began.elapsed() >= LONG_CALL).map(|call| call.tree).collect()
    }
}

#[derive(Default)]
pub(super) struct Liveness {
    /// Each tree that has a long call has one listener.
    listeners: HashMap<SessionId, AbortOnDropHandle<()>>,
    streaming: Arc<Mutex<HashSet<SessionId>>>,
}

impl Liveness {
    /// Returns the sessions that have streamed since the last call of this.
    pub(super) async fn take_streaming(
        &mut self,
        calls: &CallsInFlight,
        generations: &Generations,
    ) -> Vec<SessionId> {
        let mut unwatched = calls.trees_with_long_calls();
        self.listeners.retain(|tree, listener| !listener.is_finished() && unwatched.remove(tree));
        for tree in unwatched {
            match local_root(generations, tree).await {
                Some(root) => {
                    let listener = tokio::spawn(listen(root, Arc::clone(&self.streaming)).map(log_failure));
                    self.listeners.insert(tree, AbortOnDropHandle::new(listener));
                }
                // The tree has moved to another process, so the end of its calls will not be seen here.
                None => calls.0.lock().retain(|_, call| call.tree != tree),
            }
        }
        self.streaming.lock().drain().collect()
    }
}

/// Returns a handle of the generation that runs this tree.
async fn local_root(generations: &Generations, tree: SessionId) -> Option<Handle> {
    let row = generations.current().supervisor().row(tree).await.ok()?;
    let all = generations.all();
    all.iter().map(|generation| generation.supervisor().handle(row.clone())).find(Handle::is_local)
}

async fn listen(root: Handle, streaming: Arc<Mutex<HashSet<SessionId>>>) -> Result<(), Error> {
    let mut events = root.events(root.last_seq().await?);
    while let Some(event) = events.next().await? {
        if event.seq.is_none() {
            streaming.lock().insert(event.session);
        }
    }
    Ok(())
}

fn log_failure(result: Result<(), Error>) {
    match result {
        Ok(()) | Err(Error::ShutDown) => {}
        Err(error) => tracing::warn!(%error, "cannot tell whether a long model call is still streaming"),
    }
}
