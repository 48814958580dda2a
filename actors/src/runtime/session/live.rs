//! A session in memory: decide, commit, apply, then start the effects.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::FutureExt;
use parking_lot::Mutex;
use ractor::ActorRef;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{Activation, Exit, Hint, Message, Report};
use crate::catalog::Menu;
use crate::machine::{Decision, Effect, Inbox, Input, Job, Machine, Record, Situation, ToolOutcome};
use crate::runtime::budget::Reservation;
use crate::runtime::journal::{Sequel, Step};
use crate::runtime::lane::Slot;
use crate::runtime::model_call::{Caller, Release, Returned};
use crate::runtime::tool_call::ToolRun;
use crate::runtime::{encode, encode_post, panic_message};
use crate::store::{Commit, Receipt, Refusal, Scope, Write};
use crate::{Status, Timestamp, ToolCall, Wait};

pub(in crate::runtime) struct Session {
    activation: Arc<Activation>,
    myself: ActorRef<Message>,
    machine: Machine,
    menu: Arc<Menu>,
    inbox: Inbox,
    /// The number of its last record.
    seq: u64,
    records_since_snapshot: u64,
    slot: Option<Slot>,
    is_in_queue: bool,
    in_flight: usize,
    /// Cancels the calls in flight.
    flight: CancellationToken,
    hold: Hold,
    last_key: Arc<Mutex<Option<String>>>,
    alarm: Option<Timestamp>,
    /// Its last decision knew that the supervisor is stopping.
    is_stopping: bool,
}

/// Where a call stands that other calls held back.
#[derive(Default)]
enum Hold {
    #[default]
    None,
    InLine {
        _waiter: AbortOnDropHandle<()>,
    },
    /// Kept while it queues for a slot again, so that it does not lose its turn.
    Granted(Reservation),
}

impl Session {
    /// `None` if it has ended.
    pub(super) async fn load(
        activation: Arc<Activation>,
        myself: ActorRef<Message>,
    ) -> Result<Option<Self>, Exit> {
        let Activation { runtime, session: id, .. } = &*activation;
        let Some(stored) = runtime.store.load(*id).await?.filter(|stored| stored.row.status != Status::Ended)
        else {
            return Ok(None);
        };
        let spec = stored.row.spec;
        let (mut machine, log) = match stored.snapshot.map(|bytes| Machine::from_snapshot(&spec, &bytes)) {
            Some(Some(machine)) => (machine, stored.tail),
            Some(None) => (Machine::new(spec), runtime.store.log(Scope::Session(*id), 0, usize::MAX).await?),
            None => (Machine::new(spec), stored.tail),
        };
        let records_since_snapshot = machine.replay(&log)?;
        let mut inbox = Inbox::default();
        inbox.read(*id, &stored.inbox)?;
        inbox.seen = stored.last_mail;
        Ok(Some(Self {
            menu: runtime.catalog.menu(machine.spec()),
            flight: activation.cancel.child_token(),
            activation,
            myself,
            machine,
            inbox,
            seq: stored.row.seq,
            records_since_snapshot,
            slot: None,
            is_in_queue: false,
            in_flight: 0,
            hold: Hold::None,
            last_key: Arc::default(),
            alarm: None,
            is_stopping: false,
        }))
    }

    pub(super) fn status(&self) -> Status {
        self.machine.status()
    }

    pub(super) fn is_done(&self) -> bool {
        self.status().is_settled() || (self.is_stopping && self.in_flight == 0)
    }

    /// Whether it could leave memory and lose nothing. One with attempts against it stays, so that a
    /// clean shutdown finds it and clears them.
    pub(super) fn is_at_rest(&self) -> bool {
        self.slot.is_none() && matches!(self.hold, Hold::None) && self.machine.progress().attempts == 0
    }

    pub(super) async fn take_hint(&mut self, hint: Hint) -> Result<(), Exit> {
        match hint {
            Hint::Wake => {}
            Hint::Mail(id, _) if id <= self.inbox.seen => {}
            Hint::Mail(id, mail) if id == self.inbox.seen + 1 => self.inbox.push(id, mail),
            Hint::Mail(..) | Hint::CheckInbox => self.read_inbox().await?,
            Hint::Slot(slot) => (self.slot, self.is_in_queue) = (Some(slot), false),
        }
        Ok(())
    }

