//! When a session compacts its history. What that does is in [`crate::compaction`].

use crate::machine::decide::{DecisionBuilder, Flow};
use crate::machine::{Compaction, Effect, Record};
use crate::store::MailKind;
use crate::{CompactionCause, CompactionResult};

impl DecisionBuilder<'_> {
    pub(crate) fn compact(&mut self, cause: CompactionCause, window: Option<u64>) -> Flow {
        if self.take_slot() {
            self.record(Record::Compacting { cause });
            self.decision.effects.push(Effect::Compact { cause, window, estimate: self.estimate() });
        }
        Flow::Rest
    }

    /// A request stays in the inbox until one has run to its end, so a crash or a steer only delays it.
    pub(crate) fn close_compaction(&mut self, compaction: Compaction) {
        let is_requested = self.state.compacting == Some(CompactionCause::Requested);
        if is_requested && compaction.result != CompactionResult::Aborted {
            self.drop_mail(&[MailKind::Compact]);
        }
        self.record(Record::Compacted(compaction));
    }
}
