//! Starts a compaction and records its result. `compaction_plan.rs` chooses what it removes.

use crate::machine::builder::{DecisionBuilder, Flow};
use crate::machine::{Compaction, Effect, Record};
use crate::store::MailKind;
use crate::{CompactionCause, CompactionResult};

impl DecisionBuilder<'_> {
    pub(crate) fn compact(&mut self, cause: CompactionCause, window: Option<u64>) -> Flow {
        if self.take_slot() {
            self.record(Record::Compacting { cause });
            self.decision.effects.push(Effect::Compact { cause, window, estimate: self.estimate() });
        }
        Flow::Done
    }

    /// A request stays in the inbox until a compaction has finished, so a crash or a steer only delays it.
    pub(crate) fn finish_compaction(&mut self, compaction: Compaction) {
        let is_requested = self.state.compacting == Some(CompactionCause::Requested);
        if is_requested && compaction.result != CompactionResult::Aborted {
            self.remove_all_mail(&[MailKind::Compact]);
        }
        self.record(Record::Compacted(compaction));
    }
}