    pub(super) async fn take_report(&mut self, report: Report) -> Result<(), Exit> {
        match report {
            Report::Model(returned) => {
                self.in_flight -= 1;
                let Returned { outcome, reservations, release } = *returned;
                let effects = self.decide_and_commit(&Input::Model(outcome)).await?;
                drop(reservations);
                release.into_iter().for_each(|release| self.stand_in_line(release));
                self.act(effects);
                Ok(())
            }
            Report::ModelPanicked(cause) => Err(Exit::ModelPanicked(cause)),
            Report::Tool(call, outcome) => {
                self.in_flight -= 1;
                self.step(&Input::Tool(call, outcome)).await
            }
            Report::Released(reservation) => {
                self.hold = reservation.map(Hold::Granted).unwrap_or_default();
                self.step(&Input::Released).await
            }
        }
    }

    pub(super) async fn step(&mut self, input: &Input) -> Result<(), Exit> {
        let effects = self.decide_and_commit(input).await?;
        self.act(effects);
        Ok(())
    }

    async fn read_inbox(&mut self) -> Result<(), Exit> {
        let Activation { runtime, session: id, .. } = &*self.activation;
        Ok(self.inbox.read(*id, &runtime.store.inbox(*id, self.inbox.seen).await?)?)
    }

    /// If mail wins the race to the store, the same input is decided again with that mail in view.
    async fn decide_and_commit(&mut self, input: &Input) -> Result<Vec<Effect>, Exit> {
        let activation = Arc::clone(&self.activation);
        let Activation { runtime, tree, .. } = &*activation;
        loop {
            let now = Timestamp::now();
            self.is_stopping = runtime.is_stopping();
            let (mut decision, births) =
                tree.decide(|agents| self.machine.decide(input, self.situation(now, agents)));
            let effects = std::mem::take(&mut decision.effects);
            match self.commit(decision, now).await? {
                Ok(()) => {
                    births.keep();
                    self.set_alarm(self.machine.alarm(now));
                    return Ok(effects);
                }
                Err(Refusal::Unread) => self.read_inbox().await?,
                Err(refusal) => {
                    if refusal == Refusal::Fenced {
                        runtime.disown(tree);
                    }
                    return Err(Exit::Reload);
                }
            }
        }
    }

