//! The session's side of one run of a worker's function: whether it is parked, and which of its spawns are next.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::runtime::calls::worker::driver::{SpawnRequest, WaitGuard, WorkerDriver};
use crate::runtime::retrying_store::RetryingStore;
use crate::store::{Query, StoreError};
use crate::{EndReason, Row, Spec};

pub(super) struct WorkerRun {
    pub(super) driver: Arc<WorkerDriver>,
    pub(super) is_parked: bool,
    /// The function waits on this until the session has a slot again.
    resume: Option<oneshot::Sender<()>>,
    /// This is held while spawns wait for room under `max_children`.
    backlog: Option<WaitGuard>,
}

pub(super) enum SpawnWork {
    /// These children are new, and can be created in one commit.
    Create(Vec<SpawnRequest>),
    /// This child exists, and failed in an earlier round.
    Retry(Box<(SpawnRequest, Spec)>),
}

impl WorkerRun {
    pub(super) fn new(driver: Arc<WorkerDriver>) -> Self {
        Self { driver, is_parked: false, resume: None, backlog: None }
    }

    pub(super) fn unpark(&mut self, resume: oneshot::Sender<()>) {
        self.is_parked = false;
        self.resume = Some(resume);
    }

    /// Lets the function go on, if it waits for a slot.
    pub(super) fn resume(&mut self) {
        if let Some(resume) = self.resume.take() {
            let _ = resume.send(());
        }
    }

    /// Takes queued spawns in order, at most `room` of them. Those whose child already exists are answered here.
    /// `round` counts the worker's restarts.
    pub(super) async fn next_spawns(
        &mut self,
        store: &RetryingStore,
        room: usize,
        round: u32,
    ) -> Result<Option<SpawnWork>, StoreError> {
        if room == 0 && self.backlog.is_some() {
            return Ok(None);
        }
        self.backlog = None;
        let mut batch = Vec::new();
        let mut ids = HashSet::new();
        while let Some(request) = self.pop_request() {
            if request.reply.is_closed() {
                continue;
            }
            let id = request.child.spec.id;
            match store.rows(Query::Id(id)).await?.pop() {
                Some(row) if !needs_retry(&row, round) => drop(request.reply.send(Ok(row.spec))),
                None if batch.len() < room && ids.insert(id) => batch.push(request),
                Some(row) if batch.is_empty() && room > 0 => {
                    return Ok(Some(SpawnWork::Retry(Box::new((request, row.spec)))));
                }
                _ => {
                    self.driver.spawns.lock().push_front(request);
                    self.backlog = (room == 0).then(|| self.driver.begin_wait());
                    break;
                }
            }
        }
        Ok((!batch.is_empty()).then_some(SpawnWork::Create(batch)))
    }

    fn pop_request(&self) -> Option<SpawnRequest> {
        self.driver.spawns.lock().pop_front()
    }
}

/// A function that has started over gets its children's results again, but not their failures.
fn needs_retry(child: &Row, round: u32) -> bool {
    let has_failed = |reason| matches!(reason, EndReason::Error | EndReason::Killed);
    child.status.is_settled()
        && child.spec.round < round
        && child.progress.outcome.as_ref().is_some_and(|outcome| has_failed(outcome.end_reason))
}
