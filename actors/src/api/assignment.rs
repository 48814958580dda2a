use std::fmt;

use crate::BoxError;
use crate::runtime::outside_call::OutsideRun;
use crate::{Money, Spec, Usage};

/// One run of an [`OutsideAgent`](crate::OutsideAgent).
pub struct Assignment(pub(crate) OutsideRun);

impl Assignment {
    /// The session that it runs.
    pub fn session(&self) -> &Spec {
        &self.0.site.spec
    }

    /// What to add to its own system prompt.
    pub fn prompt(&self) -> &str {
        &self.0.site.setup.prompt
    }

    /// The id of its own session, if it has had one.
    pub fn outside_session(&self) -> Option<&str> {
        self.0.resume()
    }

    /// What that session has not been told: the task, a steer or a follow-up, or after a crash only to go on.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// All that has been said, as one text, for when it has no session to resume.
    pub fn transcript(&self) -> String {
        self.0.transcript()
    }

    /// Stores the id of its own session, and that this has the message.
    pub async fn began(&self, session: &str) {
        self.0.began(session).await;
    }

    /// Shows subscribers a piece of its text. It never blocks.
    pub fn stream_text(&self, delta: &str) {
        self.0.stream_text(delta);
    }

    /// Stores what it has spent since the last charge. An error means that a budget is used up: stop, and return it.
    pub async fn charge(&self, usage: Usage, cost: Option<Money>) -> Result<(), BoxError> {
        Ok(self.0.charge(usage, cost).await?)
    }

    /// Resolves when the run is to stop.
    pub async fn cancelled(&self) {
        self.0.site.cancel.cancelled().await;
    }
}

impl fmt::Debug for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Assignment").field("session", &self.session().key).finish_non_exhaustive()
    }
}
