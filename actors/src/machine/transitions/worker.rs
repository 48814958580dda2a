//! A session whose body is a function. After a crash, a steer or a restart it runs again from its checkpoint.

use crate::machine::decide::{DecisionBuilder, Flow, PendingOutcome};
use crate::machine::state::LastMessage;
use crate::machine::{Effect, Record, WorkerInput};
use crate::store::MailKind;

/// A function reads its children's rows, so their announcements need no commit each.
const ANNOUNCEMENTS_PER_COMMIT: usize = 64;
const FROM_CHILDREN: [MailKind; 2] = [MailKind::Announcement, MailKind::Question];

impl DecisionBuilder<'_> {
    pub(crate) fn run_worker(&mut self) -> Flow {
        match self.state.last {
            LastMessage::Answer | LastMessage::Accepted if self.live_children() > 0 => {
                self.wait_for_children()
            }
            LastMessage::Answer | LastMessage::Accepted => self.conclude(),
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
    pub(crate) fn attend_worker(&mut self) {
        if self.env.is_parked {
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

    pub(crate) fn serve(&mut self, errand: &WorkerInput) {
        match errand {
            WorkerInput::Checkpoint(value) => self.record(Record::Checkpointed { value: value.clone() }),
            WorkerInput::Spawn(_) if self.is_overruled() => {}
            WorkerInput::Spawn(births) => {
                for birth in births {
                    let verdict = self.bear(birth.clone());
                    self.decision.spawn_results.push(verdict);
                }
            }
            WorkerInput::Return(Ok(output)) => {
                self.record(Record::Returned { output: output.as_str().into() })
            }
            WorkerInput::Return(Err((kind, error))) => {
                self.pending = Some(PendingOutcome::Fail(*kind, error.clone()))
            }
        }
    }
}
