//! A decision in the making, and the order in which its rules are tried.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::state::{Last, State};
use super::{Decision, Effect, Inbox, Input, Mail, Record, Situation};
use crate::store::MailKind;
use crate::{CompactionCause, FailureKind, Spec, Status, Wait, WaitReason};

/// After this many attempts in a row were cut short, the session ends as `crash_loop`.
const MAX_ATTEMPTS: u32 = 5;

/// Each record is applied to a copy of the state as it is decided, so that later rules see it. The
/// copies are made on first change: most mail that reaches a busy session changes nothing yet.
pub(super) struct Draft<'a> {
    pub(super) spec: Cow<'a, Spec>,
    pub(super) state: Cow<'a, State>,
    pub(super) inbox: Cow<'a, Inbox>,
    pub(super) situation: Situation<'a>,
    pub(super) decision: Decision,
    /// What the input calls for, unless a kill, the deadline or a steer outranks it.
    pub(super) setback: Option<Setback>,
}

pub(super) enum Setback {
    Fail(FailureKind, String),
    Wait(Wait),
    /// With the window to fit, where that is known.
    Compact(CompactionCause, Option<u64>),
}

/// Whether another rule may apply, or the session can go no further for now.
#[derive(PartialEq)]
pub(super) enum Flow {
    Continue,
    Rest,
}

impl<'a> Draft<'a> {
    pub(super) fn new(spec: &'a Spec, state: &'a State, situation: Situation<'a>) -> Self {
        Self {
            spec: Cow::Borrowed(spec),
            state: Cow::Borrowed(state),
            inbox: Cow::Borrowed(situation.inbox),
            situation,
            decision: Decision::default(),
            setback: None,
        }
    }

    pub(super) fn decide(mut self, input: &Input) -> Decision {
        match input {
            Input::Loaded { blame } => self.recover(*blame),
            Input::Model(outcome) => self.close_request(outcome),
            Input::Tool(call, outcome) => self.close_call(*call, outcome),
            Input::Released => self.stop_waiting_for_others(),
            Input::Changed => {}
        }
        while self.step() == Flow::Continue {}
        if self.situation.stopping && !self.situation.busy {
            self.suspend();
        }
        let spec = if let Cow::Owned(spec) = self.spec { Some(spec) } else { None };
        Decision { status: self.state.status, progress: self.state.progress.clone(), spec, ..self.decision }
    }

    /// The rules in order of rank: kill, the deadline, steer, and then the work itself.
    fn step(&mut self) -> Flow {
        let (killed, steered) = (self.inbox.has(MailKind::Kill), self.inbox.has(MailKind::Steer));
        let is_late = self.state.progress.deadline.is_some_and(|deadline| deadline <= self.situation.now);
        if self.state.status == Status::Ended {
            Flow::Rest
        } else if killed {
            self.kill()
        } else if is_late && self.state.ending.is_none() {
            let allowed = Duration::from_millis(self.spec.timeout_ms.unwrap_or_default());
            self.fail(FailureKind::Timeout, format!("it passed its timeout of {allowed:?}"))
        } else if self.situation.busy {
            if self.state.ending.is_some() || steered || self.situation.stopping {
                self.decision.effects.push(Effect::Abort);
            }
            Flow::Rest
        } else if self.state.ending.is_some() {
            self.finish_ending()
        } else if let Some(flow) = self.between_tasks() {
            flow
        } else if self.state.progress.attempts >= MAX_ATTEMPTS {
            let message =
                format!("a panic or the death of the process cut it short {MAX_ATTEMPTS} times in a row");
            self.fail(FailureKind::CrashLoop, message)
        } else if steered {
            self.steer()
        } else if let Some(setback) = self.setback.take() {
            match setback {
                Setback::Fail(kind, message) => self.fail(kind, message),
                Setback::Wait(wait) => self.wait(wait),
                Setback::Compact(cause, window) => self.compact(cause, window),
            }
        } else if self.state.progress.waiting.is_some_and(|wait| self.must_keep(wait)) {
            Flow::Rest
        } else if self.state.calls.is_empty() {
            self.take_turn()
        } else {
            self.run_calls()
        }
    }

    fn must_keep(&self, wait: Wait) -> bool {
        wait.is_on_other_calls() || wait.until.is_some_and(|until| until > self.situation.now)
    }

    /// A session that the log shows holding a slot was cut short: had it let go, it would have said so.
    fn recover(&mut self, blame: bool) {
        self.abandon(self.state.request.unwrap_or_else(|| self.estimate()), false);
        if self.state.status == Status::Running {
            self.record(if blame { Record::Restarted } else { Record::Queued });
        }
        // Reservations and probes are held in memory, so whatever it waited behind may be gone.
        self.stop_waiting_for_others();
    }

    fn stop_waiting_for_others(&mut self) {
        if self.state.progress.waiting.is_some_and(Wait::is_on_other_calls) {
            self.record(Record::Queued);
        }
    }

    fn suspend(&mut self) {
        let state = &self.state;
        if state.status == Status::Running || (state.progress.attempts > 0 && !state.status.is_settled()) {
            self.record(Record::Suspended);
        }
    }

