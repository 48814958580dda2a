//! The invariants of a session's log once its tree has settled.

use std::collections::HashSet;

use super::world::{Node, World};
use crate::machine::Record;

fn records(node: &Node) -> impl Iterator<Item = Record> {
    node.log.iter().flat_map(|entry| Record::decode(entry).unwrap())
}

pub(super) fn check(world: &World, node: &Node) {
    let mut announced = Vec::new();
    let mut logged = Vec::new();
    let mut open = HashSet::new();
    let mut signals = HashSet::new();
    for record in records(node) {
        match record {
            Record::Announced { announcement, .. } => {
                announced.push((announcement.child, announcement.outcome))
            }
            Record::Received { text, .. }
            | Record::Steered { text, .. }
            | Record::Answered { text, .. }
            | Record::Cleared { text, .. }
            | Record::Superseded { text, .. }
                if text.starts_with("text ") =>
            {
                logged.push(text)
            }
            Record::SignalReceived { value, .. } => {
                assert!(signals.insert(value), "a signal or its repeat came twice")
            }
            Record::Replied { calls, .. } => open.extend(calls.iter().map(|call| call.id)),
            Record::ToolEnded { call, .. } => assert!(open.remove(&call), "a call has two results"),
            Record::Ended(outcome) | Record::Idled(outcome) if outcome.is_complete() => {
                assert!(outcome.result.is_some_and(|result| !result.is_empty()));
                assert_eq!(outcome.checked, node.spec.check.is_some());
            }
            _ => {}
        }
    }
    assert!(open.is_empty(), "a call has no result");

    let mut ends = Vec::new();
    for child in world.children(Some(node.spec.id)) {
        for record in records(child) {
            if let Record::Ended(outcome) | Record::Idled(outcome) = record {
                ends.push((child.spec.id, outcome));
            }
        }
    }
    let mut acknowledged = node.acknowledged.clone();
    announced.sort_by_key(|(child, _)| *child);
    ends.sort_by_key(|(child, _)| *child);
    logged.sort();
    acknowledged.sort();
    assert_eq!(announced, ends, "each end is heard exactly once");
    assert_eq!(logged, acknowledged, "all that was acknowledged is in the log exactly once");
}
