//! The spawns of one run of a worker's function. Those whose child exists are answered at once, and the others wait
//! in order for room under `max_children`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use hashlink::LinkedHashMap;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use crate::catalog::NewSession;
use crate::runtime::calls::worker::driver::{Child, SpawnRequest, WaitGuard, WorkerDriver};
use crate::runtime::retrying_store::RetryingStore;
use crate::store::{Query, StoreError};
use crate::{EndReason, Error, Row, SessionId};

const MAX_SPAWNS_PER_COMMIT: usize = 256;
/// A run that has begun to wait has caught up with the earlier ones. This much later, what it has not claimed is reported.
const CLAIM_PERIOD: Duration = Duration::from_secs(5);

pub(super) struct SpawnQueue {
    driver: Arc<WorkerDriver>,
    waiting: LinkedHashMap<SessionId, WaitingSpawn>,
    /// This is held while spawns wait, so that the function needs no slot meanwhile.
    backlog: Option<WaitGuard>,
    claim_timer: Option<AbortOnDropHandle<()>>,
}

pub(super) struct WaitingSpawn {
    pub(super) child: NewSession,
    /// Whether the child exists, and failed in an earlier round.
    is_retry: bool,
    /// Spawns with one key share a child.
    replies: Vec<oneshot::Sender<Result<Child, Error>>>,
}

pub(super) enum SpawnWork {
    /// These children are new, and can be created in one commit.
    Create(Vec<WaitingSpawn>),
    Retry(Box<WaitingSpawn>),
}

impl SpawnQueue {
    pub(super) fn new(driver: Arc<WorkerDriver>) -> Self {
        Self { driver, waiting: LinkedHashMap::new(), backlog: None, claim_timer: None }
    }

    pub(super) fn has_requests(&self) -> bool {
        !self.driver.spawns.lock().is_empty()
    }

    /// Takes a batch of the function's requests, and returns the children among them that exist. `round` counts the
    /// worker's restarts.
    pub(super) async fn take_requests(
        &mut self,
        store: &RetryingStore,
        round: u32,
    ) -> Result<Vec<SessionId>, StoreError> {
        let requests: Vec<_> = {
            let mut spawns = self.driver.spawns.lock();
            let count = spawns.len().min(MAX_SPAWNS_PER_COMMIT);
            spawns.drain(..count).filter(|request| !request.reply.is_closed()).collect()
        };
        let lookups: Vec<_> = requests.iter().map(|request| find_child(store, request)).collect();
        let rows = try_join_all(lookups).await?;
        let mut found = Vec::new();
        for (SpawnRequest { child, reply, .. }, row) in requests.into_iter().zip(rows) {
            let (child, is_retry) = match row {
                None => (child, false),
                Some(row) if needs_retry(&row, round) => (NewSession { spec: row.spec, ..child }, true),
                Some(row) => {
                    found.push(row.spec.id);
                    let _ = reply.send(Ok(Child { spec: row.spec, is_new: false }));
                    continue;
                }
            };
            let id = child.spec.id;
            match self.waiting.get_mut(&id) {
                Some(spawn) => spawn.replies.push(reply),
                None => drop(self.waiting.insert(id, WaitingSpawn { child, is_retry, replies: vec![reply] })),
            }
        }
        Ok(found)
    }

    /// Takes the spawns that are next, at most `room` of them.
    pub(super) fn next(&mut self, room: usize) -> Option<SpawnWork> {
        let mut batch = Vec::new();
        while batch.len() < room.min(MAX_SPAWNS_PER_COMMIT)
            && let Some((_, spawn)) = self.waiting.pop_front()
        {
            if spawn.replies.iter().all(oneshot::Sender::is_closed) {
                continue;
            }
            if !spawn.is_retry {
                batch.push(spawn);
            } else if batch.is_empty() {
                return Some(SpawnWork::Retry(Box::new(spawn)));
            } else {
                self.put_back(spawn);
                break;
            }
        }
        (!batch.is_empty()).then_some(SpawnWork::Create(batch))
    }

    /// Makes a spawn that was taken the next again.
    pub(super) fn put_back(&mut self, spawn: WaitingSpawn) {
        let id = spawn.child.spec.id;
        self.waiting.insert(id, spawn);
        self.waiting.to_front(&id);
    }

    /// Call this when no more can be done for now. Unclaimed children may never end, so they must not keep the
    /// remaining spawns waiting for ever.
    pub(super) fn pause(&mut self, has_unclaimed: bool) {
        if self.waiting.is_empty() {
            self.backlog = None;
        } else if self.backlog.is_none() {
            self.backlog = Some(self.driver.begin_wait());
            if has_unclaimed {
                self.begin_claim_period();
            }
        }
    }

    /// Has the unclaimed children reported soon, once in a run.
    pub(super) fn begin_claim_period(&mut self) {
        self.claim_timer.get_or_insert_with(|| {
            let driver = Arc::clone(&self.driver);
            AbortOnDropHandle::new(tokio::spawn(async move {
                tokio::time::sleep(CLAIM_PERIOD).await;
                driver.report_unclaimed();
            }))
        });
    }
}

impl WaitingSpawn {
    pub(super) fn answer(self, result: Result<(), Error>) {
        let result = result.map(|()| Child { spec: self.child.spec, is_new: !self.is_retry });
        for reply in self.replies {
            let _ = reply.send(result.clone());
        }
    }
}

async fn find_child(store: &RetryingStore, request: &SpawnRequest) -> Result<Option<Row>, StoreError> {
    let spec = &request.child.spec;
    match (store.rows(Query::Id(spec.id)).await?.pop(), request.format_1_id) {
        (None, Some(id)) => {
            Ok(store.rows(Query::Id(id)).await?.pop().filter(|row| row.spec.agent == spec.agent))
        }
        (row, _) => Ok(row),
    }
}

/// A function that has started over gets its children's results again, but not their failures.
fn needs_retry(child: &Row, round: u32) -> bool {
    let has_failed = |reason| matches!(reason, EndReason::Error | EndReason::Killed);
    child.status.is_settled()
        && child.spec.round < round
        && child.progress.outcome.as_ref().is_some_and(|outcome| has_failed(outcome.end_reason))
}
