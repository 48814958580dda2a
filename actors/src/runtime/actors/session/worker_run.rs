//! The session's side of one run of a worker's function: whether it is parked, its open calls, and its spawns.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::operations::RunOperations;
use super::spawn_queue::SpawnQueue;
use crate::machine::Machine;
use crate::runtime::calls::worker::driver::WorkerDriver;

pub(super) struct WorkerRun {
    pub(super) driver: Arc<WorkerDriver>,
    pub(super) is_parked: bool,
    /// The function waits on this until the session has a slot again.
    resume: Option<oneshot::Sender<()>>,
    pub(super) spawns: SpawnQueue,
    pub(super) operations: Box<RunOperations>,
}

impl WorkerRun {
    pub(super) fn new(driver: Arc<WorkerDriver>, machine: &Machine) -> Self {
        let operations = Box::new(RunOperations::new(machine));
        Self {
            operations,
            spawns: SpawnQueue::new(Arc::clone(&driver)),
            driver,
            is_parked: false,
            resume: None,
        }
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
}
