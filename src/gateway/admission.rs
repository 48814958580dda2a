//! Backpressure: new work is refused past `max_unfinished`, and during a shutdown.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::error::ApiError;
use super::generation::{Generation, Generations};

pub(crate) struct Admission {
    generations: Arc<Generations>,
    /// This counts the tasks that have been admitted, and are not yet stored.
    pending: AtomicUsize,
}

/// Counts a task towards `max_unfinished` until it is stored, when its tree is counted instead.
pub(crate) struct Permit<'a>(&'a AtomicUsize);

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Admission {
    pub(crate) fn new(generations: Arc<Generations>) -> Self {
        Self { generations, pending: AtomicUsize::new(0) }
    }

    pub(crate) async fn admit(&self) -> Result<Permit<'_>, ApiError> {
        if self.generations.shutdown.is_draining() {
            return Err(ApiError::shutting_down());
        }
        let ahead = self.pending.fetch_add(1, Ordering::Relaxed);
        let permit = Permit(&self.pending);
        let generation = self.generations.current();
        let max = generation.limits.max_unfinished;
        let room = max.saturating_sub(self.generations.local_trees() + ahead);
        if room > 0 && unclaimed_trees(&generation, room).await < room {
            return Ok(permit);
        }
        Err(ApiError::overloaded(format!("there are max_unfinished ({max}) unfinished runs already")))
    }
}

/// Counts, up to `limit`, the trees that wait in a shared store for any node.
async fn unclaimed_trees(generation: &Generation, limit: usize) -> usize {
    let Some(database) = generation.instance.database() else { return 0 };
    // A failed count refuses nothing: storing the task waits for the database, as every write does.
    database.backlog(limit).await.unwrap_or_else(|error| {
        tracing::warn!(%error, "cannot count the trees that wait for a node");
        0
    })
}
