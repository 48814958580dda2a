//! Carries out the [`FailoverAction`] that was chosen for a failed model call.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use crate::machine::FailoverAction;
use crate::machine::builder::{DecisionBuilder, PendingOutcome};
use crate::{CompactionCause, ErrorClass, FailureKind, ModelError, WaitReason};

const JITTER: f64 = 0.2;

impl DecisionBuilder<'_> {
    /// Returns `None` if the call should be made again at once, with whichever model and key are left.
    pub(crate) fn after_failure(
        &self,
        model: &str,
        error: &ModelError,
        action: FailoverAction,
        window: Option<u64>,
    ) -> Option<PendingOutcome> {
        let failover = &self.state.failover;
        match action {
            FailoverAction::Rotate | FailoverAction::StepDown => None,
            FailoverAction::Retry => {
                let delay = error.retry_after.unwrap_or_else(|| self.backoff(model));
                Some(PendingOutcome::wait(WaitReason::Backoff, Some(self.env.now + delay)))
            }
            FailoverAction::Compact if error.class == ErrorClass::Timeout => {
                Some(PendingOutcome::Compact(CompactionCause::Timeout, window))
            }
            FailoverAction::Compact => Some(PendingOutcome::Compact(CompactionCause::Overflow, window)),
            FailoverAction::Stop => {
                Some(PendingOutcome::fail(FailureKind::Provider, failover.given_up(model)?))
            }
            FailoverAction::FallBack => {
                let routes = self.env.setup.routes(&self.spec);
                let tried: Option<Vec<_>> = routes.map(|route| failover.given_up(route)).collect();
                Some(PendingOutcome::fail(FailureKind::Provider, tried?.join("; then ")))
            }
        }
    }

    /// The jitter is derived from the session's id, which spreads out siblings and keeps the decision pure.
    fn backoff(&self, model: &str) -> Duration {
        let mut hasher = DefaultHasher::new();
        (self.spec.id, self.state.replies, self.state.failover.retries(model)).hash(&mut hasher);
        let spread = fastrand::Rng::with_seed(hasher.finish()).f64() * 2.0 - 1.0;
        self.state.failover.backoff(model).mul_f64(1.0 + JITTER * spread)
    }
}
