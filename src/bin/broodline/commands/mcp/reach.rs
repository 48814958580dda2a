//! The client reaches only the trees that came by MCP. To it, the user's other sessions are not there.

use std::collections::HashSet;

use broodline::store::Listing;
use broodline::{Error, Handle, Row};

use super::{CHANNEL, Server};
use crate::target;

const ROOTS_A_PAGE: usize = 200;

pub(super) fn is_ours(root: &Row) -> bool {
    root.spec.channel.as_deref() == Some(CHANNEL)
}

impl Server {
    pub(super) async fn find(&self, target: &str) -> Result<Handle, Error> {
        match target::find(&self.supervisor, target).await {
            Ok(found) if is_ours(&self.supervisor.row(found.row().await?.spec.tree).await?) => Ok(found),
            Ok(_) | Err(Error::AmbiguousTarget { .. }) => self.find_among_ours(target).await,
            unknown => unknown,
        }
    }

    /// For a target that another's session goes by too.
    async fn find_among_ours(&self, target: &str) -> Result<Handle, Error> {
        let mut rows = self.supervisor.sessions().await?;
        let trees: HashSet<_> = rows.iter().filter(|row| is_ours(row)).map(|row| row.spec.id).collect();
        rows.retain(|row| trees.contains(&row.spec.tree));
        self.supervisor.find_among(target, rows)
    }

    /// Newest first.
    pub(super) async fn roots(&self, limit: usize) -> Result<Vec<Row>, Error> {
        let (mut ours, mut before) = (Vec::new(), None);
        while ours.len() < limit
            && let page = self.supervisor.page(Listing::Roots, before, ROOTS_A_PAGE).await?
            && !page.is_empty()
        {
            before = page.last().map(|root| root.spec.id);
            ours.extend(page.into_iter().filter(is_ours));
        }
        ours.truncate(limit);
        Ok(ours)
    }

    /// A spawn with the key of another's run would give that run.
    pub(super) async fn check_key(&self, agent: &str, key: &str) -> Result<(), Error> {
        match self.supervisor.named(agent, key).await? {
            Some(root) if !is_ours(&root) => {
                Err(Error::Forbidden("this key is taken; choose another".into()))
            }
            _ => Ok(()),
        }
    }
}
