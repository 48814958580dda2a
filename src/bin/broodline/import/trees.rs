//! From sessions that name their parents to trees.

use std::collections::BTreeMap;

use super::json::Fields;
use super::sessions::Session;

/// Each has its root first, and a parent before its children.
///
/// A subagent never becomes a root, which has more tools. A parent that is gone is put back empty, and a subagent that
/// leads to no root goes under its agent's main session.
pub(super) fn grow(mut sessions: BTreeMap<String, Session>) -> Vec<Vec<Session>> {
    let main_of = |session: &Session| broodline::Spec::key_of(&session.agent, "main");
    let put_back = |sessions: &mut BTreeMap<String, Session>| {
        for key in sessions.values().filter_map(|session| session.parent.clone()).collect::<Vec<_>>() {
            sessions.entry(key).or_insert_with_key(|key| Session::new(key, ""));
        }
    };
    put_back(&mut sessions);
    let mut has_root = BTreeMap::new();
    for start in sessions.keys().cloned().collect::<Vec<_>>() {
        let (mut path, mut next) = (Vec::new(), Some(start));
        while let Some(session) = next.and_then(|key| sessions.get_mut(&key)) {
            let is_loop = has_root.get(&session.key) == Some(&false);
            if session.name() == "main" {
                session.parent = None;
            } else if is_loop || (session.parent.is_none() && session.name().starts_with("subagent:")) {
                session.parent = Some(main_of(session));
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
    put_back(&mut sessions);

    let mut sessions: Vec<_> = sessions.into_values().collect();
    sessions.sort_by_key(|session| session.run.time("createdAt").or(session.entry.time("updatedAt")));
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for session in sessions {
        children.entry(session.parent.clone()).or_default().push(session);
    }
    let roots = children.remove(&None).unwrap_or_default();
    let tree = |root| {
        let (mut tree, mut done): (Vec<Session>, _) = (vec![root], 0);
        while let Some(key) = tree.get(done).map(|session| session.key.clone()) {
            tree.extend(children.remove(&Some(key)).unwrap_or_default());
            done += 1;
        }
        tree
    };
    roots.into_iter().map(tree).collect()
}
