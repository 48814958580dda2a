//! Finds the children that an earlier run of a worker's function left behind.
//!
//! A run starts from the last checkpoint, so it should come to each child that was spawned or awaited after that, and
//! *claim* it. A child that it does not claim, as when new code has another task for it, is of no use to anyone.

use std::collections::BTreeSet;

use crate::machine::builder::DecisionBuilder;
use crate::machine::{Inbox, Machine, Mail, Record};
use crate::{EndReason, SessionId};

impl Machine {
    /// The children that a run which starts now has to claim.
    pub(crate) fn children_to_claim(&self) -> BTreeSet<SessionId> {
        let children = &self.state.children;
        children.claimed.union(&children.unclaimed).copied().collect()
    }

    /// Whether a claim on this child must be recorded, because later runs would not be held to it otherwise.
    pub(crate) fn is_new_claim(&self, child: SessionId, inbox: &Inbox) -> bool {
        !self.state.children.claimed.contains(&child) && self.state.children.is_live(child, inbox)
    }
}

impl DecisionBuilder<'_> {
    pub(crate) fn record_claims(&mut self, children: &[SessionId]) {
        for child in children {
            if !self.state.children.claimed.contains(child) {
                self.record(Record::Claimed { child: *child });
            }
        }
    }

    /// Reports, once each, the live children that this run has not claimed so far.
    pub(crate) fn report_unclaimed(&mut self) {
        let unclaimed = self.env.unclaimed;
        for child in unclaimed {
            let children = &self.state.children;
            if children.claimed.contains(child) && children.is_live(*child, &self.inbox) {
                self.record(Record::Unclaimed { child: *child });
            }
        }
    }

    /// The run is over, so nothing will claim them any more.
    pub(crate) fn kill_unclaimed(&mut self) {
        self.report_unclaimed();
        for child in self.state.children.unclaimed.clone() {
            if self.state.children.is_live(child, &self.inbox) {
                self.post(child, Mail::Kill(EndReason::Killed));
            }
        }
    }
}
