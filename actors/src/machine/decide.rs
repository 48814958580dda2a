//! A decision in the making, and the order in which its rules are tried.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::state::State;
use super::{Decision, Effect, Environment, History, Inbox, Input, Machine, Mail, Record, UnloadCause};
use crate::store::MailKind;
use crate::{CompactionCause, FailureKind, SessionId, Spec, Spend, Status, Wait, WaitReason};

/// Each record is applied to a copy of the state as it is decided, so that later rules see it. The
/// copies are made on first change: most mail that reaches a busy session changes nothing yet.
pub(super) struct DecisionBuilder<'a> {
    pub(super) spec: Cow<'a, Spec>,
    pub(super) state: Cow<'a, State>,
    pub(super) inbox: Cow<'a, Inbox>,
    /// As it was before this decision.
    pub(super) history: &'a History,
    pub(super) env: Environment<'a>,
    pub(super) decision: Decision,
    /// What the input calls for, unless a kill, the deadline or a steer outranks it.
    pub(super) pending: Option<PendingOutcome>,
}

pub(super) enum PendingOutcome {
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

impl<'a> DecisionBuilder<'a> {
    pub(super) fn new(machine: &'a Machine, env: Environment<'a>) -> Self {
        Self {
            spec: Cow::Borrowed(&machine.spec),
            state: Cow::Borrowed(&machine.state),
            history: &machine.history,
            inbox: Cow::Borrowed(env.inbox),
            env,
            decision: Decision::default(),
            pending: None,
        }
    }

    pub(super) fn decide(mut self, input: &Input) -> Decision {
        self.follow_clock();
        match input {
            Input::Loaded(unload_cause) => self.recover(unload_cause),
            Input::Unreadable(cause) => self.end_as_unreadable(cause),
            Input::Model(outcome) => self.close_request(outcome),
            Input::Tool(call, outcome) => self.close_call(*call, outcome),
            Input::Charged(bill) => self.record(Record::Consulted(bill.clone())),
            Input::Attached(session) => self.record(Record::Attached { session: session.clone() }),
            Input::TaskGuarded(briefing) => self.take_briefing(briefing),
            Input::CallGuarded(call, verdict) => self.take_vetting(*call, verdict),
            Input::MailGuarded(receipt, verdict) => self.take_screening(*receipt, verdict),
            Input::Released => self.stop_waiting_for_others(),
            Input::Check(verdict) => self.close_check(verdict),
            Input::WorktreeOpened(opened) => self.take_worktree(opened),
            Input::WorktreeClosed(kept) => self.record(Record::WorktreeClosed { kept: kept.clone() }),
            Input::Worker(errand) => self.serve(errand),
            Input::Changed => {}
        }
        while self.step() == Flow::Continue {}
        if self.env.stopping && !self.env.busy {
            self.suspend();
        }
        let spec = if let Cow::Owned(spec) = self.spec { Some(spec) } else { None };
        Decision { status: self.state.status, progress: self.state.progress.clone(), spec, ..self.decision }
    }

    /// The rules in order of rank: what wakes a session, kill, stop, the deadline, a child's or a sibling's failure,
    /// steer, and then the work itself.
    fn step(&mut self) -> Flow {
        let steered = self.inbox.has(MailKind::Steer);
        if self.state.status.is_settled() {
            self.wake()
        } else if let Some(flow) = self
            .recall()
            .or_else(|| self.retry())
            .or_else(|| self.switch())
            .or_else(|| self.kill())
            .or_else(|| self.stop())
        {
            flow
        } else if self.is_late() && self.state.ending.is_none() {
            let allowed = Duration::from_millis(self.spec.timeout_ms.unwrap_or_default());
            self.fail(FailureKind::Timeout, format!("it passed its timeout of {allowed:?}"))
        } else if let Some(flow) =
            self.follow_policy().or_else(|| self.discard_stale_answer()).or_else(|| self.take_consent())
        {
            flow
        } else if self.env.busy {
            self.note_stability();
            if self.is_overruled() {
                self.decision.effects.push(Effect::Abort);
            } else if self.spec.is_worker {
                self.attend_worker();
            }
            Flow::Rest
        } else if self.state.ending.is_some() {
            self.finish_ending()
        } else if let Some(flow) = self.between_tasks().or_else(|| self.end_crash_loop()) {
            flow
        } else if steered {
            self.steer()
        } else if let Some(pending) = self.pending.take() {
            match pending {
                PendingOutcome::Fail(kind, message) => self.fail(kind, message),
                PendingOutcome::Wait(wait) => self.wait(wait),
                PendingOutcome::Compact(cause, window) => self.compact(cause, window),
            }
        } else if self.state.progress.waiting.is_some_and(|wait| self.must_keep(wait)) {
            Flow::Rest
        } else if self.state.progress.approval.is_some() {
            self.await_approval()
        } else if let Some(flow) = self.screen() {
            flow
        } else if self.spec.is_worker {
            self.run_worker()
        } else if self.state.calls.is_empty() {
            self.take_turn()
        } else {
            self.run_calls()
        }
    }

