//! Building trees from sessions that name their parents.

use std::collections::BTreeMap;

use super::discover::Session;
use crate::import::source::json::Fields;

/// Returns each tree with its root first, and a parent before its children.
///
/// A subagent never becomes a root, which has more tools. A missing parent is restored as an empty session, and a
/// subagent that leads to no root goes under its agent's main session.
pub(crate) fn build(mut sessions: BTreeMap<String, Session>) -> Vec<Vec<Session>> {
    add_missing_parents(&mut sessions);
    attach_to_roots(&mut sessions);
    add_missing_parents(&mut sessions);

    let mut sessions: Vec<_> = sessions.into_values().collect();
    sessions.sort_by_key(|session| session.run.time("createdAt").or(session.entry.time("updatedAt")));
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for session in sessions {
        children.entry(session.parent.clone()).or_default().push(session);
    }
    let mut trees = Vec::new();
    for root in children.remove(&None).unwrap_or_default() {
        let mut tree = vec![root];
        let mut next = 0;
        while let Some(key) = tree.get(next).map(|session| session.key.clone()) {
            tree.extend(children.remove(&Some(key)).unwrap_or_default());
            next += 1;
        }
        trees.push(tree);
    }
    trees
}

fn add_missing_parents(sessions: &mut BTreeMap<String, Session>) {
    for key in sessions.values().filter_map(|session| session.parent.clone()).collect::<Vec<_>>() {
        sessions.entry(key).or_insert_with_key(|key| Session::new(key, ""));
    }
}

/// Walks up from each session, and moves any subagent that has no parent, or is in a cycle, under the main session.
fn attach_to_roots(sessions: &mut BTreeMap<String, Session>) {
    // A session maps to `false` while it is on the current path, so meeting one reveals a cycle.
    let mut has_root = BTreeMap::new();
    for start in sessions.keys().cloned().collect::<Vec<_>>() {
        let mut path = Vec::new();
        let mut next = Some(start);
        while let Some(session) = next.and_then(|key| sessions.get_mut(&key)) {
            let is_cycle = has_root.get(&session.key) == Some(&false);
            if session.name() == "main" {
                session.parent = None;
            } else if is_cycle || (session.parent.is_none() && session.name().starts_with("subagent:")) {
                session.parent = Some(broodline::Spec::key_of(&session.agent, "main"));
            }
            if has_root.contains_key(&session.key) {
                break;
            }
            has_root.insert(session.key.clone(), false);
            path.push(session.key.clone());
            next = session.parent.clone();
        }
        has_root.extend(path.into_iter().map(|key| (key, true)));
    }
}
