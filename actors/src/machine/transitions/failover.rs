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
                let delay = error
                    .retry_after
                    .unwrap_or_else(|| self.jittered(failover.backoff(model), failover.retries(model)));
                Some(PendingOutcome::wait_out(error.class, WaitReason::Backoff, self.env.now + delay))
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
                Some(self.out_of_models(tried?.join("; then "), error.retry_after))
            }
        }
    }

    /// No model can be asked now, for the reasons in `message`. That ends the task, unless one is only overloaded.
    pub(super) fn out_of_models(&self, message: String, retry_after: Option<Duration>) -> PendingOutcome {
        match self.state.failover.overload_wait() {
            Some(wait) => {
                let until = self.env.now + self.jittered(wait, 0).max(retry_after.unwrap_or_default());
                PendingOutcome::wait_out(ErrorClass::Overloaded, WaitReason::Cooldown, until)
            }
            None => PendingOutcome::fail(FailureKind::Provider, message),
        }
    }

    /// The jitter is derived from the session's id, which spreads out siblings and keeps the decision pure.
    fn jittered(&self, delay: Duration, retries: u32) -> Duration {
        let mut hasher = DefaultHasher::new();
        (self.spec.id, self.state.replies, retries).hash(&mut hasher);
        let spread = fastrand::Rng::with_seed(hasher.finish()).f64() * 2.0 - 1.0;
        delay.mul_f64(1.0 + JITTER * spread)
    }
}
