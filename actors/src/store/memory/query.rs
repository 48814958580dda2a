//! Queries over the in-memory registry and accounts.

use std::sync::Arc;

use super::tables::{Client, Session, Tables};
use crate::store::{Account, Listing, Query};
use crate::{SessionId, Spend};

impl Tables {
    pub(super) fn account(&self, name: &str) -> Account {
        let live = self.holds_in(name).filter(|(_, hold)| hold.is_live);
        let held = live.fold(Spend::default(), |sum, (_, hold)| sum + hold.amount);
        Account { spent: self.accounts.get(name).copied().unwrap_or_default(), held }
    }

    pub(super) fn select(&self, query: &Query, client: &Arc<Client>) -> Vec<&Session> {
        let all = self.sessions.values();
        match query {
            Query::All => all.collect(),
            Query::Roots => all.filter(|session| session.spec.parent.is_none()).collect(),
            Query::Id(id) => self.sessions.get(id).into_iter().collect(),
            Query::Key(key) => self.keys.get(key).and_then(|id| self.sessions.get(id)).into_iter().collect(),
            Query::Label(label) => all.filter(|session| session.spec.label.as_ref() == Some(label)).collect(),
            Query::IdPrefix(prefix) => {
                all.filter(|session| session.spec.id.to_string().starts_with(prefix)).collect()
            }
            Query::Children(id) => {
                self.descendants(*id).filter(|session| session.spec.parent == Some(*id)).collect()
            }
            Query::Descendants(id) => self.descendants(*id).collect(),
            Query::Unsettled(root) => {
                self.members(*root).filter(|session| !session.head.status.is_settled()).collect()
            }
            Query::Orphans => all.filter(|session| self.is_orphan(session)).collect(),
            Query::Page { of, before, limit } => {
                let mut older = all.rev();
                if let Some(before) = before {
                    older.find(|session| session.spec.id == *before);
                }
                older.filter(|session| self.is_listed(session, *of, client)).take(*limit).collect()
            }
        }
    }

    pub(super) fn descendants(&self, id: SessionId) -> impl Iterator<Item = &Session> {
        let root = self.sessions.get(&id).map_or(id, |session| session.spec.tree);
        self.members(root).filter(move |session| {
            let parent_of = |id: &SessionId| self.sessions.get(id)?.spec.parent;
            std::iter::successors(session.spec.parent, parent_of).any(|ancestor| ancestor == id)
        })
    }

    fn members(&self, root: SessionId) -> impl Iterator<Item = &Session> {
        let ids = self.trees.get(&root).into_iter().flat_map(|tree| &tree.members);
        ids.filter_map(|id| self.sessions.get(id))
    }

    fn is_orphan(&self, session: &Session) -> bool {
        self.trees.get(&session.spec.id).is_some_and(|tree| tree.is_unfinished && !tree.has_live_owner())
    }

    fn is_listed(&self, session: &Session, listing: Listing, client: &Arc<Client>) -> bool {
        let unfinished = self.trees.get(&session.spec.id).filter(|tree| tree.is_unfinished);
        match listing {
            Listing::Roots => session.spec.parent.is_none(),
            Listing::Unfinished => unfinished.is_some(),
            Listing::Elsewhere => unfinished.is_some_and(|tree| tree.fence > 0 && !tree.is_owned_by(client)),
            Listing::Children(parent) => session.spec.parent == Some(parent),
        }
    }
}
