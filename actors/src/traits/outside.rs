//! The trait for an agent that another program runs, such as a coding CLI.

use async_trait::async_trait;

use crate::{Assignment, BoxError};

/// An external agent, which has its own loop, tools and keys.
///
/// It runs as an ordinary session: it queues for a lane, spends a budget, can be steered, times out and is
/// announced to its parent, and its answer is checked.
///
/// # Contract
///
/// - A run lasts until the agent has answered. An error ends the session and is not retried.
/// - Call [`began`](Assignment::began) as soon as the agent's own session could be resumed. After a crash, a
///   steer or a follow-up, the agent runs again and is given that session's id.
/// - Call [`charge`](Assignment::charge) as soon as any usage is known.
/// - Once [`cancelled`](Assignment::cancelled) resolves, the agent has five seconds to stop everything that
///   it has started.
#[async_trait]
#[doc(alias("ExternalAgent", "external"))]
pub trait OutsideAgent: Send + Sync + 'static {
    /// Whether its charges include a cost. If they do not, it cannot run under `max_cost`.
    fn reports_cost(&self) -> bool {
        false
    }

    /// Runs the assignment and returns the agent's answer.
    async fn run(&self, assignment: &Assignment) -> Result<String, BoxError>;
}