    /// A session that has finished its task takes the next, or is idle but for a compaction.
    fn between_tasks(&mut self) -> Option<Flow> {
        let outcome = self.state.progress.outcome.as_ref()?;
        if self.inbox.has(MailKind::Message) || self.inbox.has(MailKind::Steer) {
            self.record(Record::Reopened);
            return Some(Flow::Continue);
        }
        if self.inbox.has(MailKind::Compact) {
            return None;
        }
        if self.state.status != Status::Idle {
            self.record(Record::Idled(outcome.clone()));
        }
        Some(Flow::Rest)
    }

    /// Abort, clear, inject. The abort is over by now: nothing is in flight.
    fn steer(&mut self) -> Flow {
        self.setback = None;
        self.tell_task();
        self.cancel_calls("a steer");
        let latest = self.inbox.last_id(MailKind::Steer).unwrap_or_default();
        for (id, mail) in self.inbox.of(&[MailKind::Message, MailKind::Steer]) {
            match &*mail {
                Mail::Steer { text } if id == latest => {
                    self.consume(id, Record::Steered { text: text.clone() })
                }
                _ if id < latest => self.discard(id, &mail),
                _ => {}
            }
        }
        if self.state.status == Status::Waiting {
            self.record(Record::Queued);
        }
        Flow::Continue
    }

    pub(super) fn tell_task(&mut self) {
        if self.state.last == Last::Nothing {
            let attached = self.inbox.of(&[MailKind::Attachments]).pop();
            let images = if let Some(Mail::Attachments(images)) = attached.as_ref().map(|(_, mail)| &**mail) {
                images.clone()
            } else {
                Vec::new()
            };
            self.drop_mail(&[MailKind::Attachments]);
            self.record(Record::Received { text: self.spec.task.clone(), images });
        }
    }

    /// Moves mail of these kinds into the history.
    pub(super) fn hear(&mut self, kinds: &[MailKind]) {
        for (id, mail) in self.inbox.of(kinds) {
            match Mail::clone(&mail) {
                Mail::Message { text, images, .. } => self.consume(id, Record::Received { text, images }),
                Mail::Announcement { child, label, outcome } => {
                    self.consume(id, Record::Announced { child, label, outcome });
                }
                _ => {}
            }
        }
    }

    /// Takes on the model and settings that waiting messages bring, before a deadline is set by them.
    pub(super) fn reconfigure(&mut self) {
        if let Some(setup) = self.inbox.latest_setup().filter(|setup| *setup != super::Setup::of(&self.spec))
        {
            setup.apply_to(self.spec.to_mut());
            self.record(Record::Reconfigured(setup));
        }
    }

    /// Uses up a message or steer that the model will never see. The log keeps its words.
    pub(super) fn discard(&mut self, id: u64, mail: &Mail) {
        match mail {
            Mail::Message { text, .. } => self.consume(id, Record::Cleared { text: text.clone() }),
            Mail::Steer { text } => self.consume(id, Record::Superseded { text: text.clone() }),
            _ => {}
        }
    }

    /// Whether work may start now. If not, the session joins the queue.
    pub(super) fn take_slot(&mut self) -> bool {
        if !self.situation.has_slot || self.situation.stopping {
            if matches!(self.state.status, Status::Waiting | Status::Idle) {
                self.record(Record::Queued);
            }
            return false;
        }
        if self.state.progress.started_at.is_none() {
            let deadline = self.spec.timeout_ms.map(|ms| self.situation.now + Duration::from_millis(ms));
            self.record(Record::Started { deadline });
        } else if self.state.status != Status::Running {
            self.record(Record::Running);
        }
        true
    }

    pub(super) fn wait(&mut self, wait: Wait) -> Flow {
        if wait.until.is_some_and(|until| until <= self.situation.now) {
            return Flow::Continue;
        }
        if self.state.progress.waiting != Some(wait) {
            self.record(Record::Waiting(wait));
        }
        Flow::Rest
    }

    pub(super) fn wait_for_children(&mut self) -> Flow {
        self.wait(Wait { reason: WaitReason::Children, until: None })
    }

    /// Children that have not ended, heard of or not.
    pub(super) fn live_children(&self) -> usize {
        self.state.children.len().saturating_sub(self.inbox.count(MailKind::Announcement))
    }

    pub(super) fn record(&mut self, record: Record) {
        self.state.to_mut().apply(&record, self.situation.now);
        self.decision.records.push(record);
    }

    /// Mail leaves the inbox in the commit that puts it in the log, so it is heard exactly once.
    fn consume(&mut self, id: u64, record: Record) {
        self.use_up(id);
        self.record(record);
    }

    /// Uses up mail that has no words for the log to keep.
    pub(super) fn drop_mail(&mut self, kinds: &[MailKind]) {
        self.inbox.of(kinds).into_iter().for_each(|(id, _)| self.use_up(id));
    }

    fn use_up(&mut self, id: u64) {
        self.inbox.to_mut().remove(id);
        self.decision.consumed.push(id);
    }

    pub(super) fn post(&mut self, to: crate::SessionId, mail: Mail) {
        self.decision.mail.push((to, Arc::new(mail)));
    }
}
