//! Reads the board's first state from the store, a batch of trees at a time.

use super::tile::Tile;
use crate::store::Listing;
use crate::{Error, Row, SessionId, Supervisor};

const TREES_PER_BATCH: usize = 200;

/// Lists the newest trees, and then the unfinished ones that are older.
pub(super) struct Snapshot {
    listing: Listing,
    before: Option<SessionId>,
    remaining: usize,
    /// Whether the store has more trees than were asked for.
    pub(super) has_older: bool,
}

impl Snapshot {
    pub(super) fn new(newest: usize) -> Self {
        Self { listing: Listing::Roots, before: None, remaining: newest, has_older: false }
    }

    pub(super) async fn next(&mut self, supervisor: &Supervisor) -> Result<Option<Vec<Tile>>, Error> {
        if self.remaining == 0 {
            self.has_older = !supervisor.page(Listing::Roots, self.before, 1).await?.is_empty();
            self.listing = Listing::Unfinished;
            self.remaining = usize::MAX;
        }
        let roots = supervisor.page(self.listing, self.before, self.remaining.min(TREES_PER_BATCH)).await?;
        self.remaining -= roots.len();
        self.before = roots.last().map(|root| root.spec.id);
        let mut tiles = Vec::new();
        for root in roots {
            tiles.extend(tree_rows(supervisor, root).await?.iter().map(Tile::of));
        }
        Ok(Some(tiles).filter(|tiles| !tiles.is_empty()))
    }
}

/// Returns a root's row, followed by those of its descendants.
pub(super) async fn tree_rows(supervisor: &Supervisor, root: Row) -> Result<Vec<Row>, Error> {
    let descendants =
        if root.seq == 0 { Vec::new() } else { supervisor.handle(root.clone()).descendants().await? };
    Ok([root].into_iter().chain(descendants).collect())
}
