//! Keeps a worker whose code cannot read what is stored waiting for code that can. Its children and its mail are left alone.

use crate::machine::Record;
use crate::machine::builder::DecisionBuilder;
use crate::{Wait, WaitReason};

impl DecisionBuilder<'_> {
    pub(crate) fn wait_for_deploy(&mut self, cause: &str) {
        self.record(Record::Incompatible { cause: cause.into(), fence: self.env.fence });
        self.wait(Wait::new(WaitReason::Deploy, None));
    }

    /// A supervisor's code never changes, so only a new owner of the tree has reason to try again.
    pub(crate) fn retry_after_deploy(&mut self) {
        let is_waiting = self.state.progress.waiting.is_some_and(|wait| wait.reason == WaitReason::Deploy);
        if is_waiting && self.state.incompatible_fence != self.env.fence {
            self.record(Record::Queued);
        }
    }
}
