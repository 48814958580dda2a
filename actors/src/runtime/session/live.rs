//! A session in memory: decide, commit, apply, then start the effects.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::FutureExt;
use ractor::ActorRef;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{Activation, Exit, Hint, Message, Report};
use crate::catalog::Menu;
use crate::machine::{Decision, Effect, Inbox, Input, Machine, Record, Situation};
use crate::runtime::budget::Reservation;
use crate::runtime::journal::{Sequel, Step};
use crate::runtime::lane::Slot;
use crate::runtime::model_call::ModelCall;
use crate::runtime::tool_call::ToolRun;
use crate::runtime::{encode, encode_post, panic_message};
use crate::store::{Commit, Receipt, Refusal, Scope, Write};
use crate::{Status, Timestamp, WaitReason};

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
    budget: BudgetClaim,
    alarm: Option<Timestamp>,
    /// Its last decision knew that the supervisor is stopping.
    is_stopping: bool,
}

/// Where a call that the budget held back stands.
#[derive(Default)]
enum BudgetClaim {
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
            budget: BudgetClaim::None,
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
        self.slot.is_none()
            && matches!(self.budget, BudgetClaim::None)
            && self.machine.progress().attempts == 0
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
            Report::Model(outcome, reservation) => {
                self.in_flight -= 1;
                let effects = self.decide_and_commit(&Input::Model(outcome)).await?;
                drop(reservation);
                self.act(effects);
                Ok(())
            }
            Report::ModelPanicked(cause) => Err(Exit::ModelPanicked(cause)),
            Report::Tool(call, outcome) => {
                self.in_flight -= 1;
                self.step(&Input::Tool(call, outcome)).await
            }
            Report::BudgetFreed(reservation) => {
                self.budget = reservation.map(BudgetClaim::Granted).unwrap_or_default();
                self.step(&Input::BudgetFreed).await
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
        let still_needs_budget = match self.budget {
            BudgetClaim::InLine { .. } => {
                progress.waiting.is_some_and(|wait| wait.reason == WaitReason::Budget)
            }
            BudgetClaim::Granted(_) | BudgetClaim::None => status == Status::Queued,
        };
        if !still_needs_budget {
            self.budget = BudgetClaim::None;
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
        let (runtime, tree) = (Arc::clone(&self.activation.runtime), Arc::clone(&self.activation.tree));
        let (spec, cancel) = (Arc::clone(self.machine.spec()), self.flight.clone());
        match effect {
            Effect::Abort => cancel.cancel(),
            Effect::CallModel { estimate } => {
                let held = match std::mem::take(&mut self.budget) {
                    BudgetClaim::Granted(reservation) => Some(reservation),
                    _ => None,
                };
                let span = tracing::debug_span!("model", session = %spec.id, model = spec.model);
                let (menu, messages) = (Arc::clone(&self.menu), self.machine.messages());
                let call = ModelCall { runtime, tree, spec, menu, messages, estimate, cancel };
                let report = AssertUnwindSafe(call.run(held)).catch_unwind().map(|result| match result {
                    Ok((outcome, reservation)) => Report::Model(outcome, reservation),
                    Err(panic) => Report::ModelPanicked(panic_message(&*panic).into()),
                });
                self.fly(report.instrument(span));
            }
            Effect::RunTool(call, job) => {
                let (id, span) =
                    (call.id, tracing::debug_span!("tool", session = %spec.id, name = call.name));
                // `run` catches a panic in the call; this catches one in dropping a cancelled call.
                let run =
                    AssertUnwindSafe(ToolRun { runtime, tree, spec, call, job, cancel }.run()).catch_unwind();
                let report = run.map(move |result| {
                    Report::Tool(id, result.unwrap_or(crate::machine::ToolOutcome::Aborted(None)))
                });
                self.fly(report.instrument(span));
            }
            Effect::AwaitBudget { estimate } => {
                let myself = self.myself.clone();
                let waiter = tokio::spawn(async move {
                    let _ = myself
                        .cast(Message::Report(Report::BudgetFreed(tree.budget.room_for(estimate).await)));
                });
                self.budget = BudgetClaim::InLine { _waiter: AbortOnDropHandle::new(waiter) };
            }
        }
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
