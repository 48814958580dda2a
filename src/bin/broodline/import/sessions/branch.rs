//! Choosing a transcript's current branch. A transcript is a tree of entries. The conversation is the branch that was
//! last added to.

use std::collections::HashMap;

use serde_json::Value;

use crate::import::source::json::{Fields, member};

/// Returns the branch's entries in order, and the number of messages on other branches.
///
/// An entry that names no parent, or one that is lost, follows the entry before it. A parent is always the earlier of
/// the two, so there is no cycle.
pub(crate) fn current(entries: &[Value]) -> (Vec<&Value>, usize) {
    let entries: Vec<_> = entries.iter().filter(|entry| entry.word("type") != "session").collect();
    let mut index_of = HashMap::new();
    let mut parents = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let link = if entry.word("type") == "leaf" { "targetId" } else { "parentId" };
        parents.push(match member(entry, link) {
            Some((_, Value::Null)) => None,
            _ => entry.text(link).and_then(|id| index_of.get(id).copied()).or(index.checked_sub(1)),
        });
        index_of.extend(entry.text("id").map(|id| (id, index)));
    }
    let indexes = std::iter::successors(entries.len().checked_sub(1), |index| parents[*index]);
    let mut branch: Vec<_> = indexes.map(|index| entries[index]).collect();
    branch.reverse();
    let messages =
        |entries: &[&Value]| entries.iter().filter(|entry| entry.at("message").is_object()).count();
    let abandoned = messages(&entries) - messages(&branch);
    (branch, abandoned)
}
