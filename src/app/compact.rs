//! Compacting a stored session on request.

use super::{App, Error, Instance};
use crate::{CompactionResult, EventKind, Events, Row, Status, Wait};

/// A compaction that this process runs. Shut its instance's supervisor down afterwards.
#[must_use]
pub struct Compaction {
    instance: Instance,
    events: Events,
}

/// How a compaction ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compacted {
    /// What was done to the history.
    pub result: CompactionResult,
    /// The history's size before.
    pub tokens_before: u64,
    /// The history's size now.
    pub tokens_after: u64,
    /// Why no summary could be written, if none could.
    pub failure: Option<String>,
}

impl App {
    /// Compacts a session's history. No process runs an idle root, so this starts an instance for it.
    ///
    /// For any other session it returns `None`, and whoever runs the tree compacts it before its next request.
    pub async fn compact(&self, session: Row) -> Result<Option<Compaction>, Error> {
        if session.status != Status::Idle || session.spec.parent.is_some() {
            self.open_read_only().await?.handle(session).compact().await?;
            return Ok(None);
        }
        let instance = self.start_for(&session).await?;
        let root = instance.supervisor.handle(session.clone());
        root.compact().await?;
        let events = root.events(session.seq);
        match instance.adopt(vec![session]).await.skipped.pop() {
            Some((_, error)) => Err(error),
            None => Ok(Some(Compaction { instance, events })),
        }
    }
}

impl Compaction {
    /// The instance that runs it.
    pub fn instance(&self) -> &Instance {
        &self.instance
    }

    /// Waits for its end, and calls `on_wait` at each delay, such as a rate limit. Returns `None` if the session ends first.
    pub async fn wait(&mut self, mut on_wait: impl FnMut(Wait)) -> Result<Option<Compacted>, Error> {
        while let Some(event) = self.events.next().await? {
            match event.kind {
                EventKind::Waiting(wait) => on_wait(wait),
                EventKind::CompactionEnd { result, tokens_before, tokens_after, failure, .. }
                    if result != CompactionResult::Aborted =>
                {
                    return Ok(Some(Compacted { result, tokens_before, tokens_after, failure }));
                }
                _ => {}
            }
        }
        Ok(None)
    }
}