    fn situation(&self, now: Timestamp, agents: u32) -> Situation<'_> {
        Situation {
            now,
            inbox: &self.inbox,
            catalog: &self.activation.runtime.catalog,
            menu: &self.menu,
            has_slot: self.slot.is_some(),
            busy: self.in_flight > 0,
            stopping: self.is_stopping,
            agents,
        }
    }

    async fn commit(&mut self, decision: Decision, at: Timestamp) -> Result<Result<(), Refusal>, Exit> {
        if decision.records.is_empty() {
            return Ok(Ok(()));
        }
        let Activation { runtime, tree, session, has_committed, .. } = &*self.activation;
        let records: Arc<[Record]> = decision.records.into();
        let tokens = decision.progress.charged_tokens() - self.machine.progress().charged_tokens();
        let is_due =
            decision.status != Status::Ended && self.machine.wants_snapshot(self.records_since_snapshot);
        let commit = Commit {
            session: *session,
            fence: tree.fence,
            after: self.seq,
            seen: self.inbox.seen,
            at,
            records: encode(&records)?,
            count: records.len() as u64,
            consumed: decision.consumed.clone(),
            posts: decision.mail.iter().map(|(to, mail)| encode_post(*to, mail)).collect::<Result<_, _>>()?,
            children: decision.children,
            status: decision.status,
            progress: decision.progress,
            closes: decision.closes,
            spec: decision.spec,
            snapshot: is_due.then(|| self.machine.snapshot()).flatten(),
        };
        let mail = decision.mail.into_iter().map(|(_, mail)| mail).collect();
        let step = Step { tree: Arc::clone(tree), records: Arc::clone(&records), mail, tokens };
        self.seq = match runtime.submit(Write::Commit(Box::new(commit)), Sequel::Step(step)).await? {
            Ok(Receipt::Committed { seq, .. }) => seq,
            Ok(_) => return Err(runtime.why_stopped().into()),
            Err(refusal) => return Ok(Err(refusal)),
        };
        has_committed.store(true, Ordering::Relaxed);
        records.iter().for_each(|record| self.machine.apply(record, at));
        decision.consumed.into_iter().for_each(|id| self.inbox.remove(id));
        self.records_since_snapshot =
            records.len() as u64 + if is_due { 0 } else { self.records_since_snapshot };
        Ok(Ok(()))
    }

    fn set_alarm(&mut self, at: Option<Timestamp>) {
        // An earlier activation may have left one, so a session that settles always clears it.
        if self.alarm != at || self.status().is_settled() {
            self.alarm = at;
            self.activation.tree.set_alarm(&self.activation.runtime, self.activation.session, at);
        }
    }

    /// Starts the effects, and holds or lets go of the slot and the budget as the new state says.
    fn act(&mut self, effects: Vec<Effect>) {
        if self.in_flight == 0 && self.flight.is_cancelled() {
            self.flight = self.activation.cancel.child_token();
        }
        effects.into_iter().for_each(|effect| self.start(effect));

        let Activation { runtime, session: id, .. } = &*self.activation;
        let (status, progress) = (self.status(), self.machine.progress());
        let is_still_held = match self.hold {
            Hold::InLine { .. } => progress.waiting.is_some_and(Wait::is_on_other_calls),
            Hold::Granted(_) | Hold::None => status == Status::Queued,
        };
        if !is_still_held {
            self.hold = Hold::None;
        }
        if progress.attempts == 0 || !matches!(status, Status::Queued | Status::Running) {
            runtime.enqueue(runtime.probation.acquit(|suspect| suspect.session == *id));
        }
        if status != Status::Running {
            self.slot = None;
        }
        if status == Status::Queued && !self.is_in_queue && !self.is_stopping {
            self.is_in_queue = true;
            runtime.request_slot(self.machine.spec());
        }
    }

    fn start(&mut self, effect: Effect) {
        match effect {
            Effect::Abort => self.flight.cancel(),
            Effect::CallModel { estimate } => self.call_model(estimate, Caller::ask),
            Effect::Compact { cause, window, estimate } => {
                self.call_model(estimate, move |caller, held| caller.compact(cause, window, held));
            }
            Effect::RunTool(call, job) => self.run_tool(call, job),
        }
    }

    fn call_model<F: Future<Output = Returned> + Send + 'static>(
        &mut self,
        estimate: u64,
        call: impl FnOnce(Caller, Option<Reservation>) -> F,
    ) {
        let held = match std::mem::take(&mut self.hold) {
            Hold::Granted(reservation) => Some(reservation),
            _ => None,
        };
        let caller = Caller {
            runtime: Arc::clone(&self.activation.runtime),
            tree: Arc::clone(&self.activation.tree),
            spec: Arc::clone(self.machine.spec()),
            menu: Arc::clone(&self.menu),
            history: self.machine.history().clone(),
            routing: self.machine.routing().clone(),
            estimate,
            output_allowance: self.machine.output_allowance(),
            last_key: Arc::clone(&self.last_key),
            cancel: self.flight.clone(),
        };
        let span = tracing::debug_span!("model", session = %self.activation.session);
        let report = AssertUnwindSafe(call(caller, held)).catch_unwind().map(|result| match result {
            Ok(returned) => Report::Model(Box::new(returned)),
            Err(panic) => Report::ModelPanicked(panic_message(&*panic).into()),
        });
        self.fly(report.instrument(span));
    }

    fn run_tool(&mut self, call: Arc<ToolCall>, job: Job) {
        let (runtime, tree) = (Arc::clone(&self.activation.runtime), Arc::clone(&self.activation.tree));
        let (spec, cancel) = (Arc::clone(self.machine.spec()), self.flight.clone());
        let (id, span) = (call.id, tracing::debug_span!("tool", session = %spec.id, name = call.name));
        // `run` catches a panic in the call; this catches one in dropping a cancelled call.
        let run = AssertUnwindSafe(ToolRun { runtime, tree, spec, call, job, cancel }.run()).catch_unwind();
        self.fly(
            run.map(move |result| Report::Tool(id, result.unwrap_or(ToolOutcome::Aborted(None))))
                .instrument(span),
        );
    }

    fn stand_in_line(&mut self, release: Release) {
        let myself = self.myself.clone();
        let waiter = tokio::spawn(
            release.map(move |freed| drop(myself.cast(Message::Report(Report::Released(freed))))),
        );
        self.hold = Hold::InLine { _waiter: AbortOnDropHandle::new(waiter) };
    }

    /// The call's future is gone by the time it reports, so its report means that it has stopped.
    fn fly(&mut self, call: impl Future<Output = Report> + Send + 'static) {
        self.in_flight += 1;
        let myself = self.myself.clone();
        self.activation.runtime.calls.spawn(self.activation.calls.track_future(async move {
            let report = call.await;
            let _ = myself.cast(Message::Report(report));
        }));
    }
}
