//! Which long model calls are still streaming. Deltas are not stored, so no row tells such a call from a stall.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::gateway::Gateway;
use crate::{Error, Event, EventKind, Handle, SessionId, Spec};

/// Shorter calls are not listened to.
const LONG_CALL: Duration = Duration::from_secs(2);

/// The model calls in flight: by session, its tree and when it began.
#[derive(Default)]
pub(super) struct Calls(Mutex<HashMap<SessionId, (SessionId, Instant)>>);

impl Calls {
    pub(super) fn hear(&self, spec: &Spec, event: &Event) {
        match event.kind {
            EventKind::MessageStart { .. } => _ = self.0.lock().insert(spec.id, (spec.tree, Instant::now())),
            EventKind::MessageEnd { .. }
            | EventKind::MessageAborted { .. }
            | EventKind::ModelFailed { .. } => {
                self.0.lock().remove(&spec.id);
            }
            _ => {}
        }
    }

    fn trees_with_long_ones(&self) -> HashSet<SessionId> {
        let calls = self.0.lock();
        calls.values().filter(|(_, began)| began.elapsed() >= LONG_CALL).map(|(tree, _)| *tree).collect()
    }
}

#[derive(Default)]
pub(super) struct Pulse {
    /// By tree.
    listeners: HashMap<SessionId, AbortOnDropHandle<Result<(), Error>>>,
    heard: Arc<Mutex<HashSet<SessionId>>>,
}

impl Pulse {
    /// The sessions that have streamed since it was last taken.
    pub(super) async fn take(&mut self, gateway: &Gateway) -> HashSet<SessionId> {
        let (calls, engines) = (&gateway.board.calls, gateway.engines());
        let mut trees = calls.trees_with_long_ones();
        self.listeners.retain(|tree, listener| !listener.is_finished() && trees.remove(tree));
        for tree in trees {
            let root = gateway.engine().supervisor.row(tree).await;
            let mut handles =
                root.iter().flat_map(|root| engines.iter().map(|it| it.supervisor.handle(root.clone())));
            match handles.find(Handle::is_local) {
                Some(root) => {
                    let listener = tokio::spawn(listen(root, Arc::clone(&self.heard)));
                    self.listeners.insert(tree, AbortOnDropHandle::new(listener));
                }
                // It has passed to another process, which records the end of its calls.
                None => calls.0.lock().retain(|_, (its_tree, _)| *its_tree != tree),
            }
        }
        std::mem::take(&mut *self.heard.lock())
    }
}

async fn listen(root: Handle, heard: Arc<Mutex<HashSet<SessionId>>>) -> Result<(), Error> {
    let mut events = root.events(root.last_seq().await?);
    while let Some(event) = events.next().await? {
        if event.seq.is_none() {
            heard.lock().insert(event.session);
        }
    }
    Ok(())
}
