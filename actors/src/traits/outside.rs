//! The contract between the kernel and an agent that another program runs.

use async_trait::async_trait;

use crate::{Assignment, BoxError};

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
