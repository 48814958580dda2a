//! A session's events, through any number of reloads.

use std::sync::Arc;

use super::Gateway;
use super::engine::Engine;
use crate::{Error, Event, Events, SessionId};

pub(super) struct Following {
    gateway: Arc<Gateway>,
    session: SessionId,
    cursor: u64,
    has_deltas: bool,
    source: Option<(Arc<Engine>, Events)>,
}

impl Following {
    pub(super) fn new(gateway: Arc<Gateway>, session: SessionId, after: u64, has_deltas: bool) -> Self {
        Self { gateway, session, cursor: after, has_deltas, source: None }
    }

    /// `None` once the session has settled.
    pub(super) async fn next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            let Some((engine, events)) = &mut self.source else {
                let engine = self.gateway.engine();
                let events =
                    engine.supervisor.handle(engine.supervisor.row(self.session).await?).events(self.cursor);
                self.source = Some((engine, if self.has_deltas { events } else { events.stored_only() }));
                continue;
            };
            match events.next().await {
                Err(Error::ShutDown) if self.gateway.has_replaced(engine) => self.source = None,
                next => {
                    self.cursor = next.iter().flatten().find_map(|event| event.seq).unwrap_or(self.cursor);
                    return next;
                }
            }
        }
    }
}
