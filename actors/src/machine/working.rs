//! A session whose body is a function. After a crash, a steer or a restart it runs again from its checkpoint.

use super::draft::{Draft, Flow, Setback};
use super::state::Last;
use super::{Effect, Errand, Record};
use crate::store::MailKind;

/// A function reads its children's rows, so their announcements need no commit each.
const ANNOUNCEMENTS_PER_COMMIT: usize = 64;
const FROM_CHILDREN: [MailKind; 2] = [MailKind::Announcement, MailKind::Question];

impl Draft<'_> {
    pub(super) fn run_worker(&mut self) -> Flow {
        match self.state.last {
            Last::Answer | Last::Accepted if self.live_children() > 0 => self.wait_for_children(),
            Last::Answer | Last::Accepted => self.conclude(),
            _ => {
                if self.get_ready() {
                    self.hear(&FROM_CHILDREN);
                    let (checkpoint, instruction) =
                        (self.state.checkpoint.clone(), self.state.instruction.clone());
                    self.decision.effects.push(Effect::RunWorker { checkpoint, instruction });
                }
                Flow::Rest
            }
        }
    }

    /// Something is in flight. A function that only waits for children does so without a slot.
    pub(super) fn attend_worker(&mut self) {
        if self.situation.is_parked {
            self.wait_for_children();
        } else {
            self.take_slot();
        }
        if !self.decision.records.is_empty()
            || self.inbox.count(MailKind::Announcement) >= ANNOUNCEMENTS_PER_COMMIT
        {
            self.hear(&FROM_CHILDREN);
        }
    }

    pub(super) fn serve(&mut self, errand: &Errand) {
        match errand {
            Errand::Checkpoint(value) => self.record(Record::Checkpointed { value: value.clone() }),
            Errand::Spawn(_) if self.is_overruled() => {}
            Errand::Spawn(births) => {
                for birth in births {
                    let verdict = self.bear(birth.clone());
                    self.decision.verdicts.push(verdict);
                }
            }
            Errand::Return(Ok(output)) => self.record(Record::Returned { output: output.as_str().into() }),
            Errand::Return(Err((kind, error))) => self.setback = Some(Setback::Fail(*kind, error.clone())),
        }
    }
}
