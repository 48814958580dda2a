//! The contract between the kernel and an agent that another program runs.

use std::fmt;

use async_trait::async_trait;

use crate::runtime::outside_call::Post;
use crate::{BoxError, Money, Spec, Usage};

/// An agent with its own loop, tools and keys. It is a session like any other: it waits for a lane, spends a budget, is
/// steered, timed out and announced, and its answer is checked.
///
/// # Contract
///
/// - A run lasts until the agent has answered. An error ends the session, and nothing retries it.
/// - Say [`began`](Assignment::began) as soon as its own session could be resumed. After a crash, a steer or a follow-up
///   it runs again, and is given that session's id.
/// - [`charge`](Assignment::charge) what it spends as soon as that is known.
/// - Once [`cancelled`](Assignment::cancelled) resolves it has five seconds to stop all that it has started.
#[async_trait]
pub trait OutsideAgent: Send + Sync + 'static {
    /// Whether its charges come with a cost. If not, it cannot run under `max_cost`.
    fn reports_cost(&self) -> bool {
        false
    }

    /// Gives its answer.
    async fn run(&self, assignment: &Assignment) -> Result<String, BoxError>;
}

/// One run of an [`OutsideAgent`].
pub struct Assignment(pub(crate) Post);

impl Assignment {
    /// The session that it runs.
    pub fn session(&self) -> &Spec {
        &self.0.site.spec
    }

    /// What to add to its own system prompt.
    pub fn prompt(&self) -> &str {
        &self.0.site.menu.prompt
    }

    /// The id of its own session, if it has had one.
    pub fn resume(&self) -> Option<&str> {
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