    fn must_keep(&self, wait: Wait) -> bool {
        let is_early = wait.until.is_some_and(|until| until > self.env.now);
        let has_other_model =
            || self.inbox.latest_config().is_some_and(|config| config.model != self.spec.model);
        wait.is_on_other_calls() || (is_early && wait.reason != WaitReason::Children && !has_other_model())
    }

    fn is_late(&self) -> bool {
        self.state.progress.deadline.is_some_and(|deadline| deadline <= self.env.now)
    }

    /// Whether the work under way is to stop.
    pub(super) fn is_overruled(&self) -> bool {
        let is_told =
            [MailKind::Steer, MailKind::Kill, MailKind::Restart].iter().any(|kind| self.inbox.has(*kind));
        is_told || self.state.ending.is_some() || self.env.stopping || self.is_late()
    }

    /// A session that the log shows holding a slot was cut short: had it let go, it would have said so.
    fn recover(&mut self, unload_cause: &UnloadCause) {
        if self.state.request.is_some() || self.state.compacting.is_some() {
            let price =
                self.env.catalog.model(&self.spec, &self.spec.model).ok().and_then(|model| model.price());
            self.abandon(
                Spend::assumed(self.state.request.unwrap_or_else(|| self.estimate()), 0, price),
                false,
            );
        }
        if self.state.status == Status::Running {
            self.record(match unload_cause {
                UnloadCause::Unknown => Record::Recovered { panic: None },
                UnloadCause::Panicked(cause) => Record::Recovered { panic: Some(cause.clone()) },
                UnloadCause::Reloaded => Record::Queued,
            });
        }
        // There may be other keys or models by now. If not, the pool has it wait again.
        if self.state.progress.waiting.is_some_and(|wait| wait.reason == WaitReason::Cooldown) {
            self.record(Record::Queued);
        }
        // Reservations are held in memory, so whatever it waited behind may be gone.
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

    /// Whether work may start now. If not, the session joins the queue, or waits in quarantine.
    pub(super) fn take_slot(&mut self) -> bool {
        if self.env.is_quarantined && !self.env.stopping {
            self.wait(Wait { reason: WaitReason::Quarantine, until: None });
            return false;
        }
        if !self.env.has_slot || self.env.stopping {
            if self.state.status == Status::Waiting {
                self.record(Record::Queued);
            }
            return false;
        }
        if self.state.progress.started_at.is_none() && self.state.progress.outcome.is_none() {
            let deadline = self.spec.timeout_ms.map(|ms| self.env.now + Duration::from_millis(ms));
            self.record(Record::Started { deadline });
        } else if self.state.status != Status::Running {
            self.record(Record::Running);
        }
        true
    }

    pub(super) fn wait(&mut self, wait: Wait) -> Flow {
        if wait.until.is_some_and(|until| until <= self.env.now) {
            return Flow::Continue;
        }
        if self.state.progress.waiting != Some(wait) {
            self.record(Record::Waiting(wait));
        }
        Flow::Rest
    }

    pub(super) fn wait_for_children(&mut self) -> Flow {
        self.release_askers();
        self.wait(Wait { reason: WaitReason::Children, until: None })
    }

    /// Children that have not ended, heard of or not.
    pub(super) fn live_children(&self) -> usize {
        self.state.children.owed().saturating_sub(self.inbox.count(MailKind::Announcement))
    }

    pub(super) fn record(&mut self, record: Record) {
        if record.changes_spec() {
            record.apply_to(self.spec.to_mut());
        }
        self.state.to_mut().apply(&record, self.env.now);
        self.decision.records.push(record);
    }

    /// Mail leaves the inbox in the commit that puts it in the log, so it is heard exactly once.
    pub(super) fn consume(&mut self, id: u64, record: Record) {
        self.use_up(id);
        self.record(record);
    }

    /// Uses up mail that has no words for the log to keep.
    pub(super) fn drop_mail(&mut self, kinds: &[MailKind]) {
        self.inbox.of(kinds).into_iter().for_each(|(id, _)| self.use_up(id));
    }

    pub(super) fn use_up(&mut self, id: u64) {
        self.inbox.to_mut().remove(id);
        self.decision.consumed.push(id);
    }

    pub(super) fn post(&mut self, to: SessionId, mail: Mail) {
        self.decision.mail.push((to, Arc::new(mail)));
    }
}
