//! Follows a session's events through any number of reloads.

use std::sync::Arc;

use crate::gateway::generation::{Generation, Generations};
use crate::{Error, Event, Events, SessionId};

pub(crate) struct SessionEvents {
    generations: Arc<Generations>,
    session: SessionId,
    /// This is the number of the last stored event that was returned.
    cursor: u64,
    has_deltas: bool,
    subscription: Option<(Arc<Generation>, Events)>,
}

impl SessionEvents {
    pub(crate) fn new(
        generations: Arc<Generations>,
        session: SessionId,
        after: u64,
        has_deltas: bool,
    ) -> Self {
        Self { generations, session, cursor: after, has_deltas, subscription: None }
    }

    /// Returns `None` once the session has settled.
    pub(crate) async fn next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            let Some((generation, events)) = &mut self.subscription else {
                let generation = self.generations.current();
                let supervisor = generation.supervisor();
                let events = supervisor.handle(supervisor.row(self.session).await?).events(self.cursor);
                self.subscription =
                    Some((generation, if self.has_deltas { events } else { events.stored_only() }));
                continue;
            };
            match events.next().await {
                Err(Error::ShutDown) if generation.is_replaced() => self.subscription = None,
                Ok(Some(event)) => {
                    self.cursor = event.seq.unwrap_or(self.cursor);
                    return Ok(Some(event));
                }
                end => return end,
            }
        }
    }
}
