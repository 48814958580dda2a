//! Carries out a worker's `continue_as_new`.

use super::Session;
use crate::machine::{Continuation, Forgotten, Input, WorkerInput};
use crate::runtime::actors::session::activation::SessionError;
use crate::runtime::mailbox::NextGeneration;
use crate::store::Query;

impl Session {
    /// Starts the function again in a new generation, and prunes what the earlier ones have left if that is due.
    pub(super) async fn continue_as_new(&mut self, next: NextGeneration) -> Result<(), SessionError> {
        // The function has been dropped, and its unfinished receives give back their signals.
        if let Some(worker) = &self.calls.worker {
            worker.driver.exchange.end_all();
        }
        self.take_operations().await?;
        let forgotten = self.calls.worker.take().map_or_else(Forgotten::default, |mut worker| {
            // The entries of its waits go with the generation.
            Forgotten { operations: Vec::new(), ..worker.operations.forget(next.as_of, false, &self.machine) }
        });
        self.calls.mark_one_finished();
        let generation = self.machine.operations().generation();
        let continuation = Continuation { checkpoint: next.checkpoint, version: next.version, forgotten };
        self.step(&Input::Worker(WorkerInput::Continue(continuation))).await?;

        let after = self.position.seq;
        if self.machine.operations().generation() > generation && self.machine.wants_pruning(after) {
            let query = Query::Descendants(self.activation.session);
            let descendants = self.activation.runtime.store.rows(query).await?;
            self.step(&Input::Worker(WorkerInput::Prune { after, descendants })).await?;
        }
        Ok(())
    }
}
