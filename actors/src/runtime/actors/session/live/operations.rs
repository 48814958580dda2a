//! Carries out the waits, steps and checkpoints of a worker's function.

use std::sync::Arc;

use super::Session;
use crate::machine::{Input, OperationChange, OperationOutcome, WorkerInput};
use crate::runtime::actors::session::activation::SessionError;
use crate::runtime::calls::worker::exchange::{Ticket, count_calls};

impl Session {
    /// Takes the function's requests, and ends the waits that can be ended, in one commit.
    pub(in crate::runtime::actors::session) async fn take_operations(&mut self) -> Result<(), SessionError> {
        while let Some(worker) = &mut self.calls.worker {
            let driver = Arc::clone(&worker.driver);
            let requests = driver.exchange.take_requests();
            let calls = count_calls(&requests);
            let parked_on = worker.is_parked.then(|| worker.operations.awaited().clone());
            let (mut changes, replies) =
                worker.operations.advance(requests, worker.is_parked, &self.machine, &self.inbox);
            // A reply wakes the function, so the same commit can queue for its slot.
            worker.is_parked &= replies.is_empty();
            let has_moved =
                parked_on.is_some_and(|awaited| !worker.is_parked || awaited != *worker.operations.awaited());

            let has_granted = self.grant_standing_approvals(&mut changes).await?;
            if has_moved || !changes.is_empty() {
                self.step(&Input::Worker(WorkerInput::Operations(changes))).await?;
            }
            self.set_timer();
            // The commit of a function that is being stopped leaves out some changes, so its replies would be false.
            if self.calls.is_cancelled() {
                break;
            }
            driver.reply(calls, replies);
            if !has_granted {
                break;
            }
        }
        Ok(())
    }

    /// Ends the requests that the user has allowed always, instead of asking. Returns whether there were any.
    async fn grant_standing_approvals(
        &mut self,
        changes: &mut [OperationChange],
    ) -> Result<bool, SessionError> {
        let mut has_granted = false;
        for change in changes {
            if let OperationChange::AskApproval(id, permission) = change
                && self.activation.runtime.approvals.allows(self.machine.spec(), permission).await?
            {
                *change = OperationChange::End(id.clone(), OperationOutcome::Value("true".into()));
                has_granted = true;
            }
        }
        Ok(has_granted)
    }

    /// Stores a checkpoint, and forgets the waits that the function had done with at its request `as_of`.
    pub(super) async fn checkpoint(&mut self, value: Arc<str>, as_of: Ticket) -> Result<(), SessionError> {
        let Some(worker) = &mut self.calls.worker else { return Ok(()) };
        let is_new = self.machine.checkpoint() != Some(&value);
        let forgotten = worker.operations.forget(as_of, is_new, &self.machine);
        self.step(&Input::Worker(WorkerInput::Checkpoint(value, forgotten))).await
    }
}
