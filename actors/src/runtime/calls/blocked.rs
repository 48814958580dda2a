//! A model call that was not sent, for lack of a route or of budget.

use crate::WaitReason;
use crate::machine::{ModelOutcome, NotSent};
use crate::runtime::budget::reserve::RetrySignal;
use crate::runtime::mailbox::ModelResult;

pub(super) struct Blocked {
    pub(super) reason: NotSent,
    /// This is set if the call waits for other calls, and not for a time.
    pub(super) retry: Option<RetrySignal>,
}

impl Blocked {
    pub(super) fn until(reason: WaitReason, retry: RetrySignal) -> Self {
        Self { reason: NotSent::HeldBack(reason), retry: Some(retry) }
    }
}

impl From<NotSent> for Blocked {
    fn from(reason: NotSent) -> Self {
        Self { reason, retry: None }
    }
}

impl From<Blocked> for ModelResult {
    fn from(Blocked { reason, retry }: Blocked) -> Self {
        Self { outcome: ModelOutcome::NotSent(reason), reservations: Vec::new(), retry }
    }
}
