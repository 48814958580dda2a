//! The changes and replies that one batch of a function's requests leads to.

use std::collections::HashMap;

use crate::Timestamp;
use crate::machine::{Inbox, Machine, Operation, OperationChange, OperationEnd, OperationOutcome};
use crate::runtime::calls::worker::exchange::{Answer, Reply, Ticket};
use crate::types::operation::OperationId;

/// The order of an outcome that is not yet stored, which comes after all that are.
pub(super) const UNSTORED: u64 = u64::MAX - 1;

pub(super) struct Plan<'a> {
    pub(super) machine: &'a Machine,
    pub(super) inbox: &'a Inbox,
    pub(super) now: Timestamp,
    recorded_earlier: u64,
    pub(super) changes: Vec<OperationChange>,
    replies: Vec<Reply>,
    /// The operations as the changes so far leave them, for the later requests of the batch.
    changed: HashMap<OperationId, Operation>,
}

impl<'a> Plan<'a> {
    pub(super) fn new(machine: &'a Machine, inbox: &'a Inbox, recorded_earlier: u64) -> Self {
        let now = Timestamp::now();
        Self {
            machine,
            inbox,
            now,
            recorded_earlier,
            changes: Vec::new(),
            replies: Vec::new(),
            changed: HashMap::new(),
        }
    }

    pub(super) fn take(&mut self) -> (Vec<OperationChange>, Vec<Reply>) {
        (std::mem::take(&mut self.changes), std::mem::take(&mut self.replies))
    }

    pub(super) fn find(&self, id: &OperationId) -> Option<Operation> {
        self.changed.get(id).or_else(|| self.machine.operations().get(id)).cloned()
    }

    /// About how many operations the worker will keep once this is stored.
    pub(super) fn kept(&self) -> usize {
        self.machine.operations().len() + self.changed.len()
    }

    pub(super) fn start(&mut self, id: OperationId, until: Option<Timestamp>) -> Operation {
        let operation = Operation { until, end: None };
        self.changed.insert(id.clone(), operation.clone());
        self.changes.push(OperationChange::Start(id, until));
        operation
    }

    pub(super) fn end(&mut self, id: OperationId, outcome: OperationOutcome) {
        let end = Some(OperationEnd { order: UNSTORED, outcome: outcome.clone() });
        self.changed.insert(id.clone(), Operation { until: None, end });
        self.changes.push(OperationChange::End(id, outcome));
    }

    pub(super) fn reply(&mut self, ticket: Ticket, answer: Answer, order: Option<u64>) {
        let recorded = order.filter(|order| *order <= self.recorded_earlier);
        self.replies.push(Reply { ticket, answer, recorded });
    }

    /// How this is derived is part of the stored format, since a step may be repeated by a later version.
    pub(super) fn idempotency_key(&self, step: &str) -> String {
        let generation = self.machine.operations().generation();
        self.machine.spec().id.child(&format!("step {generation} {step}")).to_string()
    }
}
