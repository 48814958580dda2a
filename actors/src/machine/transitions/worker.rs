//! Runs a worker, which is a session whose body is a function. After a crash, a steer or a restart, the
//! function runs again from its last checkpoint.

use crate::is_default;
use crate::machine::builder::{DecisionBuilder, Flow, PendingOutcome};
use crate::machine::state::LastMessage;
use crate::machine::{Effect, Record, WorkerInput};
use crate::store::MailKind;

/// A worker reads its children's rows directly, so their announcements can be logged in batches.
const ANNOUNCEMENTS_PER_COMMIT: usize = 64;
const FROM_CHILDREN: [MailKind; 2] = [MailKind::Announcement, MailKind::Question];

impl DecisionBuilder<'_> {
    pub(crate) fn run_worker(&mut self) -> Flow {
        match self.state.last {
            LastMessage::Answer | LastMessage::Accepted if self.live_children() > 0 => {
                self.wait_for_children()
            }
            LastMessage::Answer | LastMessage::Accepted => self.complete_or_check(),
            _ => {
                if self.prepare_to_run() {
                    self.read_mail(&FROM_CHILDREN);
                    let checkpoint = self.state.checkpoint.clone();
                    let instruction = self.state.instruction.clone();
                    self.decision.effects.push(Effect::RunWorker { checkpoint, instruction });
                }
                Flow::Done
            }
        }
    }

    /// Manages the lane slot of a running function, which gives it up while it only waits.
    pub(crate) fn manage_worker_slot(&mut self) {
        self.guard_answer();
        if self.env.is_parked {
            self.park();
        } else {
            self.take_slot();
        }
        if !self.decision.records.is_empty()
            || self.inbox.count(MailKind::Announcement) >= ANNOUNCEMENTS_PER_COMMIT
        {
            self.read_mail(&FROM_CHILDREN);
        }
    }

    pub(crate) fn handle_worker_input(&mut self, input: &WorkerInput) {
        match input {
            WorkerInput::Operations(changes) => self.record_operations(changes),
            WorkerInput::Checkpoint(value, forgotten) => {
                let mut forgotten = forgotten.clone();
                if self.state.checkpoint.as_ref() == Some(value) {
                    // This may be a replay, which has yet to reach the other children.
                    let passed = self.state.children.claimed.difference(self.env.unclaimed);
                    forgotten.children.extend(passed.copied());
                } else {
                    self.report_unclaimed();
                }
                self.record(Record::Checkpointed { value: value.clone() });
                if !is_default(&forgotten) {
                    self.record(Record::Forgotten(forgotten));
                }
            }
            WorkerInput::Log(text) => self.record(Record::Logged { text: text.clone() }),
            WorkerInput::Spawn(_) if self.must_abort() => {}
            WorkerInput::Spawn(children) => {
                for child in children {
                    if !self.has_room_for_child() && self.env.catalog.limits.max_children > 0 {
                        break;
                    }
                    let result = self.add_child(child.clone());
                    self.decision.spawn_results.push(result);
                }
            }
            WorkerInput::Continue(continuation) => self.continue_as_new(continuation),
            WorkerInput::Prune { after, descendants } => self.prune(*after, descendants),
            WorkerInput::Claim(children) => self.record_claims(children),
            WorkerInput::ReportUnclaimed => self.report_unclaimed(),
            WorkerInput::Incompatible(_) if self.must_abort() => {}
            WorkerInput::Incompatible(cause) => self.wait_for_deploy(cause),
            WorkerInput::Return(Ok(output)) => {
                // A steer would run the function again, and that run may want them.
                if !self.inbox.has(MailKind::Steer) {
                    self.kill_unclaimed();
                }
                self.record(Record::Returned { output: output.as_str().into() })
            }
            WorkerInput::Return(Err(failure)) => self.pending = Some(PendingOutcome::Fail(failure.clone())),
        }
    }
}
