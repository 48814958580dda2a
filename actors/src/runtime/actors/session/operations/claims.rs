//! Gives each wait without a key its identity: the first recorded one of the same content that this run has not used,
//! or else a new one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeBounds;
use std::sync::Arc;

use crate::OperationKind;
use crate::machine::Operations;
use crate::runtime::calls::worker::exchange::Ticket;
use crate::types::operation::OperationId;

pub(super) struct Claims {
    /// The numbers of the recorded waits that no call has, by kind and content.
    unclaimed: HashMap<(OperationKind, Arc<str>), BTreeSet<u64>>,
    last_number: u64,
    /// The waits that the function has done with, by the request that said so.
    finished: BTreeMap<Ticket, Vec<OperationId>>,
}

impl Claims {
    pub(super) fn new(operations: &Operations) -> Self {
        let last_number = operations.ids().filter_map(|id| id.number).max().unwrap_or_default();
        let mut claims = Self { unclaimed: HashMap::new(), last_number, finished: BTreeMap::new() };
        for id in operations.ids() {
            claims.release(id.clone());
        }
        claims
    }

    pub(super) fn claim(&mut self, kind: OperationKind, key: Option<Arc<str>>, content: &str) -> OperationId {
        if let Some(key) = key {
            return OperationId::keyed(kind, key);
        }
        let name: Arc<str> = content.into();
        let recorded = self.unclaimed.get_mut(&(kind, Arc::clone(&name))).and_then(BTreeSet::pop_first);
        let number = recorded.unwrap_or_else(|| {
            self.last_number += 1;
            self.last_number
        });
        OperationId { kind, name, number: Some(number) }
    }

    /// Leaves the wait for the next call of the same content.
    pub(super) fn release(&mut self, OperationId { kind, name, number }: OperationId) {
        if let Some(number) = number {
            self.unclaimed.entry((kind, name)).or_default().insert(number);
        }
    }

    pub(super) fn finish(&mut self, id: OperationId, at: Ticket) {
        if id.number.is_some() {
            self.finished.entry(at).or_default().push(id);
        }
    }

    pub(super) fn take_finished(&mut self, requests: impl RangeBounds<Ticket>) -> Vec<OperationId> {
        let found: Vec<_> = self.finished.range(requests).map(|(at, _)| *at).collect();
        found.iter().filter_map(|at| self.finished.remove(at)).flatten().collect()
    }

    pub(super) fn take_unclaimed(&mut self, except: &[OperationId]) -> Vec<OperationId> {
        let mut taken = Vec::new();
        for ((kind, name), numbers) in std::mem::take(&mut self.unclaimed) {
            for number in numbers {
                let id = OperationId { kind, name: Arc::clone(&name), number: Some(number) };
                if except.contains(&id) { self.release(id) } else { taken.push(id) }
            }
        }
        taken
    }
}
